//! Generalized requests, whose work the program does itself.

use crate::abi::{Handle, Status, Word};
use crate::argument::Pointer;
use crate::error::{Error, Result};
use crate::virtual_id::attribute::call_program;
use crate::virtual_id::request::Operation;
use crate::virtual_id::{Comm, Kind, Object, Request};
use std::cell::Cell;

/// The program's callbacks, in its language's convention. Each returns an error code.
pub struct Callbacks {
    pub query: Box<dyn Fn(&mut Status) -> i32>,
    pub free: Box<dyn Fn() -> i32>,
    /// Takes whether the request is complete.
    pub cancel: Box<dyn Fn(bool) -> i32>,
}

struct Generalized {
    callbacks: Callbacks,
    is_complete: Cell<bool>,
    is_released: Cell<bool>,
}

impl Generalized {
    /// Sets one of the two flags. The program's state is freed once both are set.
    fn mark(&self, flag: &Cell<bool>) -> Result<()> {
        let is_last = !flag.replace(true) && self.is_complete.get() && self.is_released.get();
        if is_last { call_program(&self.callbacks.free) } else { Ok(()) }
    }
}

impl Operation for Generalized {
    fn poll(&self) -> Option<Status> {
        self.is_complete.get().then(Status::empty)
    }

    fn cancel(&self) -> Result<()> {
        let is_complete = self.is_complete.get();
        call_program(|| (self.callbacks.cancel)(is_complete))
    }

    fn report(&self, mut status: Status) -> Status {
        status.error = Error::code_of(call_program(|| (self.callbacks.query)(&mut status)));
        status
    }

    fn release(&self) -> Result<()> {
        self.mark(&self.is_released)
    }
}

pub fn give(callbacks: Callbacks, request: Pointer<Handle>) -> Result<()> {
    request.check()?;
    let generalized = Generalized { callbacks, is_complete: Cell::new(false), is_released: Cell::new(false) };
    request.write(Request::own(Comm::null(), generalized).give())
}

pub fn start(query: Word, free: Word, cancel: Word, state: Word, request: Pointer<Handle>) -> Result<()> {
    type Query = Option<extern "C-unwind" fn(Word, &mut Status) -> i32>;
    type Free = Option<extern "C-unwind" fn(Word) -> i32>;
    type Cancel = Option<extern "C-unwind" fn(Word, i32) -> i32>;
    use std::mem::transmute;
    // SAFETY: the standard gives the arguments these types, and null becomes `None`.
    let (query, free, cancel) =
        unsafe { (transmute::<Word, Query>(query), transmute::<Word, Free>(free), transmute::<Word, Cancel>(cancel)) };
    let callbacks = Callbacks {
        query: Box::new(move |status| query.map_or(0, |query| query(state, status))),
        free: Box::new(move || free.map_or(0, |free| free(state))),
        cancel: Box::new(move |is_complete| cancel.map_or(0, |cancel| cancel(state, i32::from(is_complete)))),
    };
    give(callbacks, request)
}

pub fn complete(request: &'static Object<Request>) -> Result<()> {
    let request = request.share();
    let generalized = request.operation::<Generalized>().ok_or(Error::REQUEST)?;
    generalized.mark(&generalized.is_complete)
}
