//! The tables in `api/abi/`: each ABI's constants and predefined handles.

use crate::Result;
use std::fmt::Write;
use std::fs;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Abi {
    Mpich,
    OpenMpi,
    Standard,
}

impl Abi {
    pub const ALL: [Self; 3] = [Self::Mpich, Self::OpenMpi, Self::Standard];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mpich => "mpich",
            Self::OpenMpi => "openmpi",
            Self::Standard => "standard",
        }
    }
}

pub const HANDLE_TYPES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

/// One line of a table.
#[derive(Debug)]
pub struct Constant {
    /// `int`, or one of the [`HANDLE_TYPES`].
    pub kind: String,
    /// As `mpi.h` has it.
    pub name: String,
    /// A number, or the symbol whose address it is.
    pub value: String,
}

pub fn read(api: &Path, abi: Abi) -> Result<Vec<Constant>> {
    let path = api.join(format!("abi/{}.txt", abi.name()));
    parse(&fs::read_to_string(&path)?).map_err(|error| format!("{}: {error}", path.display()).into())
}

fn parse(table: &str) -> Result<Vec<Constant>> {
    let constant = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [kind, name, value] if kind == "int" || HANDLE_TYPES.contains(&kind) => {
            Ok(Constant { kind: kind.into(), name: name.into(), value: value.into() })
        }
        _ => Err(format!("cannot read `{line}`").into()),
    };
    crate::lines(table).map(constant).collect()
}

/// Rust source for the integers, and a module for each type of handle.
pub fn describe(constants: &[Constant]) -> Result<String> {
    let mut source = String::new();
    for Constant { name, value, .. } in constants.iter().filter(|constant| constant.kind == "int") {
        writeln!(source, "pub const {}: i32 = {value};", name.trim_start_matches("MPI_"))?;
    }
    HANDLE_TYPES.iter().try_fold(source, |source, kind| Ok(source + &predefined(constants, kind)?))
}

/// Lists the type's distinct handles, the null handle first, and names their positions.
fn predefined(constants: &[Constant], kind: &str) -> Result<String> {
    let null = format!("MPI_{}_NULL", kind.to_uppercase());
    let mut handles = Vec::from_iter(constants.iter().filter(|constant| constant.kind == kind));
    handles.sort_by_key(|handle| (handle.name != null, &handle.name));
    if handles.first().is_none_or(|first| first.name != null) {
        return Err(format!("{null} is missing").into());
    }
    let (mut distinct, mut positions) = (Vec::new(), String::new());
    for Constant { name, value, .. } in handles {
        let literal = if value.starts_with("0x") { value.clone() } else { format!("c{value:?}") };
        let position = distinct.iter().position(|known| *known == literal).unwrap_or_else(|| {
            distinct.push(literal);
            distinct.len() - 1
        });
        if let Some(name) = name.strip_prefix("MPI_").filter(|name| !name.starts_with(|c: char| c.is_ascii_digit())) {
            writeln!(positions, "pub const {name}: usize = {position};")?;
        }
    }
    let (module, all) = (kind.to_lowercase(), distinct.join(", "));
    Ok(format!("pub mod {module} {{\npub const ALL: &[crate::abi::Predefined] = &[{all}];\n{positions}}}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_null_handle_comes_first_and_two_names_share_a_position() {
        let table =
            parse("# note\nOp MPI_MAX 0x2\nOp MPI_OP_NULL 0x1\n\nOp MPI_MOST 0x2\nOp MPIX_EQUAL equal\n").unwrap();
        let module = predefined(&table, "Op").unwrap();
        assert!(module.contains(r#"= &[0x1, c"equal", 0x2];"#), "{module}");
        assert!(module.contains("MAX: usize = 2;") && module.contains("MOST: usize = 2;"), "{module}");
        assert_eq!(predefined(&table, "Win").unwrap_err().to_string(), "MPI_WIN_NULL is missing");
    }

    #[test]
    fn a_line_that_cannot_be_read_is_named() {
        for line in ["int MPI_ROOT", "Widget MPI_WIDGET 0x1", "int MPI_ROOT -3 -4"] {
            assert!(parse(line).unwrap_err().to_string().contains(line));
        }
    }
}
