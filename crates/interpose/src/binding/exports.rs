//! libc's functions that pin a thread.

use libc::{c_int, cpu_set_t, pid_t, pthread_attr_t, pthread_t};

use super::cpus::Cpus;

#[unsafe(no_mangle)]
unsafe extern "C" fn sched_setaffinity(id: pid_t, size: usize, mask: *const cpu_set_t) -> c_int {
    // SAFETY: as for libc's.
    unsafe {
        let set = next!(sched_setaffinity: fn(pid_t, usize, *const cpu_set_t) -> c_int);
        super::pin_by_id(id, size, mask, |id, size, mask| set(id, size, mask))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_setaffinity_np(thread: pthread_t, size: usize, mask: *const cpu_set_t) -> c_int {
    // SAFETY: as for libc's.
    unsafe {
        let set = next!(pthread_setaffinity_np: fn(pthread_t, usize, *const cpu_set_t) -> c_int);
        super::pin(Some(thread), size, mask, |size, mask| set(thread, size, mask))
    }
}

/// The mask is moved only when a thread is made with it. Here it gets room for that.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_attr_setaffinity_np(
    attributes: *mut pthread_attr_t,
    size: usize,
    mask: *const cpu_set_t,
) -> c_int {
    super::note_pinning();
    // SAFETY: as for libc's.
    unsafe {
        let set = next!(pthread_attr_setaffinity_np: fn(*mut pthread_attr_t, usize, *const cpu_set_t) -> c_int);
        match Cpus::read(size, mask).filter(|_| size != 0) {
            Some(cpus) => set(attributes, size_of::<Cpus>(), cpus.as_mask()),
            None => set(attributes, size, mask),
        }
    }
}
