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

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.busy = self.busy.saturating_add(other.busy);
        self.longest = self.longest.max(other.longest);
    }
}
