//! The builds that run inside this one.

use crate::{Result, abi::Abi, inputs};
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Builds the preloaded library for one ABI, unless it was built from the same inputs, and returns its path.
///
/// The ABIs share a target directory, and so their dependencies. Cargo keeps only one `cdylib` of a package there,
/// whatever its features, so each is kept here beside a stamp of its inputs.
pub fn build_library(abi: Abi, sources: &[PathBuf], out: &Path) -> Result<PathBuf> {
    let profile = if env::var("PROFILE")? == "release" { "runtime" } else { "runtime-dev" };
    let target = target_directory(profile, out)?;
    fs::create_dir_all(&target)?;
    let turn = File::create(target.join("turn"))?;
    // Cargo too builds without a lock where the file system has none.
    let _ = turn.lock();

    let name = format!("{}.so", abi.name());
    let (kept, stamp) = (target.join(&name), target.join(format!("{name}.stamp")));
    let digest = format!("{:x}", inputs::digest(sources)?);
    if !kept.exists() || !fs::read_to_string(&stamp).is_ok_and(|stamped| stamped == digest) {
        fs::write(&stamp, "")?;
        let mut cargo = cargo_build(profile, &target)?;
        cargo.args(["--lib", "--no-default-features", "--features", abi.name()]);
        run(cargo, &name)?;
        fs::copy(target.join(profile).join("libstillpoint_runtime.so"), &kept)?;
        fs::write(&stamp, digest)?;
    }
    let library = out.join(name);
    fs::copy(kept, &library)?;
    Ok(library)
}

/// Builds the engine's host program, and returns its path.
pub fn build_host(out: &Path) -> Result<PathBuf> {
    let (package, target) = ("stillpoint-engine-host", target_directory("host", out)?);
    let mut cargo = cargo_build("host", &target)?;
    cargo.args(["--package", package]);
    run(cargo, package)?;
    Ok(target.join("host").join(package))
}

/// The outer build holds the lock of its own directory. One beside it serves every feature set and profile.
fn target_directory(profile: &str, out: &Path) -> Result<PathBuf> {
    let outer = out.ancestors().nth(4).ok_or("OUT_DIR is not inside a target directory")?;
    Ok(outer.join(format!("nested-{profile}")))
}

fn cargo_build(profile: &str, target: &Path) -> Result<Command> {
    let mut cargo = Command::new(env::var_os("CARGO").ok_or("CARGO is not set")?);
    cargo.args(["build", "--locked", "--profile", profile, "--target-dir"]).arg(target);
    // Under `cargo clippy` the inner build must still compile, not lint.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_TARGET");
    for (feature, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CARGO_FEATURE_")) {
        cargo.env_remove(feature);
    }
    Ok(cargo)
}

fn run(mut cargo: Command, product: &str) -> Result<()> {
    if cargo.status()?.success() { Ok(()) } else { Err(format!("the inner build of {product} failed").into()) }
}
