//! The engine's heap: dlmalloc on the arena. Two libcs cannot share one program break.
//!
//! The host's own collections use it directly. That touches no thread-local storage, so it works without a crossing.

use crate::address_space;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr;
use dlmalloc::Dlmalloc;
use stillpoint_engine_host::PAGE;
use stillpoint_engine_host::lock::Lock;

pub static HEAP: Lock<Dlmalloc<Arena>> = Lock::new(Dlmalloc::new_with_allocator(Arena));

/// Never gives memory back: a collective's scratch buffer would be faulted in again at every call. Blocks that are
/// worth returning get mappings of their own from `malloc`.
pub struct Arena;

// SAFETY: `alloc` returns fresh mappings, and the rest declines.
unsafe impl dlmalloc::Allocator for Arena {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let size = size.max(1 << 20);
        address_space::map_zeros(size).map_or((ptr::null_mut(), 0, 0), |start| (start as *mut u8, size, 0))
    }

    fn remap(&self, _start: *mut u8, _old_size: usize, _new_size: usize, _may_move: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, _start: *mut u8, _old_size: usize, _new_size: usize) -> bool {
        false
    }

    fn free(&self, _start: *mut u8, _size: usize) -> bool {
        false
    }

    fn can_release_part(&self, _flags: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}

#[global_allocator]
static COLLECTIONS: Collections = Collections;
struct Collections;

// SAFETY: dlmalloc, under a lock.
unsafe impl GlobalAlloc for Collections {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's.
        HEAP.with(|heap| unsafe { heap.c_memalign(layout.align(), layout.size()) })
    }

    unsafe fn dealloc(&self, block: *mut u8, _layout: Layout) {
        // SAFETY: the caller's.
        HEAP.with(|heap| unsafe { heap.c_free(block) });
    }
}
