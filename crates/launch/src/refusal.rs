//! Refusing to run without burying the reason under one copy for each rank.
//!
//! Ranks that refuse have not met, so they cannot tell whether the others have the same reason. They
//! race for a socket name made of the message and their parent, and only the winner speaks.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use crate::logging::say;
use crate::{Environment, Place};

/// How long the winner holds the name for ranks that start after it.
const LINGER: Duration = Duration::from_millis(300);

/// Says why, once for each host, and exits with status 1.
pub fn refuse(reason: &anyhow::Error) -> ! {
    say_once(&format!("{reason:#}"));
    // SAFETY: ends the process. Exit handlers are skipped, since the program has not begun.
    unsafe { libc::_exit(1) }
}

/// Prints `message` unless another rank on this host is printing the same. For a process that exits next.
pub fn say_once(message: &str) {
    if Place::read(&Environment::of_this_process()).size == Some(1) {
        return say(message);
    }
    let mut hasher = DefaultHasher::new();
    (message, std::os::unix::process::parent_id()).hash(&mut hasher);
    let name = SocketAddr::from_abstract_name(format!("stillpoint-{:016x}", hasher.finish()));
    let claim = name.and_then(|name| UnixDatagram::bind_addr(&name));
    if !claim.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse) {
        say(message);
    }
    // The losers wait too: a launcher may kill all ranks as soon as one has failed.
    std::thread::sleep(LINGER);
}
