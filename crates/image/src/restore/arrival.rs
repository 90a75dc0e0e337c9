//! The first steps of a restored process. This runs in the saved copy of the code, not in the restorer's.

use std::sync::atomic::{AtomicPtr, Ordering};

use serde::{Deserialize, Serialize};

use super::stub::Arguments;
use crate::attributes::Attributes;
use crate::cpu::Cpu;
use crate::descriptors::Descriptors;
use crate::error::{Attempt, Error, Result};
use crate::format::Process;
use crate::layout::{HANDOFF, STAGING};
use crate::threads::{self, Layouts, Revived, Threads};
use crate::{Resumed, allocator, kept, sys};

/// From the restorer to the restored process.
#[derive(Serialize, Deserialize)]
pub struct Message {
    pub resumed: Resumed,
    pub known_files: kept::Known,
}

static ARGUMENTS: AtomicPtr<Arguments> = AtomicPtr::new(std::ptr::null_mut());

/// The stub calls it, with no thread-local storage.
pub unsafe extern "C" fn entry(arguments: *mut Arguments) -> ! {
    ARGUMENTS.store(arguments, Ordering::Release);
    allocator::reset_after_restore();
    // SAFETY: the stub has put all memory in place, and is the only thread.
    unsafe { threads::revive((*arguments).main_thread) }
}

/// For the thread that saved, once all threads exist again. There is no way back from a failure.
pub fn complete(
    threads: &Threads,
    revived: &Revived,
    process: &Process,
    descriptors: &Descriptors,
    attributes: &Attributes,
) -> Resumed {
    let complete = || -> Result<Resumed> {
        // SAFETY: the restorer's memory is still mapped.
        let message = postcard::from_bytes(unsafe { &*(*ARGUMENTS.load(Ordering::Acquire)).message });
        let Message { mut resumed, known_files } =
            message.map_err(|_| Error::Refused("it was saved by another build of Stillpoint".into()))?;
        // SAFETY: the message is copied, and every thread is back on its own stack.
        unsafe { sys::unmap(STAGING.start..HANDOFF.end) };
        *kept::known() = known_files;
        descriptors.resumed()?;
        let warnings = attributes.restore(&|id| revived.new_id(id));
        resumed.warnings.extend(warnings.to("restore its signal handlers, timers and limits")?);
        threads.finish_restore(revived, Layouts { saved: process.cpu.xsave, current: Cpu::current().xsave })?;
        Ok(resumed)
    };
    complete().unwrap_or_else(|error| threads::give_up(&error.to_string()))
}
