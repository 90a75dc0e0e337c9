//! Sessions. The engine knows none: all of them share its world.

use super::errhandler::HandlesErrors;
use super::table::kind;
use super::{Errhandler, Kind, Ref};
use crate::abi::Word;
use std::cell::{Cell, RefCell};

pub struct Session {
    pub errhandler: RefCell<Ref<Errhandler>>,
    /// The memory attached for buffered sends: its address and size.
    pub buffer: Cell<Option<(Word, i64)>>,
}

impl Kind for Session {
    kind!(Session, 14, ERR_ARG, session);
}

impl HandlesErrors for Session {
    fn errhandler(&self) -> &RefCell<Ref<Errhandler>> {
        &self.errhandler
    }
}
