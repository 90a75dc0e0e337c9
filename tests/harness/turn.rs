//! Ranks spin while they wait, so jobs that crowd the cores are far slower at once than one after the other.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::Path;
use std::rc::{Rc, Weak};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Need {
    Nothing,
    /// It mostly waits, for the runner or for the disk.
    Share,
    Machine,
}

/// The jobs of one test have the same.
pub struct Turn {
    file: File,
    held: Cell<Need>,
}

impl Turn {
    pub fn of_this_test() -> Rc<Self> {
        thread_local!(static TURN: RefCell<Weak<Turn>> = const { RefCell::new(Weak::new()) });
        TURN.with_borrow_mut(|known| {
            known.upgrade().unwrap_or_else(|| {
                let file = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("turn")).unwrap();
                let turn = Rc::new(Self { file, held: Cell::new(Need::Nothing) });
                *known = Rc::downgrade(&turn);
                turn
            })
        })
    }

    pub fn take(&self, need: Need) {
        if need > self.held.get() {
            self.file.unlock().unwrap();
            if need == Need::Share { self.file.lock_shared() } else { self.file.lock() }.unwrap();
            self.held.set(need);
        }
    }
}
