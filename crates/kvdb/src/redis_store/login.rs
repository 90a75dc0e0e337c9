//! Connects to a Redis server and logs in.
//!
//! The kernel copies the password from its file to the socket. It passes through none of this
//! process's heap, stack or registers, so no image can hold it.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use redis::{ConnectionAddr, Value};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::net::sockopt;

use super::read_values;
use crate::stream::Waiter;
use crate::{Error, address};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An idle rank learns within a minute that the server's host is gone.
const KEEPALIVE_PERIOD: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;

pub(crate) fn connect(url: &str, password: Option<RawFd>, patience: Option<Duration>) -> Result<OwnedFd, Error> {
    let unreachable = |cause: String| Error::Unreachable { address: url.to_owned(), cause };
    let server = address::parse(url)?;
    let ConnectionAddr::Tcp(host, port) = &server.addr else { return Err(unreachable("it is not TCP".into())) };
    let timeout = patience.map_or(CONNECT_TIMEOUT, |patience| patience.min(CONNECT_TIMEOUT));
    let socket = open_socket(host, *port, timeout).map_err(|error| unreachable(error.to_string()))?;

    let mut waiter = Waiter { deadline: Some(Instant::now() + timeout), ..Waiter::default() };
    let mut log_in = || {
        if let Some(password) = password {
            send_auth(socket.as_fd(), server.redis.username.as_deref(), password, &mut waiter)?;
            expect_success(socket.as_fd(), &mut waiter)?;
        }
        // SELECT also shows at once whether the server wants a password.
        waiter.write_all(socket.as_fd(), &redis::cmd("SELECT").arg(server.redis.db).get_packed_command())?;
        expect_success(socket.as_fd(), &mut waiter)
    };
    match log_in() {
        Ok(()) => Ok(socket),
        Err(Error::Refused(cause)) => Err(Error::Denied { address: url.to_owned(), cause }),
        Err(Error::Silent) => Err(unreachable("it does not answer".into())),
        Err(_) => Err(unreachable("it hung up, or is not a Redis server".into())),
    }
}

fn open_socket(host: &str, port: u16, timeout: Duration) -> io::Result<OwnedFd> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE_PERIOD)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE_PERIOD)?;
    sockopt::set_tcp_keepcnt(&socket, KEEPALIVE_PROBES)?;
    Ok(socket.into())
}

fn send_auth(socket: BorrowedFd, user: Option<&str>, password: RawFd, waiter: &mut Waiter) -> Result<(), Error> {
    // SAFETY: `Address::Redis` requires the descriptor to stay open.
    let password = unsafe { BorrowedFd::borrow_raw(password) };
    let length = rustix::fs::fstat(password)?.st_size as usize;
    let head = match user {
        Some(user) => format!("*3\r\n$4\r\nAUTH\r\n${}\r\n{user}\r\n${length}\r\n", user.len()),
        None => format!("*2\r\n$4\r\nAUTH\r\n${length}\r\n"),
    };
    waiter.write_all(socket, head.as_bytes())?;
    // SAFETY: a new private mapping of a file that nobody writes, used only until it is unmapped.
    unsafe {
        let mapping = mmap(ptr::null_mut(), length, ProtFlags::READ, MapFlags::PRIVATE, password, 0)?;
        let sent = waiter.write_all(socket, slice::from_raw_parts(mapping.cast(), length));
        munmap(mapping, length)?;
        sent?;
    }
    waiter.write_all(socket, b"\r\n")
}

/// Explains a refusal in our own words: a server can quote the password in its.
fn expect_success(socket: BorrowedFd, waiter: &mut Waiter) -> Result<(), Error> {
    let error = match read_values(socket, 1, waiter)?.remove(0).extract_error() {
        Ok(Value::Okay) => return Ok(()),
        Ok(_) => return Err(Error::Garbled),
        Err(error) => error,
    };
    let mentions = |words| error.detail().is_some_and(|detail| detail.contains(words));
    let cause = match error.code() {
        Some("NOAUTH") => "it needs a password, as in redis://:PASSWORD@HOST",
        Some("DENIED") => "it is in protected mode; start it with --requirepass",
        _ if mentions("DB index") => "it has no database of that number",
        _ if mentions("max number of clients") => "it has too many clients; start it with a larger --maxclients",
        _ if mentions("without any password") => "it has no password, yet the URL gives one",
        _ => "the user name or the password is wrong",
    };
    Err(Error::Refused(cause.into()))
}
