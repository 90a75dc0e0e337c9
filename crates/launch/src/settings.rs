//! The settings of a launch. They travel as `STILLPOINT_*` variables, whether the user set those or
//! gave options to `stillpoint run`, so each is parsed in one place.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use stillpoint_image::{Compression, Mode};
use tracing::level_filters::LevelFilter;

use crate::Environment;

/// A setting as the user sees it.
pub struct Setting {
    /// The long option of `stillpoint run`.
    pub option: &'static str,
    pub variable: &'static str,
    /// What the help calls its value; `None` for a flag.
    pub value: Option<&'static str>,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

macro_rules! settings {
    ($($name:ident $option:literal $value:expr, $default:expr, $help:literal;)*) => {
        $(pub const $name: Setting = Setting {
            option: $option,
            variable: concat!("STILLPOINT_", stringify!($name)),
            value: $value,
            default: $default,
            help: $help,
        };)*
        pub const ALL: &[Setting] = &[$($name),*];
    };
}

settings! {
    DIR "dir" Some("DIR"), Some("stillpoint.ckpt"), "Where checkpoints live";
    INTERVAL "interval" Some("TIME"), None, "Checkpoint every TIME (such as 250ms, 90s or 3h50m) and go on";
    STOP_AFTER "stop-after" Some("TIME"), None, "Checkpoint and exit with status 75, TIME after MPI is up in this launch";
    STOP_ON "stop-on" Some("SIGNALS"), None, "Checkpoint and exit when any rank gets one of these signals (USR1,TERM)";
    KEEP "keep" Some("N"), Some("2"), "Complete checkpoints to keep";
    KVDB "kvdb" Some("URL"), None, "A Redis or Valkey server (redis://HOST:PORT), for a job on several hosts";
    MPI "mpi" Some("mpich|openmpi"), None, "The program's MPI ABI, where neither its ELF file nor the launcher shows it";
    FRESH "fresh" None, None, "Discard an unfinished job in DIR and start over";
    DRAIN_TIMEOUT "drain-timeout" Some("TIME"), Some("2m"), "Give up a checkpoint if the ranks have not all stopped by then";
    ROLLBACK_LIMIT "rollback-limit" Some("SIZE"), Some("64MiB"), "Copy open files up to this size, to roll them back at a resume";
    WRITE "write" Some("auto|foreground|background"), Some("auto"), "Whether the program waits while its memory is written";
    COMPRESS "compress" None, None, "Compress memory even where that is slower than writing it";
    SAVE_SCRIPT "save-script" None, None, "If PROGRAM is a script, save it too, so that it runs once from its start to its end";
    CLOSE_CONNECTIONS "close-connections" None, None, "Checkpoint despite sockets that cannot be saved; a resume finds them closed";
    LOG "log" Some("LEVEL"), Some("info"), "What to say on stderr: off, error, warn, info, debug or trace";
}

/// The flags that the runtime of a job in format 1 does not know, and so would ignore.
const SINCE_FORMAT_2: [Setting; 2] = [SAVE_SCRIPT, CLOSE_CONNECTIONS];

/// An unfinished job runs under the runtime that began it, which reads only the settings of its own format.
pub fn require_known_to(format: u32, environment: &Environment) -> Result<()> {
    for setting in SINCE_FORMAT_2.iter().filter(|_| format < 2) {
        ensure!(
            setting.parse(environment, flag)? != Some(true),
            "--{} ({}) is newer than the release that began this job, under which the job runs to its end; resume \
             without it, or pass --fresh to start over",
            setting.option,
            setting.variable
        );
    }
    Ok(())
}

/// The two binary interfaces of MPI libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    OpenMpi,
}

impl Abi {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mpich => "mpich",
            Self::OpenMpi => "openmpi",
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        [Self::Mpich, Self::OpenMpi].into_iter().find(|abi| abi.name() == text).context("expected mpich or openmpi")
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub dir: PathBuf,
    pub interval: Option<Duration>,
    pub stop_after: Option<Duration>,
    /// Signal numbers.
    pub stop_on: Vec<i32>,
    pub keep: u32,
    /// A Redis URL. Past the launch it holds no password.
    pub kvdb: Option<String>,
    pub mpi: Option<Abi>,
    pub fresh: bool,
    pub drain_timeout: Duration,
    pub rollback_limit: u64,
    pub write: Mode,
    pub compress: Compression,
    pub save_script: bool,
    pub close_connections: bool,
    pub log: LevelFilter,
}

impl Settings {
    pub fn from_environment(environment: &[CString]) -> Result<Self> {
        Self::read(&Environment::from_entries(environment))
    }

    pub fn read(environment: &Environment) -> Result<Self> {
        Ok(Self {
            dir: DIR.text(environment).unwrap_or_default().into(),
            interval: INTERVAL.parse(environment, time)?,
            stop_after: STOP_AFTER.parse(environment, time)?,
            stop_on: STOP_ON.parse(environment, |list| list.split(',').map(signal).collect())?.unwrap_or_default(),
            keep: KEEP.parse_or_default(environment, count)?,
            // Not through `parse`, whose message would repeat a password.
            kvdb: KVDB.text(environment).map(|url| url.to_string_lossy().into_owned()),
            mpi: MPI.parse(environment, Abi::parse)?,
            fresh: FRESH.parse(environment, flag)?.unwrap_or(false),
            drain_timeout: DRAIN_TIMEOUT.parse_or_default(environment, time)?,
            rollback_limit: ROLLBACK_LIMIT.parse_or_default(environment, size)?,
            write: WRITE.parse_or_default(environment, mode)?,
            compress: match COMPRESS.parse(environment, flag)? {
                None => Compression::Auto,
                Some(true) => Compression::Always,
                Some(false) => Compression::Never,
            },
            save_script: SAVE_SCRIPT.parse(environment, flag)?.unwrap_or(false),
            close_connections: CLOSE_CONNECTIONS.parse(environment, flag)?.unwrap_or(false),
            log: LOG.parse_or_default(environment, level)?,
        })
    }
}

impl Setting {
    /// An empty variable counts as unset.
    fn text<'a>(&self, environment: &'a Environment) -> Option<&'a OsStr> {
        environment.get(self.variable).filter(|text| !text.is_empty()).or(self.default.map(OsStr::new))
    }

    fn parse<T>(&self, environment: &Environment, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let Some(text) = self.text(environment) else { return Ok(None) };
        let text = String::from_utf8_lossy(text.as_bytes());
        parse(&text).map(Some).map_err(|why| anyhow!("invalid --{} ({}) {text:?}: {why}", self.option, self.variable))
    }

    fn parse_or_default<T>(&self, environment: &Environment, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
        self.parse(environment, parse)?.with_context(|| format!("--{} needs a value", self.option))
    }
}

fn time(text: &str) -> Result<Duration> {
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    let time =
        humantime::parse_duration(text).ok().context("expected a time with units, such as 250ms, 90s or 3h50m")?;
    ensure!(!time.is_zero() && time <= YEAR, "expected more than zero and at most a year");
    Ok(time)
}

fn count(text: &str) -> Result<u32> {
    text.parse().ok().filter(|&count| count > 0).context("expected a whole number, 1 or more")
}

fn size(text: &str) -> Result<u64> {
    const EXPECTED: &str = "expected a size such as 0, 500KiB, 64MiB or 2GiB";
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit: u64 = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "t" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => bail!(EXPECTED),
    };
    digits.parse().ok().and_then(|number| unit.checked_mul(number)).context(EXPECTED)
}

fn flag(text: &str) -> Result<bool> {
    match text {
        "1" | "true" | "yes" => Ok(true),
        "0" | "false" | "no" => Ok(false),
        _ => bail!("expected 1 or 0"),
    }
}

fn mode(text: &str) -> Result<Mode> {
    match text {
        "auto" => Ok(Mode::Auto),
        "foreground" => Ok(Mode::Foreground),
        "background" => Ok(Mode::Background),
        _ => bail!("expected auto, foreground or background"),
    }
}

fn level(text: &str) -> Result<LevelFilter> {
    text.parse().ok().context("expected off, error, warn, info, debug or trace")
}

/// The signals that a scheduler or a person sends. The others cannot be caught or report a fault.
const SIGNALS: [(&str, i32); 10] = [
    ("HUP", libc::SIGHUP),
    ("INT", libc::SIGINT),
    ("QUIT", libc::SIGQUIT),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("ALRM", libc::SIGALRM),
    ("TERM", libc::SIGTERM),
    ("TSTP", libc::SIGTSTP),
    ("URG", libc::SIGURG),
    ("XCPU", libc::SIGXCPU),
];

fn signal(text: &str) -> Result<i32> {
    let text = text.trim().to_ascii_uppercase();
    let wanted = text.strip_prefix("SIG").unwrap_or(&text);
    let found = SIGNALS.iter().find(|(name, number)| wanted == *name || wanted.parse() == Ok(*number));
    found.map(|&(_, number)| number).with_context(|| format!("expected some of {}", SIGNALS.map(|s| s.0).join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variable: &str, value: &str) -> Result<Settings> {
        let mut environment = Environment::default();
        environment.set(variable, value);
        Settings::read(&environment)
    }

    #[test]
    fn defaults_hold_without_variables_and_with_empty_ones() {
        let settings = read("STILLPOINT_KEEP", "").unwrap();
        assert_eq!((settings.dir.to_str(), settings.keep), (Some("stillpoint.ckpt"), 2));
        assert_eq!((settings.interval, settings.fresh, settings.rollback_limit), (None, false, 64 << 20));
    }

    #[test]
    fn values_are_parsed() {
        assert_eq!(read("STILLPOINT_INTERVAL", "3h50m").unwrap().interval, Some(Duration::from_secs(13_800)));
        assert_eq!(read("STILLPOINT_STOP_ON", "usr1,SIGTERM,2").unwrap().stop_on, [10, 15, 2]);
        assert_eq!(read("STILLPOINT_ROLLBACK_LIMIT", "2GiB").unwrap().rollback_limit, 2 << 30);
        assert_eq!(read("STILLPOINT_ROLLBACK_LIMIT", "0").unwrap().rollback_limit, 0);
        assert_eq!(read("STILLPOINT_COMPRESS", "0").unwrap().compress, Compression::Never);
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        let cases = [
            (INTERVAL, "30"),
            (INTERVAL, "0s"),
            (STOP_AFTER, "500000000000years"),
            (STOP_ON, "KILL"),
            (STOP_ON, "USR1,"),
            (KEEP, "0"),
            (KEEP, "-1"),
            (MPI, "lam"),
            (FRESH, "perhaps"),
            (ROLLBACK_LIMIT, "99999999999TiB"),
            (WRITE, "later"),
            (LOG, "loud"),
        ];
        for (setting, value) in cases {
            let message = read(setting.variable, value).unwrap_err().to_string();
            assert!(message.contains(setting.option) && message.contains(value), "{message}");
        }
    }
}
