//! Error handlers. The engine always returns its errors, and we raise them with the program's handles.

use super::callback::Callback;
use super::table::kind;
use super::{Kind, Object, Ref};
use crate::abi::{self, Handle};
use std::cell::RefCell;
use std::rc::Rc;

#[derive(Clone)]
pub enum Errhandler {
    Fatal,
    Return,
    Program(Rc<Callback>),
}

impl Kind for Errhandler {
    kind!(Errhandler, 5, ERR_ARG, errhandler);

    fn predefine(position: usize) -> Option<Self> {
        #[cfg(feature = "openmpi")]
        if position == abi::errhandler::ERRORS_THROW_EXCEPTIONS
            && let Some(throw) = crate::libmpi::program_symbol(c"ompi_mpi_cxx_comm_throw_excptn_fctn")
        {
            return Some(Self::Program(Rc::new(Callback::new(throw, super::callback::Convention::C))));
        }
        // MPICH's C++ bindings throw when they see that an error was returned under their handler.
        let ends = [abi::errhandler::ERRORS_ARE_FATAL, abi::errhandler::ERRORS_ABORT];
        Some(if ends.contains(&position) { Self::Fatal } else { Self::Return })
    }
}

impl Errhandler {
    pub fn or_fatal(given: Option<&'static Object<Self>>) -> Ref<Self> {
        given.map_or_else(Self::fatal, Object::share)
    }

    pub fn fatal() -> Ref<Self> {
        Self::predefined(abi::errhandler::ERRORS_ARE_FATAL).share()
    }
}

/// A kind of object that has an error handler.
pub trait HandlesErrors: Kind {
    fn errhandler(&self) -> &RefCell<Ref<Errhandler>>;

    /// Where the handler of this handle is kept. Files have one for their null handle too.
    fn errhandler_of(handle: Handle) -> Option<&'static RefCell<Ref<Errhandler>>> {
        Self::find(handle).ok().map(|object: &'static Object<Self>| object.errhandler())
    }
}
