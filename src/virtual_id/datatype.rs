//! Datatypes. A derived one keeps the call that made it, and the types that it was made from.

use super::attribute::{Decorated, Decorations, engine_name};
use super::table::kind;
use super::{Kind, Object, Ref};
use crate::abi::{self, Handle, Real, Word};
use crate::argument::Pointer;
use crate::error::{Error, Result};
use crate::job::JOB;
use crate::libmpi::{Value, real};
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString};

type Make = Box<dyn Fn(&mut Real) -> Result<()>>;

#[derive(Default)]
pub struct Datatype {
    make: Option<Make>,
    pub parts: Vec<Ref<Datatype>>,
    /// Greater than that of any of its parts.
    serial: u64,
    committed: Cell<bool>,
    /// The size plus one, once it has been asked for.
    known_size: Cell<u64>,
    decorations: Decorations,
}

impl Kind for Datatype {
    kind!(Datatype, 3, ERR_TYPE, datatype);

    fn predefine(_position: usize) -> Option<Self> {
        Some(Self::default())
    }

    fn dispose(&self, mut engine: Real) {
        let _nothing_to_do = real::Type_free(&mut engine);
    }
}

impl Decorated for Datatype {
    const NULL_NAME: &CStr = c"MPI_DATATYPE_NULL";

    fn decorations(&self) -> &Decorations {
        &self.decorations
    }

    fn default_name(datatype: &Object<Self>) -> Result<CString> {
        engine_name(|name, length| real::Type_get_name(datatype, name, length))
    }
}

impl Datatype {
    #[inline(always)]
    pub fn byte() -> &'static Object<Self> {
        Self::predefined(abi::datatype::BYTE)
    }

    pub fn packed() -> &'static Object<Self> {
        Self::predefined(abi::datatype::PACKED)
    }

    pub fn int64() -> &'static Object<Self> {
        Self::predefined(abi::datatype::INT64_T)
    }

    pub fn derive(parts: Vec<Ref<Self>>, make: impl Fn(&mut Real) -> Result<()> + 'static) -> Result<Ref<Self>> {
        let mut engine = Self::engine_null();
        make(&mut engine)?;
        Ok(Ref::new(engine, Self { make: Some(Box::new(make)), parts, serial: JOB.next_serial(), ..Self::default() }))
    }

    /// The object behind one of the engine's handles.
    pub fn from_engine(engine: Real) -> Option<&'static Object<Self>> {
        Self::table().objects().find(|datatype| datatype.engine.get() == engine)
    }

    /// A count and a type that describe this many packed bytes, even more than an `int` holds.
    pub fn packed_bytes(bytes: usize) -> Result<(i64, Ref<Self>)> {
        const BLOCK: usize = 1 << 30;
        if bytes <= BLOCK {
            return Ok((bytes as i64, Self::packed().share()));
        }
        let block = Self::derive(Vec::new(), |new| real::Type_contiguous(BLOCK, Self::packed(), new))?;
        let (lengths, offsets) = ([(bytes / BLOCK) as i32, (bytes % BLOCK) as i32], [0, bytes - bytes % BLOCK]);
        let whole = Self::derive(vec![block.clone()], move |new| {
            let types = [block.engine.get(), Self::packed().engine.get()];
            real::Type_create_struct(2, &lengths[..], &offsets[..], &types[..], new)
        })?;
        whole.commit()?;
        Ok((1, whole))
    }

    /// Makes every live derived type again in a new engine, parts first.
    pub fn rebuild_all() -> Result<()> {
        let mut datatypes: Vec<_> = Self::table().objects().collect();
        datatypes.sort_by_key(|datatype| datatype.serial);
        for datatype in datatypes {
            let Some(make) = &datatype.make else { continue };
            let mut engine = Self::engine_null();
            make(&mut engine)?;
            datatype.engine.set(engine);
            if datatype.committed.get() {
                datatype.commit()?;
            }
        }
        Ok(())
    }
}

impl Object<Datatype> {
    pub fn commit(&self) -> Result<()> {
        real::Type_commit(&mut self.engine.get())?;
        self.committed.set(true);
        Ok(())
    }

    pub fn is_committed(&self) -> bool {
        self.committed.get()
    }

    /// The lower bound and the extent.
    pub fn extent(&self) -> Result<(i64, i64)> {
        let (mut bound, mut extent) = (0i64, 0i64);
        real::Type_get_extent_x(self, &mut bound, &mut extent).map(|()| (bound, extent))
    }

    /// The same for the bytes that it covers, whatever bounds the program has set.
    pub fn true_extent(&self) -> Result<(i64, i64)> {
        let (mut bound, mut extent) = (0i64, 0i64);
        real::Type_get_true_extent_x(self, &mut bound, &mut extent).map(|()| (bound, extent))
    }

    #[inline(always)]
    pub fn size(&self) -> Result<i64> {
        self.known_size.get().checked_sub(1).map_or_else(|| self.ask_size(), |size| Ok(size as i64))
    }

    #[cold]
    fn ask_size(&self) -> Result<i64> {
        let mut size = 0i64;
        real::Type_size_x(self, &mut size)?;
        self.known_size.set((size as u64).wrapping_add(1));
        Ok(size)
    }

    /// Whether that many of it take no more than `bytes`.
    #[inline(always)]
    pub fn is_within(&self, count: i64, bytes: u64) -> bool {
        self.size().is_ok_and(|size| (size as u64).saturating_mul(count as u64) <= bytes)
    }
}

/// A datatype argument, or an array of them, as the parts of a new type.
pub trait Parts {
    fn parts(&self) -> Result<Vec<Ref<Datatype>>>;
}

impl Parts for Option<Ref<Datatype>> {
    fn parts(&self) -> Result<Vec<Ref<Datatype>>> {
        Ok(vec![self.clone().ok_or(Error::new(abi::ERR_TYPE))?])
    }
}

/// An array of the program's datatypes, which the engine reads as an array of its own.
pub struct TypeArray {
    types: Vec<Option<Ref<Datatype>>>,
    engine: RefCell<Vec<Real>>,
}

impl TypeArray {
    pub fn new(handles: Pointer<Handle>, length: usize) -> Result<Self> {
        let types = handles.slice(length)?.iter().map(|&handle| Datatype::find(handle).ok().map(Object::share));
        Ok(Self { types: types.collect(), engine: RefCell::new(vec![Real::default(); length]) })
    }
}

impl Value for TypeArray {
    /// Translated at each use, since a resume may lie between two.
    fn value(&self) -> Word {
        let mut engine = self.engine.borrow_mut();
        for (engine, datatype) in engine.iter_mut().zip(&self.types) {
            *engine = datatype.as_ref().map_or_else(Datatype::engine_null, |datatype| datatype.engine.get());
        }
        engine.value()
    }
}

impl Parts for TypeArray {
    fn parts(&self) -> Result<Vec<Ref<Datatype>>> {
        self.types.iter().map(|datatype| datatype.clone().ok_or(Error::new(abi::ERR_TYPE))).collect()
    }
}
