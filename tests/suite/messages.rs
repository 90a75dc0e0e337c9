//! Point-to-point messages and requests that are pending at a checkpoint.

use crate::harness::*;

on_both_mpis! {
    halo = windows_on_four_ranks,
}
