//! The one grid of buckets. Saved results and deployed services depend on it: it cannot change.
//!
//! Below 256 ns a bucket is 1 ns wide. Above, each doubling has 128 buckets, so a bucket is never
//! wider than 0.8% of its start.

/// Each doubling has two to the power of this many buckets.
pub const PRECISION_BITS: u32 = 7;

/// The number of buckets that cover all of `u64`.
pub const BUCKETS: usize = ((64 - PRECISION_BITS + 1) << PRECISION_BITS) as usize;

/// How many low bits of a value its bucket ignores.
#[inline]
fn ignored_bits(nanos: u64) -> u32 {
    (nanos | 1 << PRECISION_BITS).ilog2() - PRECISION_BITS
}

/// The bucket that holds a value.
#[inline]
pub fn bucket_index(nanos: u64) -> usize {
    let shift = ignored_bits(nanos);
    ((shift as usize) << PRECISION_BITS) + (nanos >> shift) as usize
}

/// By how much a value exceeds its bucket's start.
#[inline]
pub fn bucket_excess(nanos: u64) -> u64 {
    nanos & ((1 << ignored_bits(nanos)) - 1)
}

/// The least value in a bucket; `u64::MAX` past the last one.
#[inline]
pub fn bucket_start(index: usize) -> u64 {
    if index >= BUCKETS {
        return u64::MAX;
    }
    let shift = (index >> PRECISION_BITS).saturating_sub(1);
    ((index - (shift << PRECISION_BITS)) as u64) << shift
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grid_is_as_published_and_has_no_gaps() {
        assert_eq!([0, 255, 256, 258, 1_000_000].map(bucket_index), [0, 255, 256, 257, 1780]);
        assert_eq!(bucket_index(u64::MAX), BUCKETS - 1);
        for index in 0..BUCKETS {
            assert_eq!(bucket_index(bucket_start(index)), index);
            assert_eq!(bucket_index(bucket_start(index + 1) - 1), index);
        }
    }
}
