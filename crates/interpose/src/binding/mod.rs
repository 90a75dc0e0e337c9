//! The CPUs to which the program has pinned its threads, which a resume carries into the new allocation.
//!
//! The allocation is what the launcher allowed the process at its start. The program always sees the kernel's numbers.

mod cpus;
#[cfg(feature = "exports")]
mod exports;
mod moves;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use self::cpus::Cpus;
use self::moves::MOVES;
use crate::clocks::table::Table;
use crate::{ids, raw};

static HAS_PINNED: AtomicBool = AtomicBool::new(false);

/// What the program asked for, by `pthread_t`. It tells what the kernel's mask cannot once the allocation is small:
/// whether a thread was pinned at all, and whether two were apart. It counts only where it agrees with the kernel.
static WISHES: Table<Wish> = Table::new();

/// Marks the key of what a thread was made with. Its maker notes that when the thread may have pinned itself already.
const AT_BIRTH: usize = 1;

#[derive(Clone, Copy)]
struct Wish {
    cpus: Option<Cpus>,
    /// Of a thread's two wishes the later counts.
    turn: u64,
    /// The kernel's id of a restored thread that is still to be pinned, or 0.
    restored: i32,
}

pub(crate) fn on_load() {
    MOVES.note_first_allocation();
}

/// Before the program's first wish takes effect, which can be in a constructor that runs before ours.
fn note_pinning() {
    MOVES.note_first_allocation();
    HAS_PINNED.store(true, SeqCst);
}

impl Wish {
    fn new(cpus: Option<Cpus>) -> Self {
        static TURNS: AtomicU64 = AtomicU64::new(0);
        Self { cpus, turn: TURNS.fetch_add(1, SeqCst), restored: 0 }
    }
}

fn wish_of(thread: libc::pthread_t) -> Option<Cpus> {
    let wishes = [0, AT_BIRTH].into_iter().filter_map(|mark| WISHES.get(thread as usize | mark));
    wishes.max_by_key(|wish| wish.turn)?.cpus
}

/// Sets the CPUs of `thread`, if it is known, by way of `set`, which takes no lock and returns 0 unless it fails.
///
/// # Safety
/// `mask` must be null, or have `size` readable bytes.
unsafe fn pin(
    thread: Option<libc::pthread_t>,
    size: usize,
    mask: *const libc::cpu_set_t,
    set: impl Fn(usize, *const libc::cpu_set_t) -> libc::c_int,
) -> libc::c_int {
    note_pinning();
    // SAFETY: the caller's promise.
    let Some(wish) = (unsafe { Cpus::read(size, mask) }) else { return set(size, mask) };
    raw::undisturbed(|| {
        let result = set(size_of::<Cpus>(), MOVES.apply(&wish).as_mask());
        if let (0, Some(thread)) = (result, thread) {
            WISHES.set(thread as usize, Wish::new(Some(wish)));
        }
        result
    })
}

/// `sched_setaffinity`, where `set` takes the kernel's id.
///
/// # Safety
/// As for [`pin`].
unsafe fn pin_by_id(
    id: i32,
    size: usize,
    mask: *const libc::cpu_set_t,
    set: impl Fn(i32, usize, *const libc::cpu_set_t) -> libc::c_int,
) -> libc::c_int {
    let is_own = id == 0 || id == ids::seen(rustix::thread::gettid().as_raw_nonzero().get());
    let real = || if id > 0 { ids::real(id) } else { id };
    // SAFETY: the caller's promise.
    unsafe { pin(is_own.then(|| libc::pthread_self()), size, mask, |size, mask| set(real(), size, mask)) }
}

/// For the wrapper of `pthread_create`, which `create` stands for.
///
/// # Safety
/// As for `pthread_create`.
#[inline]
pub unsafe fn create_thread(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    mut create: impl FnMut() -> libc::c_int,
) -> libc::c_int {
    if !HAS_PINNED.load(SeqCst) {
        return create();
    }
    // SAFETY: the caller's promise. The mask in the attributes has this size already, so it is changed in place.
    unsafe {
        let given = given_in(attributes);
        let wish = Wish::new(given.or_else(|| wish_of(libc::pthread_self())));
        loop {
            let allocation = MOVES.allocation();
            if let Some(moved) = given.map(|given| MOVES.apply(&given)).filter(|&it| Some(it) != given_in(attributes)) {
                libc::pthread_attr_setaffinity_np(attributes.cast_mut(), size_of::<Cpus>(), moved.as_mask());
            }
            match create() {
                0 => break,
                libc::EINVAL if MOVES.allocation() != allocation => {}
                error => return error,
            }
        }
        WISHES.set(*thread as usize | AT_BIRTH, wish);
    }
    0
}

/// # Safety
/// `attributes` must be null or initialised.
unsafe fn given_in(attributes: *const libc::pthread_attr_t) -> Option<Cpus> {
    let mut given = Cpus::ALL;
    // SAFETY: the caller's promise. Attributes without a mask give all CPUs.
    let is_read = !attributes.is_null()
        && unsafe { libc::pthread_attr_getaffinity_np(attributes, size_of::<Cpus>(), (&raw mut given).cast()) } == 0;
    (is_read && given != Cpus::ALL).then_some(given)
}

/// For the wrapper of `syscall`: makes the call if it pins a thread, and returns its result or `-errno`.
///
/// # Safety
/// As for the system call.
#[inline]
pub unsafe fn system_call(number: i64, [id, size, mask, ..]: [usize; 6]) -> Option<isize> {
    // SAFETY: it is the caller's call, with the same mask or a copy.
    (number == libc::SYS_sched_setaffinity).then(|| unsafe {
        let set = |id, size, mask| raw::call(number, [id as usize, size, mask as usize]) as libc::c_int;
        pin_by_id(id as i32, size as u32 as usize, mask as _, set) as isize
    })
}

/// Where the program wants a frozen thread, or nothing if the thread follows the launcher.
#[derive(Clone, Copy, Default)]
pub struct Pinning(Option<Cpus>);

impl Pinning {
    /// On the thread itself.
    pub fn capture(thread: libc::pthread_t) -> Self {
        let Some(actual) = HAS_PINNED.load(SeqCst).then(|| Cpus::of_thread(0)).flatten() else { return Self(None) };
        let allocation = MOVES.allocation();
        let agrees = |wish: &Cpus| MOVES.apply(wish).and(&allocation) == actual.and(&allocation);
        let wish = wish_of(thread).filter(agrees);
        let wish = wish.or(Some(actual).filter(|actual| *actual != allocation));
        Self(wish.filter(|wish| !MOVES.is_whole_allocation(wish)))
    }

    /// On the restored thread, which has the kernel's id `id`. It is pinned by [`resume`].
    pub fn restore(&self, thread: libc::pthread_t, id: i32) {
        if HAS_PINNED.load(SeqCst) {
            WISHES.set(thread as usize, Wish { restored: id, ..Wish::new(self.0) });
        }
    }
}

/// In a restored process that is still frozen, while all its threads have the new launcher's CPUs.
pub fn resume() {
    let Some(allocation) = Cpus::of_thread(0) else { return };
    MOVES.enter(&allocation);
    for (thread, wish) in WISHES.entries().filter(|(_, wish)| wish.restored != 0) {
        // The program may have chosen CPUs outside its allocation, which this host does not give it.
        if let Some(cpus) = wish.cpus
            && !MOVES.apply(&cpus).give_to(wish.restored)
        {
            cpus.folded_into(&allocation).give_to(wish.restored);
        }
        WISHES.set(thread, Wish { restored: 0, ..wish });
    }
}
