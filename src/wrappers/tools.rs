//! The tool interface, with no variables or events. Its errors are returned, never raised.

use crate::abi::{self, Word};
use crate::argument::Pointer;
use crate::error::Error;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

static USERS: AtomicU32 = AtomicU32::new(0);

fn if_initialized(answer: impl FnOnce() -> i32) -> i32 {
    if USERS.load(SeqCst) == 0 { abi::T_ERR_NOT_INITIALIZED } else { answer() }
}

pub extern "C" fn init(level: i32, provided: Pointer<i32>) -> i32 {
    USERS.fetch_add(1, SeqCst);
    Error::code_of(provided.write(level))
}

pub extern "C" fn finalize() -> i32 {
    USERS.fetch_update(SeqCst, SeqCst, |users| users.checked_sub(1)).map_or(abi::T_ERR_NOT_INITIALIZED, |_| 0)
}

/// A session has no state, so any address but null serves as its handle.
pub extern "C" fn open_session(session: Pointer<Word>) -> i32 {
    if_initialized(|| Error::code_of(session.write(USERS.as_ptr() as Word)))
}

pub extern "C" fn close_session(session: Pointer<Word>) -> i32 {
    if_initialized(|| Error::code_of(session.write(0)))
}

pub extern "C" fn none(count: Pointer<i32>) -> i32 {
    if_initialized(|| Error::code_of(count.write(0)))
}

pub extern "C" fn no_such_name() -> i32 {
    if_initialized(|| abi::T_ERR_INVALID_NAME)
}

pub extern "C" fn no_such_index() -> i32 {
    if_initialized(|| abi::T_ERR_INVALID_INDEX)
}

pub extern "C" fn no_such_handle() -> i32 {
    if_initialized(|| abi::T_ERR_INVALID_HANDLE)
}

/// The only handle that a program can have is `MPI_T_PVAR_ALL_HANDLES`, which stands for none.
pub extern "C" fn for_all_handles() -> i32 {
    if_initialized(|| 0)
}

pub extern "C" fn no_gpu() -> i32 {
    0
}

#[cfg(not(feature = "openmpi"))]
pub extern "C" fn flag_no_gpu(_kind: i32, is_supported: Pointer<i32>) -> i32 {
    Error::code_of(is_supported.write(0))
}
