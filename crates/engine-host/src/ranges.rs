//! A set of addresses that needs no allocator, since the allocator is built on it.

use core::ops::Range;

/// At most `N` ranges: sorted, not empty, and not touching. All zeros is the empty set, so unused room costs nothing.
pub struct Ranges<const N: usize> {
    count: usize,
    ranges: [[usize; 2]; N],
}

impl<const N: usize> Ranges<N> {
    pub const EMPTY: Self = Self { count: 0, ranges: [[0; 2]; N] };

    pub fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.ranges[..self.count].iter().map(|&[start, end]| start..end)
    }

    pub fn contains(&self, address: usize) -> bool {
        let index = self.first_ending_after(address);
        index < self.count && self.ranges[index][0] <= address
    }

    /// Whether any one change is sure to fit.
    pub fn has_room(&self) -> bool {
        self.count < N
    }

    /// # Panics
    /// May, without [`Self::has_room`].
    pub fn insert(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        let first = self.ranges[..self.count].partition_point(|&[_, end]| end < range.start);
        let last = self.ranges[..self.count].partition_point(|&[start, _]| start <= range.end);
        let join = |[start, end]: [usize; 2], other: &[usize; 2]| [start.min(other[0]), end.max(other[1])];
        let joined = self.ranges[first..last].iter().fold([range.start, range.end], join);
        self.replace(first..last, &[joined]);
    }

    /// # Panics
    /// May, without [`Self::has_room`].
    pub fn remove(&mut self, range: Range<usize>) {
        let first = self.first_ending_after(range.start);
        let last = self.ranges[..self.count].partition_point(|&[start, _]| start < range.end);
        if range.is_empty() || first >= last {
            return;
        }
        let rest = [[self.ranges[first][0], range.start], [range.end, self.ranges[last - 1][1]]];
        let [keeps_below, keeps_above] = rest.map(|[start, end]| start < end);
        self.replace(first..last, &rest[usize::from(!keeps_below)..1 + usize::from(keeps_above)]);
    }

    /// The lowest aligned start in `within` of `size` addresses that are not in the set.
    pub fn first_gap(&self, within: Range<usize>, size: usize, align: usize) -> Option<usize> {
        let mut start = within.start.next_multiple_of(align);
        for taken in self.iter() {
            if start.checked_add(size)? <= taken.start {
                break;
            }
            start = start.max(taken.end.next_multiple_of(align));
        }
        (start.checked_add(size)? <= within.end).then_some(start)
    }

    fn first_ending_after(&self, address: usize) -> usize {
        self.ranges[..self.count].partition_point(|&[_, end]| end <= address)
    }

    fn replace(&mut self, old: Range<usize>, new: &[[usize; 2]]) {
        self.ranges.copy_within(old.end..self.count, old.start + new.len());
        self.ranges[old.start..][..new.len()].copy_from_slice(new);
        self.count = self.count - old.len() + new.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_like_a_bitmap() {
        const SIZE: usize = 48;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut bitmap) = (Ranges::<SIZE>::EMPTY, [false; SIZE]);
        for _ in 0..5000 {
            let start = random.usize(..SIZE);
            let (range, inserts) = (start..random.usize(start..=SIZE.min(start + 8)), random.bool());
            bitmap[range.clone()].fill(inserts);
            if inserts {
                set.insert(range)
            } else {
                set.remove(range)
            }

            assert!((0..SIZE).all(|address| set.contains(address) == bitmap[address]));
            assert!(set.iter().all(|range| !range.is_empty()));
            assert!(set.iter().zip(set.iter().skip(1)).all(|(low, high)| low.end < high.start));
            let size = random.usize(1..6);
            let gap = (4..=SIZE - size).step_by(2).find(|&at| !bitmap[at..at + size].contains(&true));
            assert_eq!(set.first_gap(3..SIZE, size, 2), gap);
        }
    }
}
