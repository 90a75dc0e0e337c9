//! Messages: one line on stderr for each `tracing` event, in a single write.
//!
//! Logging takes no lock and uses no thread-local storage, so it works while threads are frozen.

use std::fmt::{Debug, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber, span};

use crate::Settings;

const LEVELS: [LevelFilter; 6] = [
    LevelFilter::OFF,
    LevelFilter::ERROR,
    LevelFilter::WARN,
    LevelFilter::INFO,
    LevelFilter::DEBUG,
    LevelFilter::TRACE,
];

/// An index into `LEVELS`.
static LEVEL: AtomicUsize = AtomicUsize::new(0);

/// The launcher's standard error, which `--output` moves to another number.
static DESCRIPTOR: AtomicI32 = AtomicI32::new(libc::STDERR_FILENO);

pub(crate) fn send_messages_to(descriptor: RawFd) {
    DESCRIPTOR.store(descriptor, Ordering::Relaxed);
}

/// Starts logging, or changes its level after a resume.
pub fn init_logging(settings: &Settings) {
    LEVEL.store(LEVELS.iter().position(|&level| level == settings.log).unwrap_or(0), Ordering::Relaxed);
    // Fails only if we are the subscriber already.
    let _ = tracing::subscriber::set_global_default(Stderr);
}

/// Writes a line whatever the level.
pub(crate) fn say(message: &str) {
    let line = format!("stillpoint: {message}\n");
    let mut rest = line.as_bytes();
    // SAFETY: only the kernel gets the descriptor, and checks it.
    let chosen = unsafe { BorrowedFd::borrow_raw(DESCRIPTOR.load(Ordering::Relaxed)) };
    // The program may have closed all that it did not open.
    let stream = rustix::io::fcntl_getfd(chosen).map_or(rustix::stdio::stderr(), |_| chosen);
    while let Ok(count @ 1..) = rustix::io::retry_on_intr(|| rustix::io::write(stream, rest)) {
        rest = &rest[count..];
        if rest.is_empty() {
            break;
        }
    }
}

struct Stderr;

impl Subscriber for Stderr {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= LEVELS[LEVEL.load(Ordering::Relaxed)]
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        say(&message);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
