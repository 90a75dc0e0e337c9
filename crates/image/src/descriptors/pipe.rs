//! Pipes that no other process writes to or reads from. Their contents are copied, never consumed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::pipe::{PipeFlags, SpliceFlags};
use serde::{Deserialize, Serialize};

use super::table::{Identity, Open};
use super::{Context, Error};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pipe {
    identity: Identity,
    capacity: usize,
    contents: Vec<u8>,
}

pub fn other_end_is_closed(open: &Open) -> bool {
    let mut poll = [PollFd::from_borrowed_fd(open.fd(), PollFlags::empty())];
    rustix::event::poll(&mut poll, Some(&Timespec::default())).is_ok()
        && poll[0].revents().intersects(PollFlags::HUP | PollFlags::ERR)
}

impl Pipe {
    /// The index in `pipes` of the pipe of which `open` is an end.
    pub fn add(pipes: &mut Vec<Self>, open: &Open, own: &[Open]) -> Result<usize, Error> {
        if let Some(index) = pipes.iter().position(|pipe| pipe.identity == open.identity()) {
            return Ok(index);
        }
        if !open.link_starts_with("pipe:") {
            return Err(open.refusal(format_args!("the named pipe {}", open.link.display())));
        }
        let ends = || own.iter().filter(|end| end.identity() == open.identity());
        let (reader, writer) = (ends().find(|end| end.reads()), ends().find(|end| end.writes()));
        if (reader.is_none() || writer.is_none()) && !other_end_is_closed(open) {
            return Err(open.refusal("a pipe to another process"));
        }
        let action = || format!("save the pipe of descriptor {}", open.number);
        let capacity = rustix::pipe::fcntl_getpipe_size(open.fd()).context(action)?;
        let contents = reader.map_or(Ok(Vec::new()), |reader| peek(reader, capacity)).context(action)?;
        if !contents.is_empty() && ends().any(|end| end.flags.contains(OFlags::DIRECT)) {
            return Err(open.refusal("a pipe with unread packets"));
        }
        pipes.push(Self { identity: open.identity(), capacity, contents });
        Ok(pipes.len() - 1)
    }

    /// The reading end, from which either end can be opened.
    pub fn create(&self) -> io::Result<OwnedFd> {
        let (reader, writer) = with_capacity(self.capacity)?;
        File::from(writer).write_all(&self.contents)?;
        Ok(reader)
    }
}

fn with_capacity(capacity: usize) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    rustix::pipe::fcntl_setpipe_size(&writer, capacity)?;
    Ok((reader, writer))
}

fn peek(reader: &Open, capacity: usize) -> io::Result<Vec<u8>> {
    let mut contents = vec![0; rustix::io::ioctl_fionread(reader.fd())? as usize];
    if !contents.is_empty() {
        let (copy, into_copy) = with_capacity(capacity)?;
        rustix::pipe::tee(reader.fd(), &into_copy, contents.len(), SpliceFlags::NONBLOCK)?;
        File::from(copy).read_exact(&mut contents)?;
    }
    Ok(contents)
}
