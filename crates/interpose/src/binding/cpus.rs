//! A set of CPUs.

use crate::raw;

/// As many as in glibc's `cpu_set_t`.
pub const COUNT: usize = 1024;
pub const WORDS: usize = COUNT / 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Cpus(pub [u64; WORDS]);

impl Cpus {
    pub const ALL: Self = Self([u64::MAX; WORDS]);

    /// `None` if there is no mask, or it has a higher CPU than fits.
    ///
    /// # Safety
    /// `mask` must be null, or have `size` readable bytes.
    pub unsafe fn read(size: usize, mask: *const libc::cpu_set_t) -> Option<Self> {
        // SAFETY: the caller's promise.
        let bytes = (!mask.is_null()).then(|| unsafe { std::slice::from_raw_parts(mask.cast::<u8>(), size) })?;
        let (low, high) = bytes.split_at(size.min(size_of::<Self>()));
        let mut cpus = Self::default();
        // SAFETY: it fits.
        unsafe { (&raw mut cpus).cast::<u8>().copy_from_nonoverlapping(low.as_ptr(), low.len()) };
        high.iter().all(|&byte| byte == 0).then_some(cpus)
    }

    /// `None` on a host with more CPUs than fit.
    pub fn of_thread(id: i32) -> Option<Self> {
        let mut cpus = Self::default();
        let arguments = [id as usize, size_of::<Self>(), &raw mut cpus as usize];
        // SAFETY: the kernel writes no more than that size.
        (unsafe { raw::call(libc::SYS_sched_getaffinity, arguments) } > 0).then_some(cpus)
    }

    /// False if the thread may use none of them.
    pub fn give_to(&self, id: i32) -> bool {
        let arguments = [id as usize, size_of::<Self>(), self.as_mask() as usize];
        // SAFETY: the kernel reads no more than that size.
        unsafe { raw::call(libc::SYS_sched_setaffinity, arguments) == 0 }
    }

    pub fn as_mask(&self) -> *const libc::cpu_set_t {
        std::ptr::from_ref(self).cast()
    }

    pub fn has(&self, cpu: usize) -> bool {
        self.0[cpu / 64] >> (cpu % 64) & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        let words = (0..WORDS).filter(move |&word| self.0[word] != 0);
        words.flat_map(|word| 64 * word..64 * (word + 1)).filter(move |&cpu| self.has(cpu))
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }

    /// Takes each number for a position in `allocation`.
    pub fn folded_into(&self, allocation: &Self) -> Self {
        self.iter().filter_map(|cpu| allocation.iter().cycle().nth(cpu)).collect()
    }
}

impl FromIterator<usize> for Cpus {
    fn from_iter<T: IntoIterator<Item = usize>>(members: T) -> Self {
        let mut cpus = Self::default();
        members.into_iter().for_each(|cpu| cpus.0[cpu / 64] |= 1 << (cpu % 64));
        cpus
    }
}
