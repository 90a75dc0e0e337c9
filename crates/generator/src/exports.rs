//! Writes the exported symbols as Rust source.

use crate::api::{Behaviour, Function};
use crate::parameter::{Kind, Parameter, Passing};
use crate::{Result, collective};
use std::fmt::Write;

/// The kinds of parameter on whose error handler a failure is raised.
const ERROR_OWNERS: [(&str, &str); 4] = [("comm", "Comm"), ("win", "Win"), ("file", "File"), ("session", "Session")];

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

pub fn write(functions: &[&Function]) -> Result<String> {
    let mut source = String::new();
    for function in functions {
        let symbol = &function.symbol;
        let target = match &function.behaviour {
            Behaviour::Raw(path) => path,
            Behaviour::Alias(other) => other,
            _ => symbol,
        };
        if target == symbol {
            writeln!(source, "{}", wrapper(function))?;
        } else {
            writeln!(source, "jump!({symbol} => {target});")?;
        }
        if symbol.starts_with("MPI_") || symbol.starts_with("MPIX_") {
            writeln!(source, "jump!(P{symbol} => {target});")?;
        }
    }
    Ok(source)
}

fn wrapper(function: &Function) -> String {
    let (symbol, count) = (&function.symbol, function.parameters.len());
    let (parameters, arguments) = (list(count, |i| format!("a{i}: Word")), list(count, |i| format!("a{i}")));
    let signature = |name: &str| format!("unsafe extern \"C-unwind\" fn {name}({parameters}) -> i32");
    let entering = |is_quick: bool| {
        let body = body(function, is_quick);
        let body = if function.is_locked { format!("exclusively(gate, || {{ {body} }})") } else { body };
        format!("(&{symbol:?}, {}, move |gate| {{ {body} }})", error_owner(function))
    };
    let general = format!("enter{}", entering(false));
    let attempt = match &function.behaviour {
        Behaviour::Query(path) => Some(format!("query(a0, |comm| {path}(comm, Pointer::new(a1)))")),
        _ => function.is_hot.then(|| format!("enter_quickly{}", entering(true))),
    };
    let code = match attempt {
        Some(attempt) => format!(
            "#[inline(never)] {} {{ {general} }} {attempt}.unwrap_or_else(|| {{ unusual(); general({arguments}) }})",
            signature("general")
        ),
        None => general,
    };
    format!("#[unsafe(no_mangle)] pub {} {{ {code} }}", signature(symbol))
}

fn error_owner(function: &Function) -> String {
    if function.parameters.iter().any(|kind| kind == "io_name") {
        return "Owner::null_file".into();
    }
    let owner = function.parameters.iter().enumerate().find_map(|(i, kind)| {
        let (_, name) = ERROR_OWNERS.iter().find(|owner| owner.0 == kind.trim_start_matches('*'))?;
        Some(if kind.starts_with('*') {
            format!("move |gate| Owner::behind::<{name}>(gate, Pointer::new(a{i}))")
        } else {
            format!("move |gate| Owner::of::<{name}>(gate, a{i})")
        })
    });
    owner.unwrap_or_else(|| "Owner::nobody".into())
}

fn body(function: &Function, is_quick: bool) -> String {
    let (kinds, name) = (function.kinds(), function.name());
    let (count, last) = (kinds.len(), kinds.len().saturating_sub(1));
    let position = |kind: &str| function.parameters.iter().position(|parameter| parameter == kind);
    let comm = position("comm").unwrap_or_default();
    let call = |name: &str, way: &str, arguments: usize, rest: &str| {
        let arguments: String = (0..arguments).map(|i| engine_argument(function, kinds[i], i) + ", ").collect();
        format!("real::{name}({way}, {arguments}{rest})")
    };
    let user_op = position("op").map_or("false".into(), |i| format!("a{i}.is_user_defined()"));
    let start = |how: &str, name: &str| {
        let (start, lasting) = (call(name, "gate", comm, "comm, request"), collective::lasting_call(function, comm));
        let start =
            format!("move |comm: &Object<Comm>, request: &mut real::Request| {{ let _kept = &arrays; {start} }}");
        format!("{lasting}collective::{how}(&a{comm}, Pointer::new(a{last}), call, {user_op}, Box::new({start}))")
    };
    let action = match &function.behaviour {
        Behaviour::Own(path) => return format!("{path}(gate, {})", own_arguments(function, is_quick)),
        Behaviour::Query(path) => {
            return format!("{path}(Comm::peek(gate, Handle::from_word(a0))?, Pointer::new(a1))");
        }
        Behaviour::Unsupported => return format!("unsupported({:?})", function.symbol),
        Behaviour::Forward => call(name, "gate", count, ""),
        Behaviour::Collective if function.is_hot => {
            let (words, call) = (collective::keep_words(function), collective::call(function));
            let find = if is_quick { "Comm::peek" } else { "&*Comm::find" };
            let comm = format!("{find}(gate, Handle::from_word(a{comm}))?");
            return format!("{words}collective::quickly::<{is_quick}>({comm}, move || {call})");
        }
        Behaviour::Collective => {
            let make = call(name, "way", count, "");
            format!("collective::blocking(&a{comm}, &{}, &|way| {make})", collective::call(function))
        }
        Behaviour::Nonblocking => start("nonblocking", name),
        Behaviour::Persistent(name) => start("persistent", name),
        Behaviour::Constructor => {
            let is_type = |i: &usize| function.parameters[*i].starts_with("type");
            let parts = (0..count).find(is_type).map_or("Vec::new()".into(), |i| format!("a{i}.parts()?"));
            let make = call(name, "gate", last, "new");
            format!("datatype::construct(gate, Pointer::new(a{last}), {parts}, move |new| {make})")
        }
        Behaviour::Raw(_) | Behaviour::Alias(_) => unreachable!("these are jumps"),
    };
    // The communicator comes first, because the length of an array can depend on it.
    let order = position("comm").into_iter().chain((0..count).filter(|&i| Some(i) != position("comm")));
    let translated = |i| Some(format!("let a{i} = {}; ", translation(function, kinds[i], i, comm)?));
    collective::keep_words(function) + &order.filter_map(translated).collect::<String>() + &action
}

/// What a generated wrapper makes of parameter `i` at its start, if it needs more than the word.
fn translation(function: &Function, parameter: Parameter, i: usize, comm: usize) -> Option<String> {
    let is_forward = function.behaviour == Behaviour::Forward;
    let outlives_call = !is_forward && function.behaviour != Behaviour::Collective;
    let length = parameter.length.map(|length| match length.parse() {
        Ok(position) => format!("length({})?", widened(function, position)),
        Err(_) => format!("collective::{length}(&a{comm}, a0)?"),
    });
    Some(match (parameter.kind, length) {
        _ if parameter.passing != Passing::Value || parameter.word == "hints" => return None,
        (Kind::Handle("Datatype"), _) if outlives_call => format!("KeptType::new(gate, Handle::from_word(a{i}))"),
        (Kind::Handle("Datatype"), _) => return None,
        (Kind::Handle(kind), _) if is_forward => format!("{kind}::translate(gate, Handle::from_word(a{i}))?"),
        (Kind::Handle(kind), _) => format!("{kind}::find(gate, Handle::from_word(a{i}))?"),
        (Kind::Array(Kind::Handle(_)), Some(length)) => format!("TypeArray::new(gate, Array::new(a{i}, {length}))?"),
        (Kind::Array(element), Some(length)) => {
            format!("Vec::from_iter(Array::<{}>::new(a{i}, {length}).values()?)", element.stored_as(function.large))
        }
        _ => return None,
    })
}

/// Parameter `i`, after its `translation`, as `libmpi::real` takes it.
fn engine_argument(function: &Function, parameter: Parameter, i: usize) -> String {
    let is_forward = function.behaviour == Behaviour::Forward;
    match (parameter.kind, parameter.passing) {
        (Kind::Array(Kind::Handle(_)), _) => format!("a{i}.for_engine()"),
        (Kind::Array(_), _) if parameter.length.is_some() => format!("a{i}.as_ptr()"),
        (Kind::Array(_), _) | (Kind::Text, Passing::Place) => format!("a{i} as _"),
        // No place for one of the engine's handles takes this type.
        (Kind::Handle(_), Passing::Place) => format!("Pointer::<Handle>::new(a{i})"),
        (Kind::Status, _) | (_, Passing::Place) => format!("Pointer::new(a{i})"),
        (Kind::Handle("Datatype"), _) if is_forward || function.behaviour == Behaviour::Collective => {
            format!("Datatype::translate_or_null(gate, Handle::from_word(a{i}))")
        }
        (Kind::Handle(_), _) if is_forward => format!("a{i}"),
        (Kind::Handle(_), _) => format!("&a{i}"),
        (Kind::Text, _) => format!("Text::new(a{i})"),
        (Kind::Int | Kind::Wide, _) => format!("a{i} as _"),
        (kind @ (Kind::Count | Kind::Rank | Kind::Tag | Kind::Address), _) => format!("{kind:?}(a{i} as _)"),
    }
}

/// An integer parameter as an `i64`. The register of an `int` may hold anything in its upper half.
fn widened(function: &Function, i: usize) -> String {
    let is_wide = function.kinds()[i].kind.stored_as(function.large) == "i64";
    if is_wide { format!("a{i} as i64") } else { format!("i64::from(a{i} as i32)") }
}

/// The arguments of a function of `src/wrappers`, whose types say how most of them are converted.
fn own_arguments(function: &Function, is_quick: bool) -> String {
    let words: Vec<_> = function.parameters.iter().map(String::as_str).collect();
    let convert = if function.only_reads { "FromWord::peek_word" } else { "argument" };
    let converted = |i: usize| format!("{convert}(gate, a{i}, &mut None)?");
    let object = |kind: &str, i: usize| {
        if is_quick { format!("{kind}::peek(gate, Handle::from_word(a{i}))?") } else { converted(i) }
    };
    let (kinds, mut arguments, mut i) = (function.kinds(), Vec::new(), 0);
    while i < words.len() {
        let (argument, taken) = match (&words[i..], kinds[i].length) {
            (["buffer" | "from" | "into", "count", "type", ..], _) => {
                (format!("Span::new(a{i}, {}, {})", widened(function, i + 1), object("Datatype", i + 2)), 3)
            }
            (["rank", "tag", "comm", ..], _) => (
                format!("Envelope {{ rank: a{i} as i32, tag: a{} as i32, comm: {} }}", i + 1, object("Comm", i + 2)),
                3,
            ),
            (["count", ..], _) => (widened(function, i), 1),
            (["&count", ..], _) => (format!("Counts::new(a{i}, {})", function.large), 1),
            (_, Some(length)) => {
                let at = |position| format!("length({}).unwrap_or(0)", widened(function, position));
                let length = length.parse().map_or_else(|_| format!("abi::{length} as usize"), at);
                let array = if kinds[i].word == "statuses" { "StatusArray" } else { "Array" };
                (format!("{array}::new(a{i}, {length})"), 1)
            }
            _ => (converted(i), 1),
        };
        arguments.push(argument);
        i += taken;
    }
    arguments.join(", ")
}
