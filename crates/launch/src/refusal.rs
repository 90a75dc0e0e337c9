//! Refusing to run: the reason is not buried under one copy for each rank, and no rank is left waiting.
//!
//! Ranks that refuse have not met, so they cannot tell whether the others have the same reason. They
//! race for a socket name made of the message and their parent, and only the winner speaks.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use crate::logging::say;
use crate::{Environment, Place};

/// How long the winner holds the name for ranks that start after it.
const LINGER: Duration = Duration::from_millis(200);
/// Open MPI 5's launcher hangs or crashes if a rank connects to it just after another has failed. In this time the
/// others should have connected.
const OPEN_MPI_5_GRACE: Duration = Duration::from_secs(2);

/// Says why, once for each host, and ends the launch with status 1.
pub fn refuse(reason: &anyhow::Error) -> ! {
    refuse_with_status(&format!("{reason:#}"), 1)
}

pub fn refuse_with_status(message: &str, status: i32) -> ! {
    end_launch(message, status);
    // SAFETY: ends the process. Exit handlers are skipped, since the program has not begun.
    unsafe { libc::_exit(status) }
}

/// All of a refusal but the end of this rank.
pub(crate) fn end_launch(message: &str, status: i32) {
    let environment = Environment::of_this_process();
    if Place::read(&environment).size == Some(1) {
        say(message);
    } else {
        say_once(message);
        abort_hydra(&environment, status);
        if environment.get("PRTE_LAUNCHED").is_some() {
            std::thread::sleep(OPEN_MPI_5_GRACE);
        }
    }
}

fn say_once(message: &str) {
    let mut hasher = DefaultHasher::new();
    (message, std::os::unix::process::parent_id()).hash(&mut hasher);
    let name = SocketAddr::from_abstract_name(format!("stillpoint-{:016x}", hasher.finish()));
    let claim = name.and_then(|name| UnixDatagram::bind_addr(&name));
    if !claim.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
        say(message);
    }
    // The losers wait too: a launcher may kill all ranks as soon as one has failed.
    std::thread::sleep(LINGER);
}

/// MPICH's launcher ignores a rank that exits before `MPI_Init`, and the others would wait for it for ever.
fn abort_hydra(environment: &Environment, status: i32) {
    if let Some(socket) = environment.get("MPI_LOCALNRANKS").and(environment.number("PMI_FD")) {
        let request = format!("cmd=abort exitcode={status}\n");
        // SAFETY: reads only `request`, and fails harmlessly if the descriptor is not a socket.
        unsafe { libc::send(socket as i32, request.as_ptr().cast(), request.len(), libc::MSG_NOSIGNAL) };
        // It answers by killing us; an exit before that would race with the request.
        std::thread::sleep(LINGER);
    }
}
