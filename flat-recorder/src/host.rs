//! What the recorder needs from the program that it runs in.

use crate::control::Control;
use crate::layout::clock;
use core::sync::atomic::AtomicU64;

/// Provides the recorder's memory, and the one clock that takes a C library.
pub trait Host<'a>: Copy {
    fn control(self) -> Control<'a>;

    /// The arena of the run in this slot, if it has one.
    fn arena(self, run: usize) -> Option<&'a [AtomicU64]>;

    /// The monotonic clock in nanoseconds.
    fn monotonic(self) -> u64;

    /// The time on the clock that the runs have chosen, in its own ticks.
    #[inline(always)]
    fn now(self) -> u64 {
        if self.control().clock() == clock::COUNTER {
            crate::clock::counter()
        } else {
            self.monotonic()
        }
    }
}
