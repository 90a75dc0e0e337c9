//! Where a store is. An address never holds a password, so it can be logged and saved.

use std::fmt;
use std::os::fd::RawFd;
use std::path::PathBuf;

use redis::{ConnectionInfo, IntoConnectionInfo};

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// The store that rank 0 serves. The path may be of any length.
    Embedded { socket: PathBuf },
    /// `url` comes from [`split_password`]. `password` is a file, such as a memfd, that holds just
    /// the password and stays open for as long as the address is used.
    Redis { url: String, password: Option<RawFd> },
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Embedded { socket } => socket.display().fmt(formatter),
            Self::Redis { url, .. } => url.fmt(formatter),
        }
    }
}

/// Checks a URL, and returns it without its password, and the decoded password.
pub fn split_password(url: &str) -> Result<(String, Option<String>), Error> {
    let password = parse(url)?.redis.password;
    let mut url = redis::parse_redis_url(url).ok_or_else(bad_url)?;
    url.set_password(None).map_err(|()| bad_url())?;
    Ok((url.into(), password))
}

/// Refuses a query or a fragment, since that is where a password with a bare `?` or `#` ends up.
pub(crate) fn parse(url: &str) -> Result<ConnectionInfo, Error> {
    redis::parse_redis_url(url)
        .filter(|url| matches!(url.scheme(), "redis" | "valkey") && url.query().is_none() && url.fragment().is_none())
        .and_then(|url| url.into_connection_info().ok())
        .ok_or_else(bad_url)
}

fn bad_url() -> Error {
    Error::BadUrl(
        "expected redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], with punctuation in the password percent-encoded"
            .into(),
    )
}
