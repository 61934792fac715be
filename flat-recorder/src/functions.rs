//! What the recorder knows of a function.

use crate::layout::RUNS;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A function whose calls are recorded.
pub trait Function {
    /// The name of its markers, without `__entry`.
    fn stem(&self) -> &str;

    fn path(&self) -> &str;

    /// The names of its arguments, separated by commas.
    fn argument_names(&self) -> &str;

    /// The bits of [`crate::layout::function::FLAGS`].
    fn flags(&self) -> u64;

    fn positions(&self) -> &PositionCache;
}

/// Where a function is in each run's arena, which spares looking it up by name at each call.
#[derive(Default)]
pub struct PositionCache([AtomicU64; RUNS]);

impl PositionCache {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; RUNS])
    }

    /// The position, if it was stored in this epoch of the slot.
    #[inline(always)]
    pub fn get(&self, run: usize, epoch: u32) -> Option<usize> {
        let entry = self.0[run].load(Relaxed);
        if (entry >> 32) as u32 == epoch { Some(entry as u32 as usize) } else { None }
    }

    pub fn set(&self, run: usize, epoch: u32, position: usize) {
        self.0[run].store(u64::from(epoch) << 32 | position as u64, Relaxed);
    }
}
