//! Cargo installs only executables, so the executable carries the libraries.
//!
//! In the default build this script builds the package's own library once for each MPI that it finds. In those
//! inner builds it reads the ABI from `mpi.h` and generates the wrappers from the tables in `api/`.

mod abi;
mod api;
mod generate;
mod inputs;
mod nested;

use abi::{Abi, Compiler};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, process};
use xxhash_rust::xxh3::xxh3_128;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const NO_MPI: &str = "no MPI compiler wrapper was found. On Debian or Ubuntu, install libmpich-dev, \
    libopenmpi-dev or both; elsewhere, put mpicc on PATH or name it in MPICC";

fn main() {
    if let Err(error) = build() {
        eprintln!("error: {error}");
        process::exit(1);
    }
}

fn build() -> Result<()> {
    println!("cargo::rerun-if-env-changed=MPICC");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let functions = api::read(Path::new("api"))?;
    let is_feature = |abi: &Abi| env::var_os(format!("CARGO_FEATURE_{}", abi.name().to_uppercase())).is_some();
    match Abi::ALL.into_iter().find(is_feature) {
        Some(abi) => prepare_library(abi, &functions, &out),
        None => prepare_executable(&functions, &out),
    }
}

fn prepare_library(abi: Abi, functions: &[api::Function], out: &Path) -> Result<()> {
    inputs::watch(inputs::OF_GENERATED);
    println!("cargo::rerun-if-env-changed={}", nested::HEADER_DIGEST);
    let compiler = Compiler::find(abi).ok_or(NO_MPI)?;
    let functions: Vec<_> = functions.iter().filter(|function| function.only.is_none_or(|only| only == abi)).collect();
    fs::write(out.join("abi.rs"), compiler.describe(out)?)?;
    fs::write(out.join("real.rs"), generate::engine_calls(&functions)?)?;
    fs::write(out.join("exports.rs"), generate::exports(&functions)?)?;
    println!("cargo::rustc-env=STILLPOINT_ENGINE_HOST={}", nested::build_host(out)?.display());
    // `ld.so LIBRARY` resumes a rank. Binding at load keeps the loader out of the checkpoint thread's way.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--entry=stillpoint_entry,-z,now,-Bsymbolic-functions");
    Ok(())
}

fn prepare_executable(functions: &[api::Function], out: &Path) -> Result<()> {
    let sources = inputs::of_library()?;
    inputs::watch(&sources);
    println!("cargo::rerun-if-env-changed=STILLPOINT_BUILD_MPI");
    let wanted = env::var("STILLPOINT_BUILD_MPI").ok();
    let mut runtimes = String::new();
    for abi in Abi::ALL.into_iter().filter(|abi| wanted.as_ref().is_none_or(|name| name == abi.name())) {
        let Some(compiler) = Compiler::find(abi) else { continue };
        let library = nested::build_library(abi, compiler.header_digest(), &sources, out)?;
        let (name, hash) = (abi.name(), xxh3_128(&fs::read(&library)?));
        write!(runtimes, "Runtime {{ abi: {name:?}, library: include_bytes!({library:?}), hash: \"{hash:032x}\" }},")?;
    }
    if runtimes.is_empty() {
        return Err(NO_MPI.into());
    }
    let functions: Vec<_> = functions.iter().map(|function| (&function.symbol, function.is_supported())).collect();
    fs::write(out.join("payload.rs"), format!("Payload {{ runtimes: &[{runtimes}], functions: &{functions:?} }}"))?;
    Ok(())
}
