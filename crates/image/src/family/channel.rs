//! Messages and descriptors between two processes of one rank. All of it is bare system calls.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The kernel passes at most 253 at a time.
const DESCRIPTORS_AT_ONCE: usize = 250;
const ROOM: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_AT_ONCE));

pub struct Channel(OwnedFd);

/// Where processes of this user open channels. Its name is in no file system.
pub struct Listener(OwnedFd);

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
}

fn address(name: u64) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("stillpoint-family-{name:016x}").as_bytes())?)
}

impl Listener {
    pub fn open(name: u64) -> io::Result<Self> {
        let socket = socket()?;
        net::bind(&socket, &address(name)?)?;
        net::listen(&socket, i32::MAX)?;
        Ok(Self(socket))
    }

    /// Waits at most `patience`. Returns the kernel's id of the process at the other end too.
    pub fn accept(&self, patience: Duration) -> Option<(i32, Channel)> {
        let mut waiting = [PollFd::new(&self.0, PollFlags::IN)];
        rustix::event::poll(&mut waiting, Timespec::try_from(patience).ok().as_ref()).ok().filter(|&it| it > 0)?;
        let channel = Channel(net::accept_with(&self.0, SocketFlags::CLOEXEC).ok()?);
        Some((channel.peer().ok()?, channel))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    pub fn connect(name: u64) -> io::Result<Self> {
        let (channel, address) = (Self(socket()?), address(name)?);
        retry_on_intr(|| net::connect(&channel.0, &address))?;
        channel.peer().map(|_| channel)
    }

    /// The process at the other end, unless it is another user's.
    pub fn peer(&self) -> io::Result<i32> {
        let peer = net::sockopt::socket_peercred(&self.0)?;
        let is_ours = peer.uid == rustix::process::geteuid();
        is_ours.then(|| peer.pid.as_raw_nonzero().get()).ok_or(io::ErrorKind::PermissionDenied.into())
    }

    pub fn number(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(|_| io::ErrorKind::InvalidInput)?;
        let bytes = [&body.len().to_ne_bytes()[..], &descriptors.len().to_ne_bytes(), &body].concat();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            rest = &rest[retry_on_intr(|| net::send(&self.0, rest, SendFlags::NOSIGNAL))?..];
        }
        for batch in descriptors.chunks(DESCRIPTORS_AT_ONCE) {
            let mut room = [MaybeUninit::uninit(); ROOM];
            let mut rights = SendAncillaryBuffer::new(&mut room);
            rights.push(SendAncillaryMessage::ScmRights(batch));
            retry_on_intr(|| net::sendmsg(&self.0, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut header = [[0; 8]; 2];
        self.fill(header.as_flattened_mut())?;
        let [length, count] = header.map(usize::from_ne_bytes);
        let mut body = vec![0; length];
        self.fill(&mut body)?;
        let mut descriptors = Vec::new();
        for _ in 0..count.div_ceil(DESCRIPTORS_AT_ONCE) {
            let (mut room, mut byte) = ([MaybeUninit::uninit(); ROOM], [0]);
            let mut rights = RecvAncillaryBuffer::new(&mut room);
            let mut data = [IoSliceMut::new(&mut byte)];
            let got = retry_on_intr(|| net::recvmsg(&self.0, &mut data, &mut rights, RecvFlags::CMSG_CLOEXEC))?;
            for message in rights.drain() {
                if let RecvAncillaryMessage::ScmRights(batch) = message {
                    descriptors.extend(batch);
                }
            }
            if got.flags.contains(ReturnFlags::CTRUNC) {
                return Err(rustix::io::Errno::MFILE.into());
            }
        }
        if descriptors.len() != count {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((postcard::from_bytes(&body).map_err(|_| io::ErrorKind::InvalidData)?, descriptors))
    }

    fn fill(&self, mut rest: &mut [u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match retry_on_intr(|| rustix::io::read(&self.0, &mut *rest))? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => rest = &mut rest[count..],
            }
        }
        Ok(())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}
