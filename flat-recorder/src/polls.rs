//! The polls of futures.

/// The time that futures spent being polled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Polls {
    pub count: u64,
    pub busy: u64,
    pub longest: u64,
}

impl Polls {
    #[inline]
    pub fn add(&mut self, length: u64) {
        self.merge(&Self { count: 1, busy: length, longest: length });
    }

    /// The same in nanoseconds. `tick` is the nanoseconds in a tick, times 2^32.
    #[inline]
    pub fn in_nanos(&self, tick: u64) -> Self {
        let nanos = |ticks: u64| ((u128::from(ticks) * u128::from(tick)) >> 32) as u64;
        Self { count: self.count, busy: nanos(self.busy), longest: nanos(self.longest) }
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.busy = self.busy.saturating_add(other.busy);
        self.longest = self.longest.max(other.longest);
    }
}
