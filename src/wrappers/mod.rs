//! The exported symbols. The regular ones are generated from `api/`; these modules hold what the others do.

mod attribute;
mod buffer;
pub mod collective;
mod communicator;
mod completion;
mod constructor;
mod datatype;
pub mod environment;
mod error_codes;
pub mod errors;
mod exchange;
mod extension;
mod file;
pub mod generalized;
mod group;
mod handle;
mod info;
mod partitioned;
mod point_to_point;
mod probe;
pub mod reduction;
mod request;
mod session;
mod tools;
mod topology;
mod window;

use crate::error::Result;
use crate::gate;
use crate::lifecycle::life;
pub use errors::Owner;

/// Runs a wrapper's body inside the gate, and raises its error.
#[inline(always)]
pub fn enter(call: &'static &'static str, owner: impl FnOnce() -> Owner, body: impl FnOnce() -> Result<()>) -> i32 {
    gate::pass(life::load, |thread| {
        thread.caller.set_call(call);
        body().map_or_else(|error| errors::raise(call, owner, error), |()| 0)
    })
}

/// As `enter`, or does nothing. Without the unusual ways in, a wrapper keeps its arguments in registers.
#[inline(always)]
fn enter_quickly(
    call: &'static &'static str,
    owner: impl FnOnce() -> Owner,
    body: impl FnOnce() -> Result<()>,
) -> Option<i32> {
    let thread = gate::try_pass()?;
    thread.caller.set_call(call);
    Some(gate::leave_after(thread, body().map_or_else(|error| errors::raise(call, owner, error), |()| 0)))
}

/// For a body that changes nothing of ours and never reaches the engine, so that a checkpoint may fall anywhere in it.
#[inline(always)]
fn query(body: impl FnOnce() -> Result<()>) -> Option<i32> {
    (!gate::needs_attention() && body().is_ok()).then_some(0)
}

/// Exports a second name for a function of any signature.
macro_rules! jump {
    ($symbol:ident => $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub extern "C" fn $symbol() {
            std::arch::naked_asm!("jmp {}", sym $target)
        }
    };
}

#[allow(unused_variables, clippy::redundant_closure, reason = "generated from one pattern for every signature")]
pub mod exports {
    use super::errors::unsupported;
    use super::point_to_point::{Buffered, Receive, Standard, Synchronous};
    use super::*;
    use crate::abi::{self, Word};
    use crate::argument::{Counts, Pointer, argument, length, widen};
    use crate::bindings;
    use crate::libmpi::real;
    use crate::virtual_id::datatype::{Parts, TypeArray};
    use crate::virtual_id::{Comm, Datatype, Errhandler, File, Group, Info, Object, Op, Session, Win};

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}
