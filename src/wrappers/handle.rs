//! Freeing the objects that need nothing else done.

use crate::abi::Handle;
use crate::argument::Pointer;
use crate::error::Result;
use crate::virtual_id::Kind;

pub fn free<T: Kind>(place: Pointer<Handle>) -> Result<()> {
    T::find(place.read()?)?.take_back()?;
    place.write(T::null())
}

/// For the kinds that any thread may free at any time.
pub fn free_exclusively<T: Kind>(place: Pointer<Handle>) -> Result<()> {
    crate::gate::exclusively(|| free::<T>(place))
}

/// For the kinds whose predefined objects other calls hand out, so that programs free them.
pub fn free_even_predefined<T: Kind>(place: Pointer<Handle>) -> Result<()> {
    if T::find(place.read()?)?.position().is_some() { place.write(T::null()) } else { free::<T>(place) }
}
