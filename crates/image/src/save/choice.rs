//! Chooses between the foreground and the background.

use super::headroom;
use crate::memory::survey::Survey;
use crate::{Mode, SaveRequest};

/// Copying this much takes no longer than a fork, and the disk is not awaited.
const SMALL_BYTES: usize = 12 << 20;
/// What a writer needs for itself.
const WRITER_BYTES: u64 = 32 << 20;

pub fn is_background(request: &SaveRequest, survey: &Survey) -> bool {
    let is_wanted = match request.mode {
        Mode::Foreground => false,
        Mode::Background => true,
        Mode::Auto => survey.private_bytes > SMALL_BYTES,
    };
    // At worst every page is copied, in every rank.
    let needed = (survey.private_bytes as u64 / 8 * 9 + WRITER_BYTES) * u64::from(request.ranks_on_host.max(1));
    is_wanted && needed <= headroom::measure()
}
