//! An allocator for code that runs while the program's threads are frozen.
//!
//! It shares no lock and no memory with libc's `malloc`, and gets its pages by raw system calls. No frozen thread holds
//! its lock: a thread that is inside it declines to freeze until it has left.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use dlmalloc::Dlmalloc;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::sys;

pub struct Allocator;

impl Allocator {
    /// While on, freed memory is zeroed, so that no secret that passed through it reaches an image.
    pub fn wipe_freed(wipe: bool) {
        WIPE_FREED.store(wipe, Ordering::Relaxed);
    }
}

static WIPE_FREED: AtomicBool = AtomicBool::new(false);
static HEAP: Heap = Heap { lock: AtomicU32::new(FREE), chunks: UnsafeCell::new(Dlmalloc::new_with_allocator(Pages)) };

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

struct Heap {
    lock: AtomicU32,
    chunks: UnsafeCell<Dlmalloc<Pages>>,
}

// SAFETY: `chunks` is reached only through `locked`.
unsafe impl Sync for Heap {}

/// Runs `work`, which must not allocate, while no thread is inside the allocator.
pub(crate) fn while_idle<R>(work: impl FnOnce() -> R) -> R {
    if HEAP.lock.compare_exchange(FREE, HELD, Ordering::Acquire, Ordering::Relaxed).is_err() {
        while HEAP.lock.swap(CONTENDED, Ordering::Acquire) != FREE {
            sys::futex_wait(&HEAP.lock, CONTENDED, None);
        }
    }
    let result = work();
    if HEAP.lock.swap(FREE, Ordering::Release) == CONTENDED {
        sys::futex_wake_all(&HEAP.lock);
    }
    result
}

fn locked<R>(work: impl FnOnce(&mut Dlmalloc<Pages>) -> R) -> R {
    // SAFETY: the lock is held.
    while_idle(|| work(unsafe { &mut *HEAP.chunks.get() }))
}

// SAFETY: dlmalloc keeps the contract; each call has it alone.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is dlmalloc's.
        locked(|heap| unsafe { heap.malloc(layout.size(), layout.align()) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if WIPE_FREED.load(Ordering::Relaxed) {
            // SAFETY: the block is still the caller's.
            unsafe { libc::explicit_bzero(block.cast(), layout.size()) };
        }
        // SAFETY: the caller's contract is dlmalloc's.
        locked(|heap| unsafe { heap.free(block, layout.size(), layout.align()) });
    }
}

struct Pages;

// SAFETY: every segment is a fresh anonymous mapping.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        // SAFETY: the kernel picks the address.
        let mapped =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), size, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) };
        mapped.map_or((ptr::null_mut(), 0, 0), |start| (start.cast(), size, 0))
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, start: *mut u8, old_size: usize, new_size: usize) -> bool {
        self.free(start.wrapping_add(new_size), old_size - new_size)
    }

    fn free(&self, start: *mut u8, size: usize) -> bool {
        // SAFETY: dlmalloc has no chunk left in the range.
        unsafe { mm::munmap(start.cast(), size) }.is_ok()
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        sys::PAGE
    }
}
