//! Finds an MPI's compiler wrapper, and reads its constants and predefined handles from `mpi.h`.

use crate::Result;
use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, ffi::OsString, fs};
use xxhash_rust::xxh3::xxh3_128;

#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    Mpich,
    OpenMpi,
}

impl Abi {
    pub const ALL: [Self; 2] = [Self::Mpich, Self::OpenMpi];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mpich => "mpich",
            Self::OpenMpi => "openmpi",
        }
    }
}

const HANDLE_TYPES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

/// Handles that only some versions of `mpi.h` name: type, name, MPICH's value, Open MPI's symbol.
const UNNAMED_HANDLES: [(&str, &str, &str, &str); 7] = [
    ("Datatype", "LB", "0x4c000010", "ompi_mpi_lb"),
    ("Datatype", "UB", "0x4c000011", "ompi_mpi_ub"),
    ("Errhandler", "ERRORS_ABORT", "0x54000003", "ompi_mpi_errors_abort"),
    ("Errhandler", "ERRORS_THROW_EXCEPTIONS", "0x54000002", "ompi_mpi_errors_throw_exceptions"),
    ("File", "FILE_NULL", "0", "ompi_mpi_file_null"),
    ("Session", "SESSION_NULL", "0x38000000", "ompi_mpi_instance_null"),
    ("Message", "MESSAGE_NULL", "0x2c000000", "ompi_message_null"),
];

pub struct Compiler {
    abi: Abi,
    program: OsString,
    macros: String,
}

impl Compiler {
    pub fn find(abi: Abi) -> Option<Self> {
        let marker = if abi == Abi::Mpich { "#define MPICH_VERSION " } else { "#define OPEN_MPI " };
        let usual = [format!("mpicc.{}", abi.name()).into(), "mpicc".into()];
        env::var_os("MPICC").into_iter().chain(usual).find_map(|program| {
            let arguments = ["-dM", "-E", "-include", "mpi.h", "-x", "c", "-"];
            let output = Command::new(&program).args(arguments).stdin(Stdio::null()).output().ok()?;
            let macros = String::from_utf8(output.stdout).ok()?;
            macros.contains(marker).then_some(Self { abi, program, macros })
        })
    }

    /// Changes when `mpi.h` does.
    pub fn header_digest(&self) -> u128 {
        xxh3_128(self.macros.as_bytes())
    }

    /// Rust source for the constants in `api/constants.list` and for the predefined handles of each type.
    pub fn describe(&self, scratch: &Path) -> Result<String> {
        let mut source = self.constants(scratch)?;
        for handle_type in HANDLE_TYPES {
            source += &self.predefined(handle_type)?;
        }
        Ok(source)
    }

    fn constants(&self, scratch: &Path) -> Result<String> {
        let mut probe = String::from("#include <mpi.h>\n#include <stdio.h>\nint main(void) {\n");
        let list = fs::read_to_string("api/constants.list")?;
        for name in list.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace) {
            writeln!(probe, r#"printf("pub const {name}: i32 = %d;\n", (int)(long)(MPI_{name}));"#)?;
        }
        let (source, program) = (scratch.join("constants.c"), scratch.join("constants"));
        fs::write(&source, probe + "}\n")?;
        let mut compile = Command::new(&self.program);
        if !compile.args(["-w", "-Wl,--as-needed", "-o"]).arg(&program).arg(&source).status()?.success() {
            return Err(format!("{} cannot compile an MPI program", self.program.display()).into());
        }
        let output = Command::new(program).stderr(Stdio::inherit()).output()?;
        if !output.status.success() {
            return Err(format!("a program built by {} does not run", self.program.display()).into());
        }
        Ok(String::from_utf8(output.stdout)?)
    }

    /// A module that lists the type's predefined handles, the null handle first, and names their positions.
    fn predefined(&self, handle_type: &str) -> Result<String> {
        let mut handles: Vec<(&str, &str)> = self.macros.lines().filter_map(|line| handle(line, handle_type)).collect();
        for (_, name, value, symbol) in UNNAMED_HANDLES.into_iter().filter(|extra| extra.0 == handle_type) {
            handles.retain(|known| known.0 != name);
            handles.push((name, if self.abi == Abi::Mpich { value } else { symbol }));
        }
        let null = format!("{}_NULL", handle_type.to_uppercase());
        handles.sort_by_key(|&(name, _)| (name != null, name));
        let (mut distinct, mut positions) = (Vec::new(), String::new());
        for (name, value) in handles {
            let literal = if self.abi == Abi::Mpich { value.to_owned() } else { format!("c{value:?}") };
            let position = distinct.iter().position(|known| *known == literal).unwrap_or_else(|| {
                distinct.push(literal);
                distinct.len() - 1
            });
            if !name.starts_with(|first: char| first.is_ascii_digit()) {
                writeln!(positions, "pub const {name}: usize = {position};")?;
            }
        }
        let (module, all) = (handle_type.to_lowercase(), distinct.join(", "));
        Ok(format!("pub mod {module} {{\npub const ALL: &[crate::abi::Predefined] = &[{all}];\n{positions}}}\n"))
    }
}

/// The name, and the value or symbol, of a macro that defines a handle of this type.
fn handle<'a>(line: &'a str, handle_type: &str) -> Option<(&'a str, &'a str)> {
    let (name, body) = line.strip_prefix("#define MPI")?.split_once(' ')?;
    let mut words = body.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.find(|word| word.strip_prefix("MPI_") == Some(handle_type))?;
    let value = words.find(|word| word.starts_with("0x") || word.starts_with("ompi_"))?;
    (!name.contains('(')).then(|| (name.trim_start_matches('_'), value))
}
