//! The layer between a program and libc. It knows nothing of MPI, since children and scripts have it too.
//!
//! Until the first resume a wrapper costs one test. Wrappers may run before any constructor, in a signal handler, and
//! between `vfork` and `exec`, so they use nothing of libc that locks or allocates.

#[cfg(feature = "exports")]
#[macro_use]
mod next;

mod arch;
pub mod binding;
pub mod cancel;
pub mod clocks;
#[cfg(feature = "exports")]
mod files;
pub mod ids;
pub mod ipc;
pub mod locks;
pub mod mappings;
pub mod raw;
pub mod shield;
pub mod spawn;
#[cfg(feature = "exports")]
mod syscall;
mod text;
#[cfg(feature = "exports")]
mod thread_exit;

/// For the library's constructor, in every process that has it.
pub fn on_load() {
    #[cfg(feature = "exports")]
    next::look_up_all();
    #[cfg(feature = "exports")]
    thread_exit::key();
    spawn::on_load();
    ids::on_load();
    clocks::on_load();
    binding::on_load();
    spawn::take_up_recording();
}
