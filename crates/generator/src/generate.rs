//! Writes the exported symbols, and the calls into the engine, as Rust source.

use crate::Result;
use crate::api::{Behaviour, Function};
use std::fmt::Write;

/// The kinds of parameter on whose error handler a failure is raised.
const ERROR_OWNERS: [(&str, &str); 4] = [("comm", "Comm"), ("win", "Win"), ("file", "File"), ("session", "Session")];

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

pub fn engine_calls(functions: &[&Function]) -> Result<String> {
    let (mut source, mut symbols) = (String::new(), Vec::new());
    for function in functions.iter().filter(|function| function.symbol.starts_with("MPI_")) {
        let (name, count, position) = (function.name(), function.parameters.len(), symbols.len());
        let parameters = list(count, |i| format!("a{i}: impl Argument"));
        let (words, types) = (list(count, |i| format!("a{i}.word()")), list(count, |_| "Word".into()));
        writeln!(source, "#[inline(always)] pub fn {name}({parameters}) -> Result<()> {{")?;
        writeln!(source, "    call_engine!({position}, ({types}), ({words})) }}")?;
        symbols.push(format!("c\"P{}\"", function.symbol));
    }
    writeln!(source, "pub(super) const SYMBOLS: [&CStr; {}] = [{}];", symbols.len(), symbols.join(", "))?;
    Ok(source)
}

pub fn exports(functions: &[&Function]) -> Result<String> {
    let mut source = String::new();
    for function in functions {
        let symbol = &function.symbol;
        let target = match &function.behaviour {
            Behaviour::Raw(path) => path,
            Behaviour::Alias(other) => other,
            _ => symbol,
        };
        if target == symbol {
            let parameters = list(function.parameters.len(), |i| format!("a{i}: Word"));
            let (owner, body) = (error_owner(function), body(function));
            let general = format!("enter(&{symbol:?}, {owner}, move || {{ {body} }})");
            let arguments = list(function.parameters.len(), |i| format!("a{i}"));
            let apart =
                format!("#[cold] #[inline(never)] extern \"C-unwind\" fn general({parameters}) -> i32 {{ {general} }}");
            let attempt = match function.behaviour {
                Behaviour::Query(_) => Some(format!("query(|| {body})")),
                _ if function.is_hot => Some(format!("enter_quickly(&{symbol:?}, {owner}, move || {{ {body} }})")),
                _ => None,
            };
            let code =
                attempt.map_or(general, |attempt| format!("{apart} {attempt}.unwrap_or_else(|| general({arguments}))"));
            writeln!(
                source,
                "#[unsafe(no_mangle)] pub extern \"C-unwind\" fn {symbol}({parameters}) -> i32 {{ {code} }}"
            )?;
        } else {
            writeln!(source, "jump!({symbol} => {target});")?;
        }
        if symbol.starts_with("MPI_") || symbol.starts_with("MPIX_") {
            writeln!(source, "jump!(P{symbol} => {target});")?;
        }
    }
    Ok(source)
}

fn error_owner(function: &Function) -> String {
    if function.parameters.iter().any(|kind| kind == "io_name") {
        return "Owner::null_file".into();
    }
    let owner = function.parameters.iter().enumerate().find_map(|(i, kind)| {
        let (_, name) = ERROR_OWNERS.iter().find(|owner| owner.0 == kind.trim_start_matches('*'))?;
        let locate = if kind.starts_with('*') { "behind" } else { "of" };
        Some(format!("move || Owner::{locate}::<crate::virtual_id::{name}>(a{i})"))
    });
    owner.unwrap_or_else(|| "Owner::default".into())
}

fn body(function: &Function) -> String {
    let count = function.parameters.len();
    let position = |kind: &str| function.parameters.iter().position(|parameter| parameter == kind);
    let comm = position("comm").unwrap_or_default();
    let call = |name: &str, arguments: usize, last: &str| {
        format!("real::{name}({})", list(arguments + 1, |i| if i < arguments { format!("&a{i}") } else { last.into() }))
    };
    let user_op = position("op").map_or("false".into(), |i| format!("a{i}.is_user_defined()"));
    let (name, last) = (function.name(), count.saturating_sub(1));
    let action = match &function.behaviour {
        Behaviour::Own(path) | Behaviour::Query(path) => {
            return format!("{path}({})", list(count, |i| own_argument(function, i)));
        }
        Behaviour::Unsupported => return format!("unsupported({:?})", function.symbol),
        Behaviour::Forward => format!("real::{name}({})", list(count, |i| format!("&a{i}"))),
        Behaviour::Collective => format!("collective::blocking(a{comm}, || {})", call(name, comm, &format!("a{comm}"))),
        Behaviour::Nonblocking => {
            let arrays = function.parameters.iter().any(|kind| kind.starts_with("types["));
            let start = call(name, comm, "comm, request");
            format!(
                "collective::nonblocking(a{comm}, argument(a{last})?, {user_op}, {arrays}, move |comm, request| {start})"
            )
        }
        Behaviour::Persistent(start) => {
            let start = call(start, comm, "comm, request");
            format!("collective::persistent(a{comm}, argument(a{last})?, {user_op}, move |comm, request| {start})")
        }
        Behaviour::Constructor => {
            let is_type = |i: &usize| function.parameters[*i].starts_with("type");
            let parts = (0..count).find(is_type).map_or("Vec::new()".into(), |i| format!("a{i}.parts()?"));
            format!("datatype::construct(argument(a{last})?, {parts}, move |new| {})", call(name, last, "new"))
        }
        Behaviour::Raw(_) | Behaviour::Alias(_) => unreachable!("these are jumps"),
    };
    // The communicator comes first, because the length of an array can depend on it.
    let order = position("comm").into_iter().chain((0..count).filter(|&i| Some(i) != position("comm")));
    order.filter_map(|i| Some(format!("let a{i} = {}; ", translation(function, i, comm)?))).collect::<String>()
        + &action
}

/// How a generated wrapper turns parameter `i` into what the engine takes, if it differs.
fn translation(function: &Function, i: usize, comm: usize) -> Option<String> {
    let outlives_call = !matches!(function.behaviour, Behaviour::Forward | Behaviour::Collective);
    let (kind, length) = function.parameters[i].split_once('[').unwrap_or((&function.parameters[i], ""));
    let length = match length.trim_end_matches(']') {
        index if index.parse::<usize>().is_ok() => format!("length({})?", widened(function, index.parse().ok()?)),
        rule => format!("collective::{rule}(a{comm}, a0)?"),
    };
    let width = if function.large { "i64" } else { "i32" };
    Some(match kind {
        "comm" => format!("argument::<&Object<Comm>>(a{i})?"),
        "op" if outlives_call => format!("argument::<&Object<Op>>(a{i})?.share()"),
        "op" => format!("argument::<&Object<Op>>(a{i})?"),
        "type" if outlives_call => format!("datatype::if_valid(a{i}).map(Object::share)"),
        "type" => format!("datatype::if_valid(a{i})"),
        "types" => format!("TypeArray::new(argument(a{i})?, {length})?"),
        "counts" | "ints" | "aints" if function.parameters[i] != kind => {
            let element = [("counts", width), ("ints", "i32"), ("aints", "i64")].iter().find(|e| e.0 == kind)?.1;
            format!("argument::<Pointer<{element}>>(a{i})?.slice({length})?.to_vec()")
        }
        _ => return None,
    })
}

fn widened(function: &Function, i: usize) -> String {
    let is_wide = function.large && function.parameters[i] == "count";
    if is_wide { format!("a{i}") } else { format!("widen(a{i})") }
}

fn own_argument(function: &Function, i: usize) -> String {
    match function.parameters[i].as_str() {
        "count" => format!("argument({})?", widened(function, i)),
        "&count" | "counts" => format!("Counts::new(a{i}, {})", function.large),
        _ => format!("argument(a{i})?"),
    }
}
