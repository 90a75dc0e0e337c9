//! Ranks spin while they wait, so jobs that crowd the cores are far slower at once than one after the other.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::Path;
use std::rc::{Rc, Weak};

/// The jobs of one test have the same. It is shared with other tests, which suits a job that mostly waits.
pub struct Turn {
    file: File,
    has_machine: Cell<bool>,
}

impl Turn {
    pub fn of_this_test() -> Rc<Self> {
        thread_local!(static TURN: RefCell<Weak<Turn>> = const { RefCell::new(Weak::new()) });
        TURN.with_borrow_mut(|known| {
            known.upgrade().unwrap_or_else(|| {
                let file = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("turn")).unwrap();
                // At once, so that no wait falls between a deadline that the test works out and the launch.
                file.lock_shared().unwrap();
                let turn = Rc::new(Self { file, has_machine: Cell::new(false) });
                *known = Rc::downgrade(&turn);
                turn
            })
        })
    }

    pub fn take_machine(&self) {
        if !self.has_machine.replace(true) {
            self.file.unlock().unwrap();
            self.file.lock().unwrap();
        }
    }
}
