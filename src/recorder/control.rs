//! A control block: which runs record, and whether their tools are still there.

use super::arena::Arena;
use super::clock;
use super::layout::clock::COUNTER;
use super::layout::{RUNS, arena, control, slot};
use core::sync::atomic::{AtomicU64, Ordering::*};

/// How long a tool may be silent before the target stops recording for it.
const HEARTBEAT_NANOS: u64 = 2_000_000_000;

/// A control block. Its words are the layout's.
#[derive(Clone, Copy)]
pub(crate) struct Control<'a>(pub &'a [AtomicU64; control::WORDS]);

impl<'a> Control<'a> {
    #[inline(always)]
    pub(super) fn slot(self, run: usize, field: usize) -> &'a AtomicU64 {
        &self.0[control::SLOTS + run % RUNS * slot::WORDS + field]
    }

    /// The gate has one byte for each run.
    #[inline(always)]
    pub fn is_open(self, byte: usize) -> bool {
        self.0[control::GATE].load(Acquire).to_ne_bytes()[byte] != 0
    }

    /// The runs' bytes of the gate.
    #[inline(always)]
    pub(super) fn runs(self) -> u32 {
        self.0[control::GATE].load(Acquire).to_le() as u32 & 0x0101_0101
    }

    pub fn set_gate(self, byte: usize, is_open: bool) {
        let mut mask = [0; 8];
        mask[byte] = 1;
        let (gate, mask) = (&self.0[control::GATE], u64::from_ne_bytes(mask));
        if is_open {
            gate.fetch_or(mask, Release)
        } else {
            gate.fetch_and(!mask, Release)
        };
    }

    /// Whether the arena is still the slot's. Its tool may have wiped it, or died and left it to
    /// another, without ever hearing of this process.
    #[inline(always)]
    pub(super) fn owns(self, run: usize, arena: Arena) -> bool {
        arena.get(arena::RUN) == self.slot(run, slot::RUN).load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn lane(self, run: usize, arena: Arena) -> usize {
        clock::lane(self.slot(run, slot::FLAGS).load(Relaxed)) & arena.lane_mask()
    }

    #[inline(always)]
    pub(super) fn now(self) -> u64 {
        clock::now(self.0[control::CLOCK].load(Relaxed))
    }

    /// The time, if the clock is the CPU's counter.
    #[inline(always)]
    pub(super) fn counter(self) -> Option<u64> {
        (self.0[control::CLOCK].load(Relaxed) == COUNTER).then(|| clock::now(COUNTER))
    }

    #[inline(always)]
    pub(super) fn mind_heartbeat(self, run: usize, arena: Arena, now: u64) {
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
            arena.add(arena::LAPSES, 1);
            self.set_gate(run, false);
        }
    }

    /// For a call that is not recorded, which must still notice a tool that has gone.
    #[cold]
    pub(super) fn pass_over(self, run: usize, arena: Arena, is_lost: bool) {
        if is_lost {
            arena.add(arena::LOST, 1);
        }
        self.mind_heartbeat(run, arena, self.now());
    }
}
