//! What differs between libraries of one ABI. It is settled at each boot, since a resume may have another library.

use super::real;
use crate::abi::{self, ABI, Status};
use crate::error::Result;
use crate::gate::Gated;
use std::cell::Cell;
use std::sync::OnceLock;
use stillpoint_launch::Abi;

#[derive(Clone, Copy, Default)]
struct Vendor {
    is_open_mpi: bool,
    is_mpich_on_ucx: bool,
}

static VENDOR: Gated<Cell<Vendor>> = Gated(Cell::new(Vendor { is_open_mpi: false, is_mpich_on_ucx: false }));

/// Any other library is treated as one of MPICH's family.
#[inline(always)]
pub fn is_open_mpi() -> bool {
    ABI == Abi::OpenMpi || (ABI == Abi::Standard && VENDOR.get().is_open_mpi)
}

pub fn is_mpich_on_ucx() -> bool {
    VENDOR.get().is_mpich_on_ucx
}

pub(super) fn identify() -> std::result::Result<(), String> {
    if Abi::of_exports(|name| super::symbol(name).is_some()) != Some(ABI) {
        return Err(format!(
            "it does not have this job's ABI, {}; see STILLPOINT_LIBMPI and LD_LIBRARY_PATH",
            ABI.name()
        ));
    }
    let mut version = [0u8; abi::MAX_LIBRARY_VERSION_STRING as usize];
    real::Get_library_version(&mut version, &mut 0i32).map_err(|_| "it does not tell its version")?;
    let version = String::from_utf8_lossy(&version);
    VENDOR.set(Vendor { is_open_mpi: version.starts_with("Open MPI"), is_mpich_on_ucx: version.contains("ch4:ucx") });
    Ok(())
}

/// Once the library is initialised: whether it has the standard's ABI in truth, and statuses like the job's first.
pub fn check_standard_abi(world: abi::Real, byte: abi::Real) -> std::result::Result<(), String> {
    static FIRST_SAMPLE: OnceLock<Status> = OnceLock::new();
    if ABI != Abi::Standard {
        return Ok(());
    }
    let last_code = || -> Result<i32> {
        let (mut value, mut is_found) = (crate::argument::Pointer::<i32>::null(), 0i32);
        real::Comm_get_attr(world, abi::LASTUSEDCODE, &mut value, &mut is_found)?;
        value.read()
    };
    // A draft numbered the attributes, the error handlers and more in another way, under the same version.
    if !last_code().is_ok_and(|code| code >= abi::ERR_LASTCODE) {
        return Err(
            "the MPI library has a draft of the standard's ABI; link the program with its own ABI instead".into()
        );
    }
    // We make empty statuses of zeros, and the program keeps statuses over a resume.
    let sample = || -> Result<Option<Status>> {
        let (mut status, mut count, mut is_cancelled) = (Status::empty(), -1i64, 1i32);
        real::Get_elements_x(&mut status, byte, &mut count)?;
        real::Test_cancelled(&mut status, &mut is_cancelled)?;
        real::Status_set_elements_x(&mut status, byte, 0x1_2345_6789i64)?;
        real::Status_set_cancelled(&mut status, 1)?;
        Ok((count == 0 && is_cancelled == 0).then_some(status))
    };
    match sample() {
        Ok(Some(sample)) if *FIRST_SAMPLE.get_or_init(|| sample) == sample => Ok(()),
        _ => Err("the MPI library lays out the private part of a status in another way than this job needs".into()),
    }
}
