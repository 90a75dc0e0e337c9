//! The commands, in terms of a Redis or Valkey server (6.0 or later).
//!
//! Every key lies under `stillpoint:NAMESPACE:`, is listed in that namespace's index so that
//! clearing needs no scan of a shared server, and expires, in case its job crashes. The `redis`
//! crate encodes and parses, but the socket is ours: it must be left out of an image, and polled.

mod login;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Parser, Value};

pub(crate) use login::{Known, connect};

use crate::stream::{Reader, Waiter};
use crate::{Command, Error, Reply};

const WRITE_SCRIPT: &str = include_str!("write.lua");
/// No key is needed for longer than the checkpoint that made it.
const KEY_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// Redis refuses a timeout that overflows its clock.
const LONGEST_WAIT: Duration = Duration::from_secs(u32::MAX as u64);

pub(crate) fn encode(known: &Known, namespace: &str, batch: &[Command]) -> Vec<u8> {
    let mut pipeline = redis::pipe();
    for command in batch {
        pipeline.add_command(translate(&known.script_digest, namespace, command));
    }
    pipeline.get_packed_pipeline()
}

pub(crate) fn receive(socket: BorrowedFd, batch: &[Command], waiter: &mut Waiter) -> Result<Vec<Reply>, Error> {
    let values = read_values(socket, batch.len(), waiter)?;
    batch.iter().zip(values).map(|(command, value)| interpret(command, value)).collect()
}

fn translate(script_digest: &str, namespace: &str, command: &Command) -> Cmd {
    let full = |key: &str| format!("stillpoint:{namespace}:{key}");
    let write = |name: &str, key: &str| {
        let index = format!("stillpoint:{namespace}");
        let mut call = redis::cmd("EVALSHA");
        call.arg(script_digest).arg(2).arg(index).arg(full(key)).arg(KEY_LIFETIME.as_secs()).arg(name);
        call
    };
    match command {
        Command::Set { key, value } => with(write("set", key), value),
        Command::Get { key } | Command::Add { key, amount: 0 } => with(redis::cmd("GET"), full(key)),
        Command::Add { key, amount } => with(write("add", key), amount),
        Command::Raise { key, entries } => with(write("raise", key), entries),
        Command::Tally { key, entries } => with(write("tally", key), entries),
        // HMGET needs at least one field.
        Command::Lookup { key, fields } => with(redis::cmd("HMGET"), (full(key), "", fields)),
        Command::Append { key, value } => with(write("append", key), value),
        Command::Range { key, limit: 0, .. } => with(redis::cmd("LRANGE"), (full(key), 1, 0)),
        Command::Range { key, start, limit } => {
            with(redis::cmd("LRANGE"), (full(key), start, u64::from(*start) + u64::from(*limit) - 1))
        }
        Command::Publish { key, value } => with(write("publish", key), value),
        Command::Arrive { key, parties } => with(write("arrive", key), parties),
        Command::Await { key, timeout } => {
            let milliseconds = (*timeout).min(LONGEST_WAIT).as_nanos().div_ceil(1_000_000) as u64;
            let block = (milliseconds > 0).then_some(("BLOCK", milliseconds));
            with(redis::cmd("XREAD"), (block, "STREAMS", full(key), 0))
        }
        Command::Clear { prefix } => write("clear", prefix),
        Command::Take { key } => write("take", key),
        Command::AwaitItem { timeout: Duration::ZERO, .. } => redis::cmd("PING"),
        // Moving an item within its list loses nothing if the waiter hangs up meanwhile.
        Command::AwaitItem { key, timeout } => {
            let seconds = (*timeout).clamp(Duration::from_millis(2), LONGEST_WAIT).as_secs_f64();
            with(redis::cmd("BRPOPLPUSH"), (full(key), full(key), seconds))
        }
    }
}

fn with(mut call: Cmd, arguments: impl redis::ToRedisArgs) -> Cmd {
    call.arg(arguments);
    call
}

fn interpret(command: &Command, value: Value) -> Result<Reply, Error> {
    let value = value.extract_error().map_err(|error| {
        Error::Refused(format!("{} {}", error.code().unwrap_or_default(), error.detail().unwrap_or_default()))
    })?;
    Ok(match command {
        Command::Get { .. } | Command::Publish { .. } => Reply::Value(convert(value)?),
        Command::Add { .. } => Reply::Number(convert::<Option<u64>>(value)?.unwrap_or(0)),
        Command::Lookup { .. } => {
            Reply::Numbers(convert::<Vec<Option<u64>>>(value)?.into_iter().skip(1).map(|n| n.unwrap_or(0)).collect())
        }
        Command::Range { .. } | Command::Take { .. } => Reply::Values(convert(value)?),
        Command::Await { .. } if value == Value::Nil => Reply::Value(None),
        // [[stream, [[id, ["value", value]]]]]
        Command::Await { .. } => {
            let last = |value: Value| value.into_sequence().ok()?.pop();
            let signal = (0..5).try_fold(value, |value, _| last(value));
            Reply::Value(Some(convert(signal.ok_or(Error::Garbled)?)?))
        }
        _ => Reply::Done,
    })
}

fn convert<T: FromRedisValue>(value: Value) -> Result<T, Error> {
    redis::from_owned_redis_value(value).map_err(|_| Error::Garbled)
}

fn read_values(socket: BorrowedFd, count: usize, waiter: &mut Waiter) -> Result<Vec<Value>, Error> {
    let mut parser = Parser::new();
    let mut reader = Reader { socket, waiter, failure: None };
    (0..count)
        .map(|_| parser.parse_value(&mut reader).map_err(|_| reader.failure.take().unwrap_or(Error::Garbled)))
        .collect()
}
