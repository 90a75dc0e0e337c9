//! Reference-counted descriptors, found from a handle without a lock or a search.
//!
//! Invariant: a slot never moves and is never unmapped, and it holds a value exactly while it has references.

use crate::abi::{Handle, Predefined, Real, Word};
use crate::argument::FromWord;
use crate::error::{Error, Result};
use crate::gate::Gated;
use crate::libmpi::Value;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::Deref;

const CHUNK: usize = 1024;
const CAPACITY: usize = 1 << 24;
/// Predefined objects take the slots below this one, in the order of `Kind::PREDEFINED`.
const FIRST_CREATED: usize = 128;
const HASH_BITS: u32 = 10;

pub trait Kind: Sized + 'static {
    /// Tells the kinds' handles apart; below 16.
    const TAG: Word;
    const INVALID: i32;
    /// The null handle comes first.
    const PREDEFINED: &'static [Predefined];

    /// Whether the end of an object is on the path of every message.
    const IS_SHORT_LIVED: bool = false;

    fn table() -> &'static Table<Self>;

    /// # Safety
    /// As for `ptr::drop_in_place`.
    #[inline(always)]
    unsafe fn drop_in_place(value: *mut Self) {
        // SAFETY: the caller's.
        unsafe { value.drop_in_place() }
    }

    /// The descriptor of the predefined object at this position, if it needs no running MPI.
    fn predefine(_position: usize) -> Option<Self> {
        None
    }

    /// Frees the engine's object, when the last reference goes.
    #[inline(always)]
    fn dispose(&self, _engine: Real) {}

    #[inline(always)]
    fn null() -> Handle {
        Self::table().null.get()
    }

    #[inline(always)]
    fn engine_null() -> Real {
        Self::table().slot(0).engine.get()
    }

    /// The predefined object at this position, which `abi` names.
    #[inline(always)]
    fn predefined(position: usize) -> &'static Object<Self> {
        Self::table().get(position).expect("a predefined object is used only once it exists")
    }

    #[inline(always)]
    fn find(handle: Handle) -> Result<&'static Object<Self>> {
        Self::table().find(handle).ok_or(Error::new(Self::INVALID))
    }
}

/// Declares a kind's table and the constants that tie it to the ABI.
macro_rules! kind {
    ($type:ty, $tag:literal, $invalid:ident, $predefined:ident) => {
        const TAG: $crate::abi::Word = $tag;
        const INVALID: i32 = $crate::abi::$invalid;
        const PREDEFINED: &'static [$crate::abi::Predefined] = $crate::abi::$predefined::ALL;

        #[inline(always)]
        fn table() -> &'static $crate::virtual_id::Table<Self> {
            static TABLE: $crate::gate::Gated<$crate::virtual_id::Table<$type>> = $crate::virtual_id::Table::new();
            &TABLE
        }
    };
}
pub(super) use kind;

pub struct Object<T: 'static> {
    handle: Cell<Handle>,
    /// The engine's handle, for the kinds that the engine has too.
    pub engine: Cell<Real>,
    index: Cell<u32>,
    references: Cell<u32>,
    /// How many of the references are handles that the program has yet to free.
    given: Cell<u32>,
    next_vacant: Cell<Option<&'static Object<T>>>,
    value: UnsafeCell<MaybeUninit<T>>,
}

pub struct Table<T: 'static> {
    chunks: [Cell<Option<&'static [Object<T>; CHUNK]>>; CAPACITY / CHUNK],
    vacant: Cell<Option<&'static Object<T>>>,
    used: Cell<usize>,
    null: Cell<Handle>,
    /// A perfect hash from predefined handles, which may be addresses, to their slots.
    multiplier: Cell<u64>,
    slots: [Cell<Option<&'static Object<T>>>; 1 << HASH_BITS],
    predefined: RefCell<Vec<Option<Handle>>>,
}

impl<T: Kind> Table<T> {
    /// MPICH's pattern for an object of its own, which none of its predefined handles has.
    const FIRST_HANDLE: Word = 0xC000_0000 | T::TAG << 26;

    pub const fn new() -> Gated<Self> {
        Gated(Self {
            chunks: [const { Cell::new(None) }; CAPACITY / CHUNK],
            vacant: Cell::new(None),
            used: Cell::new(0),
            null: Cell::new(Handle(0)),
            multiplier: Cell::new(0),
            slots: [const { Cell::new(None) }; 1 << HASH_BITS],
            predefined: RefCell::new(Vec::new()),
        })
    }

    pub fn load(&self) {
        let handles: Vec<_> = T::PREDEFINED.iter().map(program_handle).collect();
        self.null.set(handles[0].unwrap_or_default());
        self.grow();
        self.used.set(FIRST_CREATED);
        while !self.hash_apart(&handles) {}
        self.predefined.replace(handles);
        for position in 1..T::PREDEFINED.len() {
            if let Some(value) = T::predefine(position) {
                self.predefine(position, value);
            }
        }
    }

    /// Tries the next multiplier.
    fn hash_apart(&self, handles: &[Option<Handle>]) -> bool {
        self.multiplier
            .set(self.multiplier.get().wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(0x9E37_79B9_7F4A_7C15));
        self.slots.iter().for_each(|slot| slot.set(None));
        let mut known =
            handles.iter().enumerate().skip(1).filter_map(|(position, handle)| Some((position, (*handle)?)));
        known.all(|(position, handle)| self.hashed(handle).replace(Some(self.slot(position))).is_none())
    }

    #[inline(always)]
    fn hashed(&self, handle: Handle) -> &Cell<Option<&'static Object<T>>> {
        &self.slots[((handle.word() as u64).wrapping_mul(self.multiplier.get()) >> (64 - HASH_BITS)) as usize]
    }

    pub fn predefine(&self, position: usize, value: T) {
        if let Some(handle) = self.predefined.borrow()[position] {
            self.slot(position).index.set(position as u32);
            std::mem::forget(self.slot(position).occupy(handle, value));
        }
    }

    pub fn bind(&self) {
        for (position, predefined) in T::PREDEFINED.iter().enumerate() {
            self.slot(position).engine.set(engine_handle(predefined));
        }
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> &'static Object<T> {
        &self.chunks[index / CHUNK].get().expect("slots are made before they are used")[index % CHUNK]
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Option<&'static Object<T>> {
        Some(self.slot(index)).filter(|object| object.references.get() != 0)
    }

    #[inline(always)]
    fn find(&self, handle: Handle) -> Option<&'static Object<T>> {
        let index = handle.word() ^ Self::FIRST_HANDLE;
        let object = if index < CAPACITY {
            &self.chunks[index / CHUNK].get()?[index % CHUNK]
        } else {
            self.hashed(handle).get()?
        };
        (object.handle.get() == handle && object.references.get() != 0).then_some(object)
    }

    /// The engine's handle for the predefined object at this position, whether or not it has a descriptor yet.
    pub fn engine_predefined(&self, position: usize) -> Real {
        self.slot(position).engine.get()
    }

    /// Every live object, including those that the program has freed and something still uses.
    pub fn objects(&'static self) -> impl Iterator<Item = &'static Object<T>> {
        (1..self.used.get()).filter_map(|index| self.get(index))
    }

    #[inline(always)]
    fn insert(&self, engine: Real, value: impl FnOnce() -> T) -> Ref<T> {
        let slot = self.vacant.get().unwrap_or_else(|| self.extend());
        self.vacant.set(slot.next_vacant.get());
        slot.engine.set(engine);
        let index = slot.index.get() as usize;
        slot.occupy(Handle::from_word(Self::FIRST_HANDLE | index), value())
    }

    #[cold]
    fn extend(&self) -> &'static Object<T> {
        let index = self.used.get();
        assert!(index < CAPACITY, "more than {CAPACITY} MPI objects of one kind are live: the program leaks them");
        if index.is_multiple_of(CHUNK) {
            self.grow();
        }
        self.used.set(index + 1);
        self.slot(index).index.set(index as u32);
        self.slot(index)
    }

    fn grow(&self) {
        let layout = std::alloc::Layout::new::<[Object<T>; CHUNK]>();
        // SAFETY: the layout is not empty, all zeros are a vacant `Object`, and the memory is never freed.
        let chunk = unsafe { std::alloc::alloc_zeroed(layout).cast::<[Object<T>; CHUNK]>().as_ref() };
        self.chunks[self.used.get() / CHUNK].set(Some(chunk.unwrap_or_else(|| std::alloc::handle_alloc_error(layout))));
    }
}

#[cfg(not(feature = "openmpi"))]
fn program_handle(value: &Predefined) -> Option<Handle> {
    Some(Handle(*value))
}

#[cfg(not(feature = "openmpi"))]
fn engine_handle(value: &Predefined) -> Real {
    Real(*value)
}

#[cfg(feature = "openmpi")]
fn program_handle(symbol: &Predefined) -> Option<Handle> {
    crate::libmpi::program_symbol(symbol).map(Handle)
}

#[cfg(feature = "openmpi")]
fn engine_handle(symbol: &Predefined) -> Real {
    Real(crate::libmpi::symbol(symbol).unwrap_or_default())
}

impl<T: Kind> Object<T> {
    #[inline(always)]
    fn occupy(&'static self, handle: Handle, value: T) -> Ref<T> {
        // SAFETY: the slot is vacant, so nothing refers to its value.
        unsafe { (*self.value.get()).write(value) };
        self.handle.set(handle);
        self.references.set(1);
        Ref(self)
    }

    #[inline(always)]
    pub fn handle(&self) -> Handle {
        self.handle.get()
    }

    /// The position in `Kind::PREDEFINED`, if it is predefined.
    #[inline(always)]
    pub fn position(&self) -> Option<usize> {
        Some(self.index.get() as usize).filter(|&index| index < FIRST_CREATED)
    }

    #[inline(always)]
    pub fn share(&'static self) -> Ref<T> {
        self.references.set(self.references.get() + 1);
        Ref(self)
    }

    /// Whether the program holds one handle to it and no more.
    pub fn is_given_once(&self) -> bool {
        self.given.get() == 1
    }

    /// Takes over the reference behind a handle that the program is freeing.
    #[inline(always)]
    pub fn take_back(&'static self) -> Result<Ref<T>> {
        self.given.set(self.given.get().checked_sub(1).ok_or(Error::new(T::INVALID))?);
        Ok(Ref(self))
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: only occupied slots are handed out, and a program does not free an object during a call that uses it.
        unsafe { (*self.value.get()).assume_init_ref() }
    }
}

/// A counted reference to a descriptor.
pub struct Ref<T: Kind>(&'static Object<T>);

impl<T: Kind> Ref<T> {
    #[inline(always)]
    pub fn new(engine: Real, value: T) -> Self {
        Self::in_place(engine, || value)
    }

    /// Builds the value in its slot. A copy from the stack would wait for the engine's stores to shared memory.
    #[inline(always)]
    pub fn in_place(engine: Real, value: impl FnOnce() -> T) -> Self {
        T::table().insert(engine, value)
    }

    #[inline(always)]
    pub fn object(&self) -> &'static Object<T> {
        self.0
    }

    /// Turns the reference into a handle that the program must free. Predefined ones need no freeing.
    #[inline(always)]
    pub fn give(self) -> Handle {
        let handle = self.handle();
        if T::PREDEFINED.len() == 1 || self.position().is_none() {
            self.given.set(self.given.get() + 1);
            std::mem::forget(self);
        }
        handle
    }
}

impl<T: Kind> Clone for Ref<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.0.share()
    }
}

impl<T: Kind> Deref for Ref<T> {
    type Target = Object<T>;

    #[inline(always)]
    fn deref(&self) -> &Object<T> {
        self.0
    }
}

impl<T: Kind> Drop for Ref<T> {
    #[inline(always)]
    fn drop(&mut self) {
        let object = self.0;
        object.references.set(object.references.get() - 1);
        match object.references.get() {
            0 if T::IS_SHORT_LIVED => object.vacate(),
            0 => object.vacate_out_of_line(),
            _ => {}
        }
    }
}

impl<T: Kind> Object<T> {
    #[inline(always)]
    fn vacate(&'static self) {
        self.dispose(self.engine.get());
        // SAFETY: the slot was occupied, and the last reference to it has gone.
        unsafe { T::drop_in_place(self.value.get().cast()) };
        self.next_vacant.set(T::table().vacant.replace(Some(self)));
    }

    #[cold]
    #[inline(never)]
    fn vacate_out_of_line(&'static self) {
        self.vacate();
    }
}

impl<T: Kind> FromWord for &'static Object<T> {
    #[inline(always)]
    fn from_word(word: Word) -> Result<Self> {
        T::find(Handle::from_word(word))
    }
}

/// A handle that may be the null one.
impl<T: Kind> FromWord for Option<&'static Object<T>> {
    #[inline(always)]
    fn from_word(word: Word) -> Result<Self> {
        let handle = Handle::from_word(word);
        if handle == T::null() { Ok(None) } else { T::find(handle).map(Some) }
    }
}

impl<T: Kind> Value for Object<T> {
    #[inline(always)]
    fn value(&self) -> Word {
        self.engine.get().value()
    }
}

impl<T: Kind> Value for Ref<T> {
    #[inline(always)]
    fn value(&self) -> Word {
        self.0.value()
    }
}

impl<T: Kind> Value for Option<&Object<T>> {
    #[inline(always)]
    fn value(&self) -> Word {
        self.map_or_else(T::engine_null, |object| object.engine.get()).value()
    }
}

impl<T: Kind> Value for Option<Ref<T>> {
    #[inline(always)]
    fn value(&self) -> Word {
        self.as_deref().value()
    }
}
