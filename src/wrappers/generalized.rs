//! Generalized requests, whose work the program does itself.

use crate::abi::{Handle, Status, Word};
use crate::argument::Pointer;
use crate::error::{Error, Result};
use crate::virtual_id::callback::{call, call_program, place};
use crate::virtual_id::request::Operation;
use crate::virtual_id::{Comm, Kind, Object, Request};
use std::cell::Cell;

struct Generalized {
    query: Word,
    free: Word,
    cancel: Word,
    state: Word,
    is_fortran: Cell<bool>,
    is_complete: Cell<bool>,
    is_released: Cell<bool>,
}

impl Generalized {
    /// Fortran takes the error code as one more argument.
    fn call(&self, function: Word, argument: Option<Word>) -> Result<()> {
        let (state, is_fortran, mut code) = (self.state, self.is_fortran.get(), 0i32);
        call_program(|| match argument {
            _ if function == 0 => 0,
            _ if !is_fortran => call(function, [state, argument.unwrap_or(0)]),
            _ => {
                let last = place(&mut code);
                call(function, [state, argument.unwrap_or(last), last]);
                code
            }
        })
    }

    /// Sets one of the two flags. The program's state is freed once both are set.
    fn mark(&self, flag: &Cell<bool>) -> Result<()> {
        let is_last = !flag.replace(true) && self.is_complete.get() && self.is_released.get();
        if is_last { self.call(self.free, None) } else { Ok(()) }
    }
}

impl Operation for Generalized {
    fn poll(&self) -> Option<Status> {
        self.is_complete.get().then(Status::empty)
    }

    fn cancel(&self) -> Result<()> {
        let mut is_complete = i32::from(self.is_complete.get());
        self.call(self.cancel, Some(if self.is_fortran.get() { place(&mut is_complete) } else { is_complete as Word }))
    }

    fn report(&self, mut status: Status) -> Status {
        status.error = Error::code_of(self.call(self.query, Some(place(&mut status))));
        status
    }

    fn release(&self) -> Result<()> {
        self.mark(&self.is_released)
    }
}

pub fn start(query: Word, free: Word, cancel: Word, state: Word, request: Pointer<Handle>) -> Result<()> {
    request.check()?;
    let [is_fortran, is_complete, is_released] = [false; 3].map(Cell::new);
    let generalized = Generalized { query, free, cancel, state, is_fortran, is_complete, is_released };
    request.write(Request::own(Comm::null(), generalized).give())
}

/// Says that the functions of a request that was just started are Fortran's.
#[cfg(not(feature = "standard"))]
pub fn use_fortran(request: &Object<Request>) -> Result<()> {
    request.operation::<Generalized>().ok_or(Error::REQUEST).map(|generalized| generalized.is_fortran.set(true))
}

pub fn complete(request: &'static Object<Request>) -> Result<()> {
    let request = request.share();
    let generalized = request.operation::<Generalized>().ok_or(Error::REQUEST)?;
    generalized.mark(&generalized.is_complete)
}
