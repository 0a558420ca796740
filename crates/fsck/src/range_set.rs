//! A union of ranges, which answers in logarithmic time however many went into it.

use std::ops::Range;

/// The ranges ascend, and no two touch.
#[derive(Default)]
pub struct RangeSet<T>(Vec<Range<T>>);

impl<T: Copy + Ord> RangeSet<T> {
    pub fn of(mut ranges: Vec<Range<T>>) -> RangeSet<T> {
        ranges.sort_unstable_by_key(|range| range.start);
        let mut set = RangeSet(Vec::with_capacity(1));
        ranges.into_iter().for_each(|range| set.push(range));
        set
    }

    /// `range` must not start before any that was pushed earlier.
    pub fn push(&mut self, range: Range<T>) {
        match self.0.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => self.0.push(range),
        }
    }

    pub fn contains(&self, point: T) -> bool {
        self.around(point).is_some()
    }

    pub fn covers(&self, range: &Range<T>) -> bool {
        self.around(range.start).is_some_and(|around| range.end <= around.end)
    }

    fn around(&self, point: T) -> Option<&Range<T>> {
        let first_to_end_later = self.0.partition_point(|range| range.end <= point);
        self.0.get(first_to_end_later).filter(|range| range.start <= point)
    }
}

#[cfg(test)]
mod tests {
    use super::RangeSet;

    #[test]
    fn nested_and_touching_ranges_join_and_gaps_stay() {
        let set = RangeSet::of(vec![9..10, 2..3, 1..5, 8..8, 5..7]);
        assert_eq!(Vec::from_iter((0..12).filter(|&it| set.contains(it))), [1, 2, 3, 4, 5, 6, 9]);
        assert!(set.covers(&(1..7)));
        assert!(!set.covers(&(0..2)) && !set.covers(&(6..8)) && !set.covers(&(6..10)));
    }
}
