//! The builds that run inside this one.

use crate::{Result, abi::Abi};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Builds the preloaded library for one ABI, and returns its path.
pub fn build_library(abi: Abi, out: &Path) -> Result<PathBuf> {
    let profile = if env::var("PROFILE")? == "release" { "runtime" } else { "runtime-dev" };
    let built = cargo_build(profile, &["--lib", "--no-default-features", "--features", abi.name()], out)?;
    let library = out.join(format!("{}.so", abi.name()));
    fs::copy(built.join("libstillpoint_runtime.so"), &library)?;
    Ok(library)
}

/// Builds the engine's host program, and returns its path.
pub fn build_host(out: &Path) -> Result<PathBuf> {
    Ok(cargo_build("host", &["--package", "stillpoint-engine-host"], out)?.join("stillpoint-engine-host"))
}

fn cargo_build(profile: &str, arguments: &[&str], out: &Path) -> Result<PathBuf> {
    // The outer build holds the lock of its own directory. One beside it serves every feature set and profile.
    let outer = out.ancestors().nth(4).ok_or("OUT_DIR is not inside a target directory")?;
    let target = outer.join(format!("nested-{profile}"));
    let mut cargo = Command::new(env::var_os("CARGO").ok_or("CARGO is not set")?);
    cargo.args(["build", "--locked", "--profile", profile]).args(arguments).arg("--target-dir").arg(&target);
    // Under `cargo clippy` the inner build must still compile, not lint.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_TARGET");
    for (feature, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CARGO_FEATURE_")) {
        cargo.env_remove(feature);
    }
    if !cargo.status()?.success() {
        return Err(format!("the inner build failed: cargo build {}", arguments.join(" ")).into());
    }
    Ok(target.join(profile))
}
