//! Reduction operations, and the way from the engine back to the program's function.
//!
//! The engine tells a function nothing of which operation it serves, so each live one has a thunk of its own.

use super::callback::{Callback, Convention, call, place};
use super::fortran::to_fortran;
use super::table::kind;
use super::{Datatype, Kind, Object, Ref};
use crate::abi::{self, Handle, Real, Word};
use crate::argument::{Pointer, argument};
use crate::error::{Error, Result};
use crate::gate::thread::Thread;
use crate::gate::{self, Gated};
use crate::libmpi::real;
use std::arch::naked_asm;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

pub struct Op {
    user: Option<UserOp>,
}

struct UserOp {
    callback: Callback,
    commutes: bool,
    /// Whether the length is an `MPI_Count`.
    large: bool,
    thunk: usize,
    /// The thread that last started a reduction with it. The function may read its thread-local data.
    thread_pointer: Cell<usize>,
    last_type: Cell<Handle>,
}

const THUNKS: usize = 4096;
const THUNK_SIZE: usize = 10;
static SERVED: Gated<[Cell<Option<&'static Object<Op>>>; THUNKS]> = Gated([const { Cell::new(None) }; THUNKS]);

impl Kind for Op {
    kind!(Op, 6, ERR_OP, op);

    fn predefine(_position: usize) -> Option<Self> {
        Some(Self { user: None })
    }

    fn dispose(&self, mut engine: Real) {
        let _nothing_to_do = real::Op_free(&mut engine);
        self.user.iter().for_each(|user| SERVED[user.thunk].set(None));
    }
}

impl Op {
    pub fn create(callback: Callback, commutes: bool, large: bool) -> Result<Ref<Self>> {
        let thunk = SERVED.iter().position(|served| served.get().is_none()).ok_or_else(|| {
            tracing::error!("more than {THUNKS} user-defined operations are live");
            Error::new(abi::ERR_INTERN)
        })?;
        let (thread_pointer, last_type) = (Cell::new(Thread::current().thread_pointer), Cell::default());
        let user = UserOp { callback, commutes, large, thunk, thread_pointer, last_type };
        let op = Ref::new(user.make()?, Self { user: Some(user) });
        SERVED[thunk].set(Some(op.object()));
        Ok(op)
    }

    /// Whether the program defined it. If so, its function will run on behalf of the calling thread.
    #[inline(always)]
    pub fn is_user_defined(&self) -> bool {
        self.user.as_ref().inspect(|user| user.thread_pointer.set(Thread::current().thread_pointer)).is_some()
    }

    #[cfg(not(feature = "standard"))]
    pub fn set_convention(&self, convention: Convention) {
        self.user.iter().for_each(|user| user.callback.convention.set(convention));
    }

    pub fn rebuild_all() -> Result<()> {
        for op in Self::table().objects() {
            if let Some(user) = &op.user {
                op.engine.set(user.make()?);
            }
        }
        Ok(())
    }
}

impl UserOp {
    fn make(&self) -> Result<Real> {
        let (mut engine, thunk) = (Real::default(), thunks as extern "C" fn() as Word + self.thunk * THUNK_SIZE);
        #[cfg(not(feature = "openmpi"))]
        if self.large {
            return real::Op_create_c(thunk, i32::from(self.commutes), &mut engine).map(|()| engine);
        }
        debug_assert!(!self.large);
        real::Op_create(thunk, i32::from(self.commutes), &mut engine).map(|()| engine)
    }

    fn reduce(&self, input: Word, in_out: Word, length: Pointer<i32>, engine_type: Real) {
        let (function, datatype) = (self.callback.function, self.program_type(engine_type));
        let (mut handle, by_value) = (datatype, || length.read().unwrap_or(0) as Word);
        match self.callback.convention.get() {
            Convention::C => call(function, [input, in_out, length.address(), place(&mut handle)]),
            Convention::Fortran => {
                call(function, [input, in_out, length.address(), place(&mut to_fortran::<Datatype>(datatype))])
            }
            Convention::Cxx(bridge) if cfg!(feature = "mpich") => {
                call(bridge, [input, in_out, by_value(), datatype.word(), function])
            }
            // Open MPI's bindings make the operation from their bridge, and name the program's function afterwards.
            Convention::Cxx(user) => call(function, [input, in_out, length.address(), place(&mut handle), user]),
            Convention::WithState { state, .. } => {
                let count = argument::<Pointer<Word>>(length.address()).and_then(Pointer::read);
                call(function, [input, in_out, count.unwrap_or(0), datatype.word(), state])
            }
        };
    }

    fn program_type(&self, engine: Real) -> Handle {
        let last = Datatype::find(self.last_type.get()).ok().filter(|last| last.engine.get() == engine);
        let handle = last.or_else(|| Datatype::from_engine(engine)).map_or_else(Datatype::null, Object::handle);
        self.last_type.set(handle);
        handle
    }
}

/// Thunk number N is a call whose return address tells N; `serve` gets it as a fifth argument.
#[unsafe(naked)]
extern "C" fn thunks() {
    naked_asm!(
        "2:",
        ".rept {count}",
        ".byte 0xe8", ".long 3f - . - 4", ".fill {padding}, 1, 0xcc",
        ".endr",
        "3: pop r8",
        "lea rax, [rip + 2b]",
        "sub r8, rax",
        "jmp {serve}",
        count = const THUNKS, padding = const THUNK_SIZE - 5, serve = sym serve,
    )
}

extern "C" fn serve(input: Word, in_out: Word, length: Pointer<i32>, datatype: &Real, offset: usize) {
    let Some(user) = SERVED[offset / THUNK_SIZE].get().and_then(|op| op.user.as_ref()) else { return };
    let reduce = || user.reduce(input, in_out, length, *datatype);
    stillpoint_engine::call_back(user.thread_pointer.get(), || match frozen_starter(user) {
        Some(starter) => {
            // One deeper than a wrapper, so that MPI calls from the function do not wait at the closed gate.
            let depth = starter.depth.swap(2, Relaxed);
            // SAFETY: the thread is frozen, and outside libc: the checkpoint thread has made sure of both.
            unsafe { stillpoint_engine::with_thread_pointer(starter.thread_pointer, reduce) };
            starter.depth.store(depth, Relaxed);
        }
        None => reduce(),
    });
}

/// When the checkpoint thread completes a reduction, the thread that started it.
fn frozen_starter(user: &UserOp) -> Option<&'static Thread> {
    gate::is_closer().then(gate::threads)?.into_iter().find(|thread| thread.thread_pointer == user.thread_pointer.get())
}
