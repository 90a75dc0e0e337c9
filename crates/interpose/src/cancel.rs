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

/// While it lives, no call of this thread is a point of cancellation.
#[cfg(feature = "exports")]
pub(crate) struct Disabled(libc::c_int);

#[cfg(feature = "exports")]
impl Disabled {
    pub fn new() -> Self {
        const DISABLE: libc::c_int = 1;
        Self(Self::set_state(DISABLE))
    }

    fn set_state(mut state: libc::c_int) -> libc::c_int {
        unsafe extern "C" {
            fn pthread_setcancelstate(state: libc::c_int, former: *mut libc::c_int) -> libc::c_int;
        }
        // SAFETY: it writes the former state.
        unsafe { pthread_setcancelstate(state, &raw mut state) };
        state
    }
}

#[cfg(feature = "exports")]
impl Drop for Disabled {
    fn drop(&mut self) {
        Self::set_state(self.0);
    }
}
