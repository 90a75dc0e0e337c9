//! Writes the description of a collective's arguments, from which a checkpoint can stand in for a straggler.

use crate::api::{Behaviour, Function};

/// Saves the arguments as `w0` and so on, since the wrapper goes on to translate them.
pub fn keep_words(function: &Function) -> String {
    match function.behaviour {
        Behaviour::Collective | Behaviour::Nonblocking | Behaviour::Persistent(_) => {
            (0..function.parameters.len()).map(|i| format!("let w{i} = a{i}; ")).collect()
        }
        _ => String::new(),
    }
}

/// An expression of the type `Call`.
pub fn call(function: &Function) -> String {
    let words: Vec<_> = function.kinds().iter().map(|parameter| parameter.word).collect();
    let position = |wanted: &[&str]| words.iter().position(|word| wanted.contains(word));
    let side = |buffers: &[&str]| {
        position(buffers).map_or("Side::alike(0, 0, Handle::default())".into(), |i| side(function, &words, i))
    };
    let word = |name| position(&[name]).map_or("0".into(), |i| format!("w{i}"));
    let (from, into) = (side(&["from", "buffer"]), side(&["into", "buffer"]));
    let (kind, root, op) = (kind(function), word("root"), word("op"));
    format!("Call::new(stand_in::Kind::{kind}, {from}, {into}, {root} as i32, Handle::from_word({op}))")
}

/// Statements that make `call`, for one that outlives its wrapper. The arguments then name copies of its arrays, which last as
/// long as `arrays`.
pub fn lasting_call(function: &Function, comm: usize) -> String {
    let words: Vec<_> = function.kinds().iter().map(|parameter| parameter.word).collect();
    let mut renamed = String::new();
    for (side, buffer) in ["from", "into"].into_iter().enumerate() {
        let later = (0..words.len()).skip_while(|&i| words[i] != buffer);
        let counts = later.clone().find(|&i| ["count", "counts"].contains(&words[i])).filter(|&i| words[i] == "counts");
        let offsets = counts.map(|i| i + 1).filter(|&i| ["offsets", "aints"].contains(&words[i]));
        for (array, i) in counts.into_iter().chain(offsets).enumerate() {
            renamed += &format!("let _ = a{i}; let a{i} = arrays.addresses[{}]; ", 2 * side + array);
        }
    }
    match renamed.is_empty() {
        true => format!("let (call, arrays) = ({}, ()); ", call(function)),
        false => format!("let mut call = {}; let arrays = call.copy_arrays(&a{comm}); {renamed}", call(function)),
    }
}

/// The first count after a buffer is its own, and so is the first type.
fn side(function: &Function, words: &[&str], buffer: usize) -> String {
    let next = |wanted: &[&str]| (buffer..words.len()).find(|&i| wanted.contains(&words[i])).unwrap_or_default();
    let (count, datatype) = (next(&["count", "counts"]), next(&["type", "types"]));
    let array = |i: usize, is_wide: bool| format!("Integers {{ address: w{i}, is_wide: {is_wide} }}");
    let (count, counts, offsets) = match words[count..] {
        ["count", ..] if function.large => (format!("w{count} as i64"), NONE.into(), NONE.into()),
        ["count", ..] => (format!("i64::from(w{count} as i32)"), NONE.into(), NONE.into()),
        [_, "offsets", ..] => ("0".into(), array(count, function.large), array(count + 1, function.large)),
        [_, "aints", ..] => ("0".into(), array(count, function.large), array(count + 1, true)),
        _ => ("0".into(), array(count, function.large), NONE.into()),
    };
    let types = match words[datatype] {
        "types" => format!("Types::Each(a{datatype}.handles())"),
        _ => format!("Types::One(Handle::from_word(w{datatype}))"),
    };
    format!("Side {{ buffer: w{buffer}, count: {count}, counts: {counts}, offsets: {offsets}, types: {types} }}")
}

const NONE: &str = "Integers::NONE";

/// `MPI_Ireduce_scatter_c` is a `ReduceScatter`.
fn kind(function: &Function) -> String {
    let name = function.name().trim_end_matches("_c").trim_end_matches("_init");
    let name = if function.behaviour == Behaviour::Nonblocking { &name[1..] } else { name };
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}
