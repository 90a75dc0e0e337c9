//! Handles as Fortran holds them.
//!
//! A handle that we made is a negative 32-bit number in every language. So a conversion keeps no state, and its
//! result outlives a resume.

use super::Kind;
use crate::abi::{Handle, Word};

#[inline]
pub fn to_fortran<T: Kind>(handle: Handle) -> i32 {
    match u32::try_from(handle.word()) {
        Ok(ours) if !cfg!(feature = "openmpi") || ours >> 30 == 3 => ours as i32,
        _ => predefined::<T>().iter().position(|&known| known == handle).map_or(-1, |number| number as i32),
    }
}

#[inline]
pub fn from_fortran<T: Kind>(number: i32) -> Handle {
    let known = usize::try_from(number).ok().and_then(|number| predefined::<T>().get(number));
    known.copied().unwrap_or(Handle::from_word(number as u32 as Word))
}

/// Other handles than Open MPI's are the same numbers in both languages.
#[cfg(not(feature = "openmpi"))]
#[expect(clippy::extra_unused_type_parameters, reason = "Open MPI's depends on the kind")]
fn predefined<T>() -> &'static [Handle] {
    &[]
}

/// For each kind, the prefix of its symbols, and the rest of each in the order of the numbers that programs
/// have compiled in.
#[cfg(feature = "openmpi")]
const KINDS: [(&str, &str); 11] = [
    ("ompi_mpi_comm_", "world self null"),
    ("ompi_mpi_group_", "null empty"),
    ("ompi_mpi_info_", "null env"),
    ("ompi_message_", "null no_proc"),
    ("ompi_request_", "null"),
    ("ompi_mpi_win_", "null"),
    ("ompi_mpi_file_", "null"),
    ("ompi_mpi_instance_", "null"),
    ("ompi_mpi_op_", "null max min sum prod land band lor bor lxor bxor maxloc minloc replace no_op"),
    ("ompi_mpi_", "errhandler_null errors_are_fatal errors_return errors_abort errors_throw_exceptions"),
    (
        "ompi_mpi_",
        "datatype_null byte packed ub lb character logical integer integer1 integer2 integer4 integer8 integer16 real \
         real4 real8 real16 dblprec cplex complex8 complex16 complex32 dblcplex 2real 2dblprec 2integer 2cplex \
         2dblcplex real2 logical1 logical2 logical4 logical8 wchar char unsigned_char signed_char short \
         unsigned_short int unsigned long unsigned_long long_long_int unsigned_long_long float double long_double \
         float_int double_int longdbl_int long_int 2int short_int cxx_bool cxx_cplex cxx_dblcplex cxx_ldblcplex \
         int8_t uint8_t int16_t uint16_t int32_t uint32_t int64_t uint64_t aint offset c_bool c_float_complex \
         c_double_complex c_long_double_complex count complex4",
    ),
];

/// The kind's predefined handles, by number. One that this version lacks is zero.
#[cfg(feature = "openmpi")]
#[inline]
fn predefined<T: Kind>() -> &'static [Handle] {
    use crate::libmpi::program_symbol;
    use std::{ffi::CString, sync::OnceLock};
    static BY_TAG: [OnceLock<Vec<Handle>>; 16] = [const { OnceLock::new() }; 16];
    BY_TAG[T::TAG].get_or_init(|| {
        let symbols = |(prefix, names): (&str, &str)| -> Vec<CString> {
            names.split(' ').filter_map(|name| CString::new([prefix, name].concat()).ok()).collect()
        };
        let null = T::PREDEFINED[0].to_owned();
        let symbols = KINDS.into_iter().map(symbols).find(|symbols| symbols.contains(&null));
        let symbols = symbols.expect("every kind has a null handle");
        symbols.iter().map(|symbol| Handle(program_symbol(symbol).unwrap_or_default())).collect()
    })
}
