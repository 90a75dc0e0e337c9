//! A copy of a process's variables that can be read and changed without touching libc's.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};
use stillpoint_interpose::spawn;

/// JSON has no strings of bytes, and a list of numbers is four times as long as text.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Packed {
    Text(String),
    Bytes(OsString),
}

impl From<&OsStr> for Packed {
    fn from(text: &OsStr) -> Self {
        text.to_owned().into_string().map_or_else(Self::Bytes, Self::Text)
    }
}

impl From<Packed> for OsString {
    fn from(packed: Packed) -> Self {
        match packed {
            Packed::Text(text) => text.into(),
            Packed::Bytes(bytes) => bytes,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// With the launch's own variables, even if a wrapper has cleared them.
    pub fn of_this_process() -> Self {
        let mut environment = Self(std::env::vars_os().collect());
        if environment.get(spawn::MARKER).is_none() {
            environment.add_missing(spawn::inherited_settings());
        }
        environment
    }

    /// Stillpoint's variables, without a NUL.
    pub(crate) fn pack_settings(&self) -> Vec<u8> {
        let ours = self.iter().filter(|(name, _)| name.as_bytes().starts_with(b"STILLPOINT_"));
        serde_json::to_vec(&Vec::from_iter(ours.map(|(name, value)| [name, value].map(|it| Packed::from(&**it)))))
            .unwrap_or_default()
    }

    fn add_missing(&mut self, packed: &[u8]) {
        for [name, value] in serde_json::from_slice::<Vec<[Packed; 2]>>(packed).unwrap_or_default() {
            self.0.entry(name.into()).or_insert(value.into());
        }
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
