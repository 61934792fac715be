//! A histogram on the recorder's grid.

use flat_recorder::grid::{BUCKETS, PRECISION_BITS, bucket_index, bucket_start};

/// `count` values in `low..high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub low: u64,
    pub high: u64,
    pub count: u64,
}

impl Bucket {
    pub fn middle(&self) -> u64 {
        self.low.midpoint(self.high.saturating_sub(1))
    }
}

/// Counts on the grid, with the exact total, minimum and maximum.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    /// The index of `counts[0]`: only the span of buckets in use takes memory.
    first: usize,
    counts: Vec<u64>,
    count: u64,
    total: u64,
    min: u64,
    max: u64,
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, nanos: u64) {
        self.widen_extremes(nanos, nanos);
        self.add(bucket_index(nanos), 1);
        self.total = self.total.saturating_add(nanos);
    }

    /// From counts by bucket index. `excess` is by how much the values exceed their buckets'
    /// starts in all. An extreme that does not lie in its bucket gives way to the bucket's middle.
    pub fn from_counts(
        counts: impl IntoIterator<Item = (usize, u64)>,
        excess: u64,
        min: u64,
        max: u64,
    ) -> Self {
        let mut histogram = Self::default();
        for (index, count) in
            counts.into_iter().filter(|&(index, count)| count > 0 && index < BUCKETS)
        {
            histogram.add(index, count);
            histogram.total =
                histogram.total.saturating_add(bucket_start(index).saturating_mul(count));
        }
        let within = |bucket: Bucket, exact| {
            if (bucket.low..bucket.high).contains(&exact) { exact } else { bucket.middle() }
        };
        let (lowest, highest) = (histogram.buckets().next(), histogram.buckets().last());
        if let (Some(lowest), Some(highest)) = (lowest, highest) {
            let (min, max) = (within(lowest, min), within(highest, max));
            (histogram.min, histogram.max) = (min.min(max), max.max(min));
            histogram.total = histogram.total.saturating_add(excess);
        }
        histogram
    }

    pub fn merge(&mut self, other: &Self) {
        if other.count > 0 {
            self.widen_extremes(other.min, other.max);
            self.total = self.total.saturating_add(other.total);
            other.buckets().for_each(|bucket| self.add(bucket_index(bucket.low), bucket.count));
        }
    }

    #[inline]
    fn widen_extremes(&mut self, min: u64, max: u64) {
        self.min = if self.count == 0 { min } else { self.min.min(min) };
        self.max = self.max.max(max);
    }

    #[inline]
    fn add(&mut self, index: usize, count: u64) {
        if index.wrapping_sub(self.first) >= self.counts.len() {
            self.make_room(index);
        }
        let counter = &mut self.counts[index - self.first];
        *counter = counter.saturating_add(count);
        self.count = self.count.saturating_add(count);
    }

    #[cold]
    fn make_room(&mut self, index: usize) {
        let start = index - index % (1 << PRECISION_BITS);
        if self.counts.is_empty() {
            self.first = start;
        }
        self.counts.splice(..0, std::iter::repeat_n(0, self.first.saturating_sub(start)));
        self.first = self.first.min(start);
        self.counts.resize(self.counts.len().max(start + (1 << PRECISION_BITS) - self.first), 0);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn min(&self) -> u64 {
        self.min
    }

    pub fn max(&self) -> u64 {
        self.max
    }

    pub fn mean(&self) -> u64 {
        self.total.checked_div(self.count).unwrap_or(0)
    }

    /// The nearest-rank percentile, within 0.4%; 0 if the histogram is empty.
    pub fn percentile(&self, percent: f64) -> u64 {
        // In whole millionths, since 99.9% of 1000 is just above 999 in floating point.
        let millionths = (percent.clamp(0.0, 100.0) * 1e4).round() as u128;
        let rank = (u128::from(self.count) * millionths).div_ceil(1_000_000) as u64;
        if rank >= self.count {
            return self.max;
        }
        let mut seen = 0_u64;
        let reached = self.buckets().find(|bucket| {
            seen = seen.saturating_add(bucket.count);
            seen >= rank
        });
        reached.map_or(self.max, |bucket| bucket.middle().clamp(self.min, self.max))
    }

    /// The buckets that hold something, in order.
    pub fn buckets(&self) -> impl Iterator<Item = Bucket> {
        let used = (self.first..).zip(&self.counts).filter(|(_, count)| **count > 0);
        used.map(|(index, &count)| Bucket {
            low: bucket_start(index),
            high: bucket_start(index + 1),
            count,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn of(values: &[u64]) -> Histogram {
        let mut histogram = Histogram::default();
        for value in values.iter() {
            histogram.record(*value);
        }
        histogram
    }

    fn durations() -> impl Strategy<Value = Vec<u64>> {
        prop::collection::vec(
            (any::<u64>(), 14..64_u32).prop_map(|(bits, shift)| bits >> shift),
            1..300,
        )
    }

    #[test]
    fn one_slow_call_in_a_thousand_is_above_p999() {
        let histogram = of(&[vec![100; 999], vec![9000]].concat());
        assert_eq!((histogram.percentile(99.9), histogram.percentile(99.91)), (100, 9000));
    }

    proptest! {
        #[test]
        fn percentiles_are_close_and_the_rest_exact(mut values in durations(), percent in 1..=100_usize) {
            let histogram = of(&values);
            values.sort_unstable();
            let exact = values[(values.len() * percent).div_ceil(100) - 1];
            prop_assert!(histogram.percentile(percent as f64).abs_diff(exact) <= exact / 250);
            prop_assert_eq!((histogram.min(), histogram.max()), (values[0], values[values.len() - 1]));
            prop_assert_eq!(histogram.total(), values.iter().sum::<u64>());
        }

        #[test]
        fn merging_equals_recording_together(first in durations(), second in durations()) {
            let mut merged = of(&first);
            merged.merge(&of(&second));
            prop_assert_eq!(merged, of(&[first, second].concat()));
        }
    }
}
