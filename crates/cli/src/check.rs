//! `stillpoint check`: what can be known about a program before a long run. It fails unless all is well.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::elf::{self, Program};
use crate::library::MpiLibrary;
use crate::{Payload, output};

#[derive(Serialize)]
struct Findings {
    program: String,
    abi: &'static str,
    mpi_library: Option<String>,
    mpi_version: Option<String>,
    /// Whether Stillpoint's tests have passed on that version.
    tested: bool,
    /// Different MPI functions that it and its libraries import.
    mpi_functions: usize,
    unsupported: Vec<Import>,
    missing_libraries: Vec<String>,
}

#[derive(Serialize)]
struct Import {
    function: String,
    imported_by: String,
}

pub fn check(payload: &Payload, name: &OsStr, json: bool) -> Result<()> {
    let path = if Path::new(name).is_file() { name.into() } else { elf::find_executable(name)? };
    let findings = examine(payload, path)?;
    if json { output::print_json(&findings) } else { output::print(&describe(&findings)) }?;
    let Findings { program, unsupported, missing_libraries, .. } = findings;
    ensure!(missing_libraries.is_empty(), "{program} needs libraries that the loader does not find");
    ensure!(
        unsupported.is_empty(),
        "{program} imports unsupported functions; it runs as long as it calls none of them"
    );
    Ok(())
}

fn examine(payload: &Payload, path: PathBuf) -> Result<Findings> {
    const ADVICE: &str = "check the program or the module that calls MPI (for Python, mpi4py's MPI.*.so)";
    let name = path.display().to_string();
    let program = Program::open(&path)?.with_context(|| format!("{name} is not an ELF file; {ADVICE}"))?;
    let abi = program.preloadable_mpi()?.with_context(|| {
        format!("{name} needs no shared MPI library: it loads one later, has one built in or uses none; {ADVICE}")
    })?;
    payload.runtime(abi)?;

    let libraries = program.libraries()?;
    let missing_libraries = libraries.iter().filter(|library| library.path.is_none()).map(|l| l.name.clone()).collect();
    let cores =
        libraries.iter().filter_map(|library| MpiLibrary::of(library).transpose()).collect::<Result<Vec<_>>>()?;
    ensure!(cores.iter().all(|core| core.abi == abi), "{name} is linked with MPI libraries of two ABIs");
    // An MPI's own bindings import all of it.
    let is_mpis = |library: &elf::Library| {
        let is_beside = |core: &MpiLibrary| library.path.as_deref().and_then(Path::parent) == core.path.parent();
        cores.iter().any(|core| {
            Some(&core.path) == library.path.as_ref() || (elf::may_be_mpi(&library.name) && is_beside(core))
        })
    };
    let others = Vec::from_iter(libraries.into_iter().filter(|library| !is_mpis(library)));

    let (mut functions, mut unsupported) = (std::collections::BTreeSet::new(), Vec::new());
    for file in [path].into_iter().chain(others.into_iter().filter_map(|library| library.path)) {
        let Some(object) = Program::open(&file)? else { continue };
        for symbol in object.imported_functions().with_context(|| format!("cannot read {}", file.display()))? {
            let Some((function, is_supported)) = classify(payload.functions, &symbol) else { continue };
            functions.insert(function.to_owned());
            if !is_supported {
                unsupported.push(Import { function: function.to_owned(), imported_by: file.display().to_string() });
            }
        }
    }
    unsupported.sort_by(|a, b| a.function.cmp(&b.function));
    let (core, mpi_version) = (cores.first(), cores.first().and_then(MpiLibrary::version));
    Ok(Findings {
        program: name,
        abi: abi.name(),
        mpi_library: core.map(|core| core.path.display().to_string()),
        tested: core.zip(mpi_version.as_ref()).is_some_and(|(core, version)| core.is_tested(version)),
        mpi_version,
        mpi_functions: functions.len(),
        unsupported,
        missing_libraries,
    })
}

/// The MPI function behind a C or Fortran symbol, and whether it is supported.
fn classify<'a>(functions: &'a [(&'a str, bool)], symbol: &'a str) -> Option<(&'a str, bool)> {
    let symbol = symbol.strip_prefix(['P', 'p']).unwrap_or(symbol);
    let lower = symbol.to_ascii_lowercase();
    if !lower.starts_with("mpi_") && !lower.starts_with("mpix_") {
        return None;
    }
    let base =
        ["_", "_large", "_f08ts", "_f08"].iter().fold(lower.as_str(), |name, suffix| name.trim_end_matches(suffix));
    let known = functions.iter().find(|(function, _)| function.eq_ignore_ascii_case(base)).copied();
    // A C function that we do not export would reach the idle library. Constants are all in capitals.
    let is_c_function = symbol.starts_with("MPI") && symbol.chars().any(|c| c.is_ascii_lowercase());
    known.or(is_c_function.then_some((symbol, false)))
}

fn describe(findings: &Findings) -> String {
    let mut rows = vec![
        ["Program".into(), findings.program.clone()],
        ["MPI ABI".into(), findings.abi.into()],
        ["MPI library".into(), findings.mpi_library.clone().unwrap_or("not found".into())],
        ["MPI version".into(), findings.mpi_version.clone().unwrap_or("unknown".into())],
        ["Tested".into(), if findings.tested { "yes" } else { "no; try a short job through a stop first" }.into()],
        ["MPI functions".into(), findings.mpi_functions.to_string()],
    ];
    rows.extend(findings.missing_libraries.iter().map(|name| ["Missing library".into(), name.clone()]));
    for Import { function, imported_by } in &findings.unsupported {
        rows.push(["Unsupported".into(), format!("{function}, in {imported_by}")]);
    }
    if findings.unsupported.is_empty() {
        rows.push(["Unsupported".into(), "none".into()]);
    }
    output::table(&rows)
}

#[cfg(test)]
mod tests {
    use super::classify;

    #[test]
    fn symbols_of_every_language_lead_to_their_function() {
        let functions = [("MPI_Send", true), ("MPI_Comm_spawn", false)];
        for symbol in ["MPI_Comm_spawn", "PMPI_Comm_spawn", "mpi_comm_spawn_", "mpi_comm_spawn_f08_", "MPI_COMM_SPAWN"]
        {
            assert_eq!(classify(&functions, symbol), Some(("MPI_Comm_spawn", false)), "{symbol}");
        }
        assert_eq!(classify(&functions, "mpi_send_f08ts_large_"), Some(("MPI_Send", true)));
        assert_eq!(classify(&functions, "MPIX_Novelty"), Some(("MPIX_Novelty", false)));
        for symbol in ["printf", "MPI_UNWEIGHTED", "mpi_helper_"] {
            assert_eq!(classify(&functions, symbol), None, "{symbol}");
        }
    }
}
