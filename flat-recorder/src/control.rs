//! A control block: which runs record, and whether their tools are still there.

use crate::arena::Arena;
use crate::clock;
use crate::layout::{RUNS, arena, control, slot};
use core::sync::atomic::{AtomicU64, Ordering::*};

/// How long a tool may be silent before the target stops recording for it.
const HEARTBEAT_NANOS: u64 = 2_000_000_000;

/// A control block. Its words are the layout's.
#[derive(Clone, Copy)]
pub struct Control<'a>(pub &'a [AtomicU64; control::WORDS]);

impl<'a> Control<'a> {
    #[inline(always)]
    pub fn slot(self, run: usize, field: usize) -> &'a AtomicU64 {
        &self.0[control::SLOTS + run % RUNS * slot::WORDS + field]
    }

    #[inline(always)]
    pub fn is_enabled(self, run: usize) -> bool {
        self.0[control::ENABLE_MASK].load(Acquire).to_ne_bytes()[run] != 0
    }

    /// Bit `8 * n` is set while slot `n` records.
    #[inline(always)]
    pub fn enabled_runs(self) -> u32 {
        self.0[control::ENABLE_MASK].load(Acquire).to_le() as u32 & 0x0101_0101
    }

    pub fn set_enabled(self, run: usize, is_enabled: bool) {
        let mut bytes = [0; 8];
        bytes[run] = 1;
        let (mask, bit) = (&self.0[control::ENABLE_MASK], u64::from_ne_bytes(bytes));
        if is_enabled {
            mask.fetch_or(bit, Release);
        } else {
            mask.fetch_and(!bit, Release);
        }
    }

    /// Whether the arena is still the slot's. Its tool may have wiped it, or died and left it to
    /// another, without ever hearing of this process.
    #[inline(always)]
    pub fn owns(self, run: usize, arena: Arena) -> bool {
        arena.get(arena::RUN) == self.slot(run, slot::RUN).load(Relaxed)
    }

    #[inline(always)]
    pub fn has_program(self, run: usize) -> bool {
        self.slot(run, slot::FLAGS).load(Relaxed) & arena::FLAG_HAS_PROGRAM != 0
    }

    #[inline(always)]
    pub(super) fn shard(self, run: usize, arena: Arena) -> usize {
        clock::shard(self.slot(run, slot::FLAGS).load(Relaxed)) & arena.shard_mask()
    }

    /// One of [`crate::layout::clock`].
    #[inline(always)]
    pub fn clock(self) -> u64 {
        self.0[control::CLOCK].load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn check_heartbeat_if_due(self, run: usize, arena: Arena, now: u64) {
        if now >= self.slot(run, slot::CHECK_AT).load(Relaxed) {
            self.check_heartbeat(run, arena, now);
        }
    }

    /// Stops recording for a tool that has gone. Each process keeps its own time, so this works
    /// across time namespaces.
    #[cold]
    fn check_heartbeat(self, run: usize, arena: Arena, now: u64) {
        let check_at = self.slot(run, slot::CHECK_AT);
        let period = ((u128::from(HEARTBEAT_NANOS) << 32)
            / u128::from(arena.get(arena::TICK).max(1))) as u64;
        let is_elected = check_at
            .fetch_update(Relaxed, Relaxed, |due| (now >= due).then(|| now.saturating_add(period)))
            .is_ok();
        let heartbeat = arena.get(arena::HEARTBEAT);
        if is_elected && self.slot(run, slot::SEEN_HEARTBEAT).swap(heartbeat, Relaxed) == heartbeat
        {
            arena.add(arena::HEARTBEAT_TIMEOUTS, 1);
            self.set_enabled(run, false);
        }
    }
}
