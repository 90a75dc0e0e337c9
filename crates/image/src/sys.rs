//! Raw system calls. They take no lock, leave `errno` alone and bypass the hooks that UCX plants in libc.
use rustix::thread::futex;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
pub const PAGE: usize = 4096;
pub fn futex_wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    let _ = futex::wait(word, futex::Flags::PRIVATE, expected, timeout.as_ref());
}
pub fn futex_wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::PRIVATE, i32::MAX as u32);
}
