//! libc's functions that pass the kernel a thread's id which libc has recorded. The restore puts the record right, but
//! not the copy of a call that is under way.

use libc::{c_int, clockid_t, pthread_attr_t, pthread_t, sigevent, timer_t};

use crate::ids::again_if_resumed;
use crate::ids::table::Ids;
use crate::{binding, clocks};

macro_rules! repeated {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(thread: pthread_t, a: usize, b: usize) -> c_int {
            // SAFETY: as for libc's.
            let call = || unsafe { next!($name: fn(pthread_t, usize, usize) -> c_int)(thread, a, b) };
            again_if_resumed(call, |&error| error != 0)
        }
    )*};
}

repeated! {
    pthread_setname_np pthread_getname_np pthread_getaffinity_np pthread_getattr_np pthread_sigqueue
    pthread_setschedparam pthread_getschedparam pthread_setschedprio
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn timer_create(clock: clockid_t, event: *const sigevent, timer: *mut timer_t) -> c_int {
    // SAFETY: as for libc's.
    let create = || unsafe {
        let ids = Ids::current();
        let real = event.as_ref().filter(|it| ids.is_resumed() && it.sigev_notify == libc::SIGEV_THREAD_ID).map(|it| {
            let mut real = *it;
            real.sigev_notify_thread_id = ids.real(it.sigev_notify_thread_id);
            real
        });
        let event = real.as_ref().map_or(event, std::ptr::from_ref);
        let create = next!(timer_create: fn(clockid_t, *const sigevent, *mut timer_t) -> c_int);
        clocks::create_timer(clock, timer, |clock| create(clock, event, timer))
    };
    again_if_resumed(create, |&result| result != 0)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    work: usize,
    argument: usize,
) -> c_int {
    // SAFETY: as for libc's.
    unsafe {
        let create = next!(pthread_create: fn(*mut pthread_t, *const pthread_attr_t, usize, usize) -> c_int);
        binding::create_thread(thread, attributes, || create(thread, attributes, work, argument))
    }
}
