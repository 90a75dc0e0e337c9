//! Takes a Redis password out of the variables and arguments that a program is about to get, since
//! they would lie on its stack and so in every checkpoint.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result};

use crate::Environment;
use crate::settings::KVDB;

/// Leaves the URL bare wherever it occurs, as in a launcher's copy of the command line. Returns its password.
pub fn extract(environment: &mut Environment, arguments: &mut [OsString]) -> Result<Option<String>> {
    let Some(url) = environment.get(KVDB.variable).filter(|url| !url.is_empty()) else { return Ok(None) };
    let url = url.to_string_lossy().into_owned();
    let (bare, password) = stillpoint_kvdb::split_password(&url).context("invalid --kvdb (STILLPOINT_KVDB)")?;
    if password.is_some() {
        for text in environment.values_mut().chain(arguments) {
            *text = OsString::from_vec(replace(text.as_bytes(), url.as_bytes(), bare.as_bytes()));
        }
    }
    Ok(password)
}

fn replace(mut text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut result = Vec::with_capacity(text.len());
    while let Some(at) = text.windows(old.len()).position(|window| window == old) {
        result.extend_from_slice(&text[..at]);
        result.extend_from_slice(new);
        text = &text[at + old.len()..];
    }
    result.extend_from_slice(text);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_copy_of_the_url_keeps_its_password() {
        let url = "redis://me:s3%40cret@127.0.0.1:7000";
        let mut environment = Environment::default();
        environment.set("STILLPOINT_KVDB", url);
        environment.set("OMPI_ARGV", format!("run --kvdb={url} -- ./solver {url}"));
        let mut arguments = ["./solver".into(), url.into()];
        assert_eq!(extract(&mut environment, &mut arguments).unwrap().as_deref(), Some("s3@cret"));
        let bare = "redis://me@127.0.0.1:7000";
        assert_eq!(arguments, ["./solver", bare]);
        assert_eq!(environment.get("STILLPOINT_KVDB").unwrap(), bare);
        assert_eq!(*environment.get("OMPI_ARGV").unwrap(), *format!("run --kvdb={bare} -- ./solver {bare}"));
    }
}
