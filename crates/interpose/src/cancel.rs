//! glibc installs its handler of `SIGCANCEL` at the first `pthread_cancel`, over whichever was there.

use std::sync::OnceLock;

static AFTER: OnceLock<fn()> = OnceLock::new();

/// Has `reclaim` run after each `pthread_cancel`.
pub fn after_each(reclaim: fn()) {
    AFTER.get_or_init(|| reclaim);
}

#[cfg(feature = "exports")]
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_cancel(thread: libc::pthread_t) -> libc::c_int {
    // SAFETY: as for libc's.
    let result = unsafe { next!(pthread_cancel: fn(libc::pthread_t) -> libc::c_int)(thread) };
    AFTER.get().inspect(|reclaim| reclaim());
    result
}
