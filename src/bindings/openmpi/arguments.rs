//! Turns Fortran's arguments, which all come by reference, into C's.

use crate::abi::{self, Handle, Word};
use crate::argument::{Pointer, argument};
use crate::error::Result;
use crate::gate;
use crate::libmpi::program_symbol;
use crate::lifecycle::life;
use crate::virtual_id::fortran::{from_fortran, to_fortran};
use crate::virtual_id::{Comm, Datatype, Kind, Object};
use std::marker::PhantomData;
use std::sync::LazyLock;

/// Fortran's special arguments are the addresses of common blocks.
static SPECIAL: LazyLock<[Word; 4]> = LazyLock::new(|| {
    let names = [
        c"mpi_fortran_bottom_",
        c"mpi_fortran_in_place_",
        c"mpi_fortran_status_ignore_",
        c"mpi_fortran_statuses_ignore_",
    ];
    names.map(|name| program_symbol(name).unwrap_or_default())
});

pub fn integers(address: Word) -> Pointer<i32> {
    argument(address).unwrap_or(Pointer::null())
}

pub fn int(address: Word) -> Word {
    integers(address).read().unwrap_or(0) as Word
}

pub fn handle<T: Kind>(address: Word) -> Word {
    from_fortran::<T>(int(address) as i32).word()
}

pub fn buffer(address: Word) -> Word {
    match *SPECIAL {
        [bottom, ..] if address == bottom => 0,
        [_, in_place, ..] if address == in_place => abi::IN_PLACE as Word,
        _ => address,
    }
}

/// One status or several. They have the same bytes in both languages.
pub fn statuses(address: Word) -> Word {
    if SPECIAL[2..].contains(&address) { abi::STATUS_IGNORE as Word } else { address }
}

/// Handles that the call may change. Dropping them writes them back.
pub struct Handles<T: Kind> {
    numbers: Pointer<i32>,
    /// Enough for most calls not to allocate.
    few: [Handle; FEW],
    many: Vec<Handle>,
    length: usize,
    kind: PhantomData<T>,
}

const FEW: usize = 8;

impl<T: Kind> Handles<T> {
    pub fn new(address: Word, length: Word) -> Self {
        let (numbers, length) = (integers(address), (length as i32).max(0) as usize);
        let many = vec![Handle(0); if length > FEW { length } else { 0 }];
        let mut handles = Self { numbers, few: [Handle(0); FEW], many, length, kind: PhantomData };
        for (handle, &number) in handles.all().iter_mut().zip(numbers.slice(length).unwrap_or_default()) {
            *handle = from_fortran::<T>(number);
        }
        handles
    }

    pub fn one(address: Word) -> Self {
        Self::new(address, 1)
    }

    fn all(&mut self) -> &mut [Handle] {
        if self.length > FEW { &mut self.many } else { &mut self.few[..self.length] }
    }

    pub fn word(&mut self) -> Word {
        self.all().as_mut_ptr().expose_provenance()
    }
}

impl<T: Kind> Drop for Handles<T> {
    fn drop(&mut self) {
        let numbers = self.numbers;
        let _null_was_reported_by_the_call = numbers.write_all(self.all().iter().map(|&it| to_fortran::<T>(it)));
    }
}

/// An array of datatypes, as long as one of the rules in `wrappers::collective` says.
pub fn types(address: Word, rule: fn(&Object<Comm>, Word) -> Result<usize>, comm: Word, from: Word) -> Vec<Handle> {
    let length = gate::pass(life::load, |_| rule(argument(handle::<Comm>(comm))?, buffer(from)));
    let numbers = length.and_then(|length| integers(address).slice(length)).unwrap_or_default();
    numbers.iter().map(|&number| from_fortran::<Datatype>(number)).collect()
}

/// Indices that the call returns. Dropping them makes them count from one.
pub struct Indices {
    pub first: Word,
    /// Where their number is, unless there is just one.
    pub count: Option<Word>,
}

impl Drop for Indices {
    fn drop(&mut self) {
        for position in 0..self.count.map_or(1, |count| int(count) as i32).max(0) {
            let index = integers(self.first).at(position as usize);
            if let Ok(found @ 0..) = index.read() {
                let _it_was_just_read = index.write(found + 1);
            }
        }
    }
}

impl Indices {
    /// Nothing is counted up if the call fails before it sets them.
    pub fn new(first: Word, count: Option<Word>) -> Self {
        let _null_is_reported_by_the_call = integers(count.unwrap_or(first)).write(abi::UNDEFINED);
        Self { first, count }
    }
}
