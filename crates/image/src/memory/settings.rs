//! The state of the address space as a whole, which the kernel shows only to one who tries.

use crate::error::{Attempt, Result};
use crate::sys::{self, Buffer, PAGE};

const KEYS: std::ops::Range<usize> = 1..16;

/// Lives in the saved memory.
#[derive(Default)]
pub struct Settings {
    /// A bit for each protection key that is allocated.
    keys: u16,
    /// The flags for `mlockall`, if new mappings are locked.
    future_lock: Option<i32>,
}

impl Settings {
    pub fn capture() -> Result<Self> {
        let probe = Buffer::new(PAGE).to("map a page")?;
        let (page, mut is_resident) = (probe.as_ptr() as usize, 0u8);
        // SAFETY: all of it acts on the probe, which holds nothing. `mincore` writes one byte.
        unsafe {
            sys::call(libc::SYS_mincore, [page, PAGE, &raw mut is_resident as usize]).to("inspect a page")?;
            let is_locked = sys::call(libc::SYS_madvise, [page, PAGE, libc::MADV_DONTNEED as usize]).is_err();
            let on_fault = if is_resident & 1 == 0 { libc::MCL_ONFAULT } else { 0 };
            let keys = KEYS.filter(|&key| sys::call(libc::SYS_pkey_mprotect, [page, PAGE, 0, key]).is_ok());
            Ok(Self {
                keys: keys.fold(0, |keys, key| keys | 1 << key),
                future_lock: is_locked.then_some(libc::MCL_FUTURE | on_fault),
            })
        }
    }

    pub fn has_key(&self, key: usize) -> bool {
        self.keys >> key & 1 == 1
    }

    /// Runs `work` while `needed` keys exist as well: a program can free a key that its memory still has. False if a key
    /// is not to be had.
    pub fn restore_keys(&self, needed: u16, work: impl FnOnce()) -> bool {
        let (wanted, mut held) = ((self.keys | needed) & !1, 0u16);
        while wanted & !held != 0
            // SAFETY: it takes no pointer. The kernel hands out the lowest free key.
            && let Ok(key) = unsafe { sys::call(libc::SYS_pkey_alloc, [0, 0]) }
        {
            held |= 1 << key;
        }
        work();
        for key in KEYS.filter(|key| (held & !self.keys) >> key & 1 == 1) {
            // SAFETY: it takes no pointer.
            let _is_ours = unsafe { sys::call(libc::SYS_pkey_free, [key]) };
        }
        wanted & !held == 0
    }

    /// False if the kernel refuses.
    pub fn restore_future_lock(&self) -> bool {
        // SAFETY: it takes no pointer.
        self.future_lock.is_none_or(|flags| unsafe { sys::call(libc::SYS_mlockall, [flags as usize]) }.is_ok())
    }
}
