//! Turns a recorder's ticks into the monotonic clock that the kernel's events have.
//!
//! A time service may speed that clock up or slow it, so no one rate holds for a whole run. Both are
//! read side by side again and again, and a tick is placed between the two nearest readings.

use crate::os::clock::{Clock, Instant};
use crate::os::sys;

/// Past this many, the older half is thinned out.
const MAX_ANCHORS: usize = 1 << 14;

pub(super) struct Anchors {
    clock: Clock,
    /// Both their times ascend.
    all: Vec<Instant>,
    /// Where the last search ended.
    latest_used: usize,
}

impl Anchors {
    pub fn new(clock: Clock) -> Self {
        Self { clock, all: vec![clock.beside(sys::now)], latest_used: 0 }
    }

    pub fn latest(&self) -> Instant {
        self.all[self.all.len() - 1]
    }

    pub fn add(&mut self) {
        let (anchor, latest) = (self.clock.beside(sys::now), self.latest());
        if anchor.ticks > latest.ticks && anchor.nanos > latest.nanos {
            self.all.push(anchor);
        }
        if self.all.len() > MAX_ANCHORS {
            let recent = self.all.split_off(MAX_ANCHORS / 2);
            self.all = self.all.iter().copied().step_by(2).chain(recent).collect();
        }
    }

    #[inline]
    pub fn nanos(&mut self, ticks: u64) -> u64 {
        let holds_it = |pair: &[Instant]| (pair[0].ticks..pair[1].ticks).contains(&ticks);
        if !self.all.get(self.latest_used..self.latest_used + 2).is_some_and(holds_it) {
            self.latest_used = self.all.partition_point(|it| it.ticks <= ticks).saturating_sub(1);
        }
        let before = self.all[self.latest_used];
        let since = ticks.saturating_sub(before.ticks);
        before.nanos.saturating_add(match self.all.get(self.latest_used + 1) {
            Some(after) => {
                let share = since as f64 / (after.ticks - before.ticks) as f64;
                (share * (after.nanos - before.nanos) as f64) as u64
            }
            None => self.clock.nanos(since),
        })
    }
}
