//! A copy of a process's variables that can be read and changed without touching libc's.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Debug, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn of_this_process() -> Self {
        Self(std::env::vars_os().collect())
    }

    /// From `NAME=value` entries.
    pub fn from_entries(entries: &[CString]) -> Self {
        let pairs = entries.iter().filter_map(|entry| {
            let mut parts = entry.to_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            Some((parts.next()?.to_owned(), parts.next()?.to_owned()))
        });
        Self(pairs.collect())
    }

    pub fn to_entries(&self) -> Vec<CString> {
        let joined = self.0.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        joined.filter_map(|entry| CString::new(entry).ok()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.to_str()?.parse().ok()
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.0.insert(name.into(), value.as_ref().to_owned());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(OsStr::new(name));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut OsString> {
        self.0.values_mut()
    }
}
