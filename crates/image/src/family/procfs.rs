//! What `/proc` shows of other processes, by the kernel's ids. It bypasses libc, which would translate them.

use rustix::fs::{Mode, OFlags};

use crate::sys::{self, PAGE};

pub struct Status {
    pub name: String,
    pub state: char,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub threads: i32,
    pub exit_signal: i32,
}

impl Status {
    pub fn of(process: i32) -> Option<Self> {
        let stat = text(process, "stat")?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
        // The numbers of the fields in proc(5). The third is the first after the name.
        let number = |field: usize| fields.get(field - 3)?.parse().ok();
        Some(Self {
            name: name.into(),
            state: fields.first()?.chars().next()?,
            parent: number(4)?,
            group: number(5)?,
            session: number(6)?,
            threads: number(20)?,
            exit_signal: number(38)?,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.state == 'Z' && self.threads == 1
    }
}

pub fn bytes(process: i32, file: &str) -> Option<Vec<u8>> {
    let file = rustix::fs::open(format!("/proc/{process}/{file}"), OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(PAGE);
        if rustix::io::read(&file, rustix::buffer::spare_capacity(&mut bytes)).ok()? == 0 {
            return Some(bytes);
        }
    }
}

pub fn text(process: i32, file: &str) -> Option<String> {
    bytes(process, file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// A process that has ended has no memory, and so no executable. It allocates nothing, for use in a signal handler.
pub fn is_alive(process: i32) -> bool {
    let mut link = [0; 32];
    let _always_fits = std::io::Write::write_fmt(&mut &mut link[..], format_args!("/proc/{process}/exe"));
    let link = std::ffi::CStr::from_bytes_until_nul(&link).unwrap_or_default();
    rustix::fs::access(link, rustix::fs::Access::EXISTS) != Err(rustix::io::Errno::NOENT)
}

pub fn all() -> Vec<i32> {
    sys::numbered_entries("/proc").unwrap_or_default()
}

/// Complete only while the process is frozen.
pub fn children(process: i32) -> Vec<i32> {
    let threads = sys::numbered_entries(&format!("/proc/{process}/task")).unwrap_or_default();
    let lists = threads.into_iter().filter_map(|thread| text(process, &format!("task/{thread}/children")));
    lists
        .flat_map(|list| Vec::from_iter(list.split_ascii_whitespace().filter_map(|id| id.parse::<i32>().ok())))
        .collect()
}

pub fn catches(process: i32, signal: i32) -> bool {
    let caught = |status: String| u64::from_str_radix(sys::field(&status, "SigCgt:")?, 16).ok();
    text(process, "status").and_then(caught).is_some_and(|set| set & crate::signals::only(signal) != 0)
}

/// Such as `4242 (gzip)`, with the id that the program knows.
pub fn describe(process: i32) -> String {
    let name = Status::of(process).map_or_else(|| "gone".into(), |status| status.name);
    format!("{} ({name})", stillpoint_interpose::ids::seen(process))
}
