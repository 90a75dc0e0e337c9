//! Raising errors on the program's handlers, and the calls that manage those.

use super::error_codes;
use crate::abi::{self, Handle, Real, Word};
use crate::argument::{Pointer, argument};
use crate::error::{Error, Result, require};
use crate::gate;
use crate::gate::thread::Thread;
use crate::lifecycle::life;
use crate::virtual_id::callback::{Callback, Convention, call, place};
use crate::virtual_id::errhandler::HandlesErrors;
use crate::virtual_id::fortran::to_fortran;
use crate::virtual_id::{Comm, Errhandler, File, Kind, Object, Ref, Win};
use std::rc::Rc;

/// The object that an error is raised on.
pub struct Owner {
    handle: Handle,
    /// As Fortran knows it.
    number: i32,
    kind: Word,
    errhandler: Errhandler,
}

impl Owner {
    fn find<T: HandlesErrors>(handle: Handle) -> Option<Self> {
        let errhandler = Errhandler::clone(&T::errhandler_of(handle)?.borrow());
        Some(Self { handle, number: to_fortran::<T>(handle), kind: T::TAG, errhandler })
    }

    pub fn of<T: HandlesErrors>(handle: Word) -> Self {
        Self::find::<T>(Handle::from_word(handle)).unwrap_or_default()
    }

    pub fn null_file() -> Self {
        Self::of::<File>(File::null().word())
    }

    pub fn behind<T: HandlesErrors>(place: Word) -> Self {
        let handle = argument::<Pointer<Handle>>(place).and_then(Pointer::read);
        handle.ok().and_then(Self::find::<T>).unwrap_or_default()
    }

    fn call_program(&self, handler: &Callback, mut code: i32) {
        // A whole word, which also serves as any narrower handle.
        let (mut handle, mut number) = (self.handle.word(), self.number);
        let code_value = code as Word;
        let (function, text) = (handler.function, c"".as_ptr() as Word);
        let (object, in_fortran, code) = (place(&mut handle), place(&mut number), place(&mut code));
        let kind = [Comm::TAG, File::TAG, Win::TAG].iter().position(|&kind| kind == self.kind).unwrap_or_default();
        let convention = handler.convention.get();
        gate::outside(|| match convention {
            // Both libraries pass two more arguments, which a handler may read.
            Convention::C => call(function, [object, code, text, 0]),
            Convention::Fortran => call(function, [in_fortran, code]),
            Convention::Cxx(bridge) if cfg!(feature = "mpich") => call(bridge, [kind, object, code, function]),
            Convention::Cxx(bridge) => call(bridge, [object, code, text, function]),
            Convention::WithState { state, .. } => call(function, [self.handle.word(), code_value, state]),
        });
    }

    fn invoke(self, call: &str, error: Error) {
        match &self.errhandler {
            Errhandler::Return => {}
            Errhandler::Program(handler) => self.call_program(handler, error.code()),
            Errhandler::Fatal => {
                let status = error_codes::class_of(error.code()).ok().filter(|class| (1..128).contains(class));
                life::abort(
                    &format!("{call} failed: {}", error_codes::describe(error)),
                    status.unwrap_or(abi::ERR_OTHER),
                )
            }
        }
    }
}

/// An error that belongs to no object goes to the world until MPI 3, and to `MPI_COMM_SELF` from MPI 4.
impl Default for Owner {
    fn default() -> Self {
        let predefined = Comm::table().objects().take_while(|comm| comm.position().is_some());
        let mut candidates: Vec<_> = predefined.collect();
        candidates.sort_by_key(|comm| comm.position() != Some(abi::comm::COMM_WORLD));
        let mut owners = candidates.into_iter().filter_map(|comm| Self::find::<Comm>(comm.handle()));
        let survives = owners.find(|owner| !matches!(owner.errhandler, Errhandler::Fatal));
        survives.unwrap_or(Self { handle: Comm::null(), number: 0, kind: Comm::TAG, errhandler: Errhandler::Fatal })
    }
}

/// Returns the call's code, if the handler returns.
#[cold]
#[inline(never)]
pub fn raise(call: &str, owner: impl FnOnce() -> Owner, error: Error) -> i32 {
    let kinds = [Owner::find::<Comm>, Owner::find::<File>, Owner::find::<Win>];
    let blamed = Thread::current().blamed.take().and_then(|handle| kinds.into_iter().find_map(|find| find(handle)));
    blamed.unwrap_or_else(owner).invoke(call, error);
    error.code()
}

pub fn unsupported(call: &str) -> Result<()> {
    tracing::error!("{call} is not supported");
    Err(Error::new(abi::ERR_UNSUPPORTED_OPERATION))
}

pub fn create_handler(function: Word, new: Pointer<Handle>) -> Result<()> {
    give_handler(Callback::new(function, Convention::C), new)
}

pub fn give_handler(handler: Callback, new: Pointer<Handle>) -> Result<()> {
    require(handler.function != 0, abi::ERR_ARG).and(new.check())?;
    new.write(Ref::new(Real::default(), Errhandler::Program(Rc::new(handler))).give())
}

pub fn set_handler<T: HandlesErrors>(object: Handle, errhandler: &'static Object<Errhandler>) -> Result<()> {
    T::errhandler_of(object).ok_or(Error::new(T::INVALID))?.replace(errhandler.share());
    Ok(())
}

pub fn get_handler<T: HandlesErrors>(object: Handle, errhandler: Pointer<Handle>) -> Result<()> {
    errhandler.check()?;
    errhandler.write(T::errhandler_of(object).ok_or(Error::new(T::INVALID))?.borrow().clone().give())
}

pub fn call_handler<T: HandlesErrors>(object: Handle, code: i32) -> Result<()> {
    let owner = Owner::find::<T>(object).ok_or(Error::new(T::INVALID))?;
    match (Error::check(code), &owner.errhandler) {
        (Err(error), _) => owner.invoke("the program", error),
        (Ok(()), Errhandler::Program(handler)) => owner.call_program(handler, code),
        (Ok(()), _) => {}
    }
    Ok(())
}
