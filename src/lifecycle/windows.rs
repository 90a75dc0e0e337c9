//! What a checkpoint, a stop and a resume do with windows.

use crate::abi;
use crate::error::Result;
use crate::one_sided::{self, attachment, lock};
use crate::virtual_id::{Kind, Object, Win};
use stillpoint_image::SharedMemory;

/// In the order in which all members make their collective calls on them.
fn open_windows() -> Vec<&'static Object<Win>> {
    let mut windows: Vec<_> = Win::table().objects().collect();
    windows.sort_by_key(|win| win.comm.gid());
    windows
}

/// The standard lets an access complete at any time within its epoch.
pub fn flush() -> Result<()> {
    for win in Win::table().objects().filter(|win| win.is_dirty.get()) {
        one_sided::flush(win, None, true)?;
        win.is_dirty.set(false);
    }
    Ok(())
}

/// Once all ranks have flushed.
pub fn save() -> Result<()> {
    Win::table().objects().try_for_each(|win| one_sided::synchronize(win).and_then(|()| lock::save(win)))
}

pub fn shared_memory() -> Vec<SharedMemory> {
    Win::table().objects().filter_map(|win| win.memory.if_shared()).collect()
}

/// Before the engine is finalised, so that it removes its files.
pub fn close_all() {
    for win in open_windows() {
        let _nothing_depends_on_it = attachment::close(win);
    }
}

pub fn check_placement() -> std::result::Result<(), String> {
    let mut shared = Win::table().objects().filter(|win| win.flavor == abi::WIN_FLAVOR_SHARED);
    if shared.all(|win| attachment::is_on_this_host(&win.comm)) {
        return Ok(());
    }
    Err("it has a shared-memory window with ranks that are now on another host; place the ranks that shared a host \
         on one host again"
        .into())
}

pub fn reopen_all() -> Result<()> {
    // One window may lie in another's memory, and the engine may pin the pages that it is shown.
    let windows = open_windows();
    windows.iter().try_for_each(|win| attachment::place(win, true))?;
    windows.into_iter().try_for_each(|win| attachment::open(win))
}
