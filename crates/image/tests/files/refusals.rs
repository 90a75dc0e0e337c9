//! What cannot be saved is named at the checkpoint.

use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::fs::{CWD, Mode, OFlags, inotify};

use crate::job::*;

#[test]
fn sockets_by_their_address() {
    let job = Job::new();
    quiet(job.save(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        refused(job.checkpoint(), &format!("a network socket at {address}"));
        let _connection = TcpStream::connect(address).unwrap();
        drop(listener.accept().unwrap().0.try_clone().map(|accepted| put(50, accepted)));
        drop(listener);
        refused(job.checkpoint(), &format!("a network socket to {address}"));
        close(50);
    }));
    quiet(job.save(|| {
        let _listener = UnixListener::bind("door").unwrap();
        let _visitor = UnixStream::connect("door").unwrap();
        refused(job.checkpoint(), "a Unix socket with a connection that it has not accepted");
    }));
}

/// To the capture, an excluded end is as good as another process's.
#[test]
fn a_pipe_or_socket_whose_other_end_is_not_the_programs() {
    let refusal = || census(&[11]).map(|_| String::new()).map_err(|error| error.to_string());
    quiet(Job::new().save(|| {
        pipe(10, 11);
        refused(refusal(), "descriptor 10 is a pipe to another process");
        let ends = UnixStream::pair().unwrap();
        put(10, ends.0);
        put(11, ends.1);
        refused(refusal(), "descriptor 10 is a Unix socket to another process");
    }));
}

#[test]
fn devices_named_pipes_and_other_kernel_objects() {
    let job = Job::new();
    refused(job.save(|| open(10, "/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY)), "descriptor 10 is the device /dev/");
    let watch_a_stranger = || {
        let instance = inotify::init(inotify::CreateFlags::empty()).unwrap();
        inotify::add_watch(&instance, "/etc/passwd", inotify::WatchFlags::DELETE_SELF).unwrap();
        put(10, instance);
    };
    refused(job.save(watch_a_stranger), "an inotify watch on a file that is not open");
    rustix::fs::mkfifoat(CWD, job.path("fifo"), Mode::RWXU).unwrap();
    let _stranger = std::fs::File::options().read(true).write(true).open(job.path("fifo")).unwrap();
    refused(job.save(|| open(10, "fifo", OFlags::RDWR)), "fifo to process");
}
