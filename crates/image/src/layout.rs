//! The addresses that this crate keeps for itself. The kernel never picks one of them unasked.
//!
//! It maps downwards from the top; with an unlimited stack, downwards from `0x1555_5555_6000`; and in the legacy layout,
//! upwards from `0x2aaa_aaaa_b000`. These addresses and the engine's lie between the last two.

use std::ops::Range;

/// The end of the address space that a program gets without asking for five-level paging.
pub const USER_END: usize = 0x7fff_ffff_f000;

/// Never saved, and the only memory of the restorer that outlives it. It is made of the next four.
pub const RESERVED: Range<usize> = 0x1600_0000_0000..0x1e00_0000_0000;
/// Where the restorer builds the saved mappings.
pub const STAGING: Range<usize> = RESERVED.start..0x1d00_0000_0000;
/// The stub, its orders, and the message for the restored process.
pub const HANDOFF: Range<usize> = STAGING.end..0x1d80_0000_0000;
/// The stack and heap of the code that writes an image.
pub const SCRATCH: Range<usize> = HANDOFF.end..0x1dff_0000_0000;
/// The running kernel's vDSO and its data, in a restored process.
pub const KERNEL_PAGES: Range<usize> = SCRATCH.end..RESERVED.end;

/// The allocator's heap starts somewhere in here.
pub const HEAP_STARTS: Range<usize> = RESERVED.end..0x1f00_0000_0000;
pub const HEAP_LIMIT: usize = 1 << 40;
