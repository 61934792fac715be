//! The hot path: one call, recorded for every run that is listening.

use super::arena::Arena;
use super::clock::{self, to_nanos};
use super::layout::clock::COUNTER;
use super::layout::{RUNS, arena, cell, control, function, slot};
use crate::figures::{Histogram, Polls};
use crate::marker::function::Function;
use core::num::NonZeroU32;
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

    /// Zero unless something records. An idle call pays for this load, so it orders nothing.
    #[inline(always)]
    pub fn gate(self) -> u64 {
        self.0[control::GATE].load(Relaxed)
    }

    /// The gate has one byte for each run, and the last for hooks.
    #[inline(always)]
    pub fn is_open(self, byte: usize) -> bool {
        self.0[control::GATE].load(Acquire).to_ne_bytes()[byte] != 0
    }

    /// The runs' bytes of the gate.
    #[inline(always)]
    fn runs(self) -> u32 {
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

    #[inline(always)]
    pub(super) fn now(self) -> u64 {
        clock::now(self.0[control::CLOCK].load(Relaxed))
    }

    /// The time, if the clock is the CPU's counter.
    #[inline(always)]
    fn counter(self) -> Option<u64> {
        (self.0[control::CLOCK].load(Relaxed) == COUNTER).then(|| clock::now(COUNTER))
    }

    #[inline(always)]
    fn mind_heartbeat(self, run: usize, arena: Arena, now: u64) {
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
    fn pass_over(self, run: usize, arena: Arena, is_lost: bool) {
        if is_lost {
            self.could_not_record(run, arena);
        }
        self.mind_heartbeat(run, arena, self.now());
    }

    #[cold]
    fn could_not_record(self, run: usize, arena: Arena) {
        // A tool that detaches wipes the shared arena.
        match arena.get(arena::RUN) {
            0 => self.set_gate(run, false),
            _ => arena.add(arena::LOST, 1),
        }
    }
}

/// Where a run's arena is, if it is ready. A trait, so that calibration runs this same code.
pub(crate) trait Arenas<'a>: Copy {
    /// May set the arena up first.
    fn connect(self, run: usize) -> Option<&'a [AtomicU64]>;
    fn current(self, run: usize) -> Option<&'a [AtomicU64]>;
    /// Where calls go that cannot wait for `connect`.
    fn provisional(self, run: usize) -> &'a [AtomicU64];
}

/// One run's claim on a call.
#[derive(Clone, Copy, Default)]
struct Ticket {
    epoch: u32,
    cell: u32,
    /// Its place in the table of open calls, or 0.
    listed_at: u32,
}

/// What the recorder keeps in a call's guard. Times are ticks.
#[derive(Default)]
pub(crate) struct Timing {
    /// A byte for each run, set if it has a ticket.
    runs: u32,
    /// The same for the tickets that are for a provisional arena.
    provisional: u32,
    start: u64,
    tickets: [Ticket; RUNS],
    polled_since: u64,
    polls: Polls,
}

impl Timing {
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.runs != 0
    }

    /// The usual case: one run, on the counter, that has seen this function on this lane before.
    /// It makes no call, so it saves no registers. With `None`, it has done nothing.
    #[inline(always)]
    pub fn begin_quickly<'a>(
        &mut self,
        control: Control,
        arenas: impl Arenas<'a>,
        function: &Function,
    ) -> Option<()> {
        let runs = control.runs();
        let run = only_run(runs)?;
        let epoch = control.slot(run, slot::EPOCH).load(Relaxed) as u32;
        let cached = function.blocks[run].load(Relaxed);
        let (arena, block) = (Arena(arenas.current(run)?), cached as u32 as usize);
        let (lane, is_wanted) = (arena.lane(), arena.get(block + function::IGNORED) == 0);
        let cell = arena
            .existing_cell(block, lane)
            .filter(|_| (cached >> 32) as u32 == epoch && is_wanted)?;
        let start = control
            .counter()
            .filter(|now| *now < control.slot(run, slot::CHECK_AT).load(Relaxed))?;
        let listed_at =
            arena.open::<false>(block, lane, core::ptr::from_ref(self).addr(), start)? as u32;
        (self.runs, self.start, self.polled_since) = (runs, start, start);
        self.tickets[run] = Ticket { epoch, cell: cell as u32, listed_at };
        Some(())
    }

    /// The counterpart of [`Self::begin_quickly`], for a plain call that returns.
    #[inline(always)]
    pub fn end_quickly<'a>(&self, control: Control, arenas: impl Arenas<'a>) -> Option<()> {
        let ticks = control.counter()?.saturating_sub(self.start);
        let run = only_run(self.runs).filter(|_| self.provisional == 0)?;
        let ticket = &self.tickets[run];
        let is_valid = control.slot(run, slot::EPOCH).load(Relaxed) as u32 == ticket.epoch;
        let arena = Arena(arenas.current(run).filter(|_| is_valid && ticket.listed_at != 0)?);
        arena.record::<false>(
            ticket.cell as usize,
            false,
            to_nanos(ticks, arena.get(arena::TICK)),
        )?;
        arena.close(ticket.listed_at as usize);
        Some(())
    }

    #[inline(never)]
    pub fn begin<'a>(&mut self, control: Control, arenas: impl Arenas<'a>, function: &Function) {
        for run in each_run(control.runs()) {
            self.begin_run(control, arenas, run, function);
        }
        self.polled_since = self.start;
    }

    /// Each run reads the clock after its own slow first steps, and the last reading is the start.
    #[inline(always)]
    fn begin_run<'a>(
        &mut self,
        control: Control,
        arenas: impl Arenas<'a>,
        run: usize,
        function: &Function,
    ) {
        let epoch = control.slot(run, slot::EPOCH).load(Relaxed) as u32;
        let cached = function.blocks[run].load(Relaxed);
        let connected = arenas.connect(run);
        let arena = Arena(connected.unwrap_or_else(|| arenas.provisional(run)));
        let block = match connected {
            Some(_) if (cached >> 32) as u32 == epoch => cached as u32 as usize,
            _ => arena.register(function).unwrap_or(0),
        };
        let found = u64::from(epoch) << 32 | block as u64;
        if block != 0 && connected.is_some() && cached != found {
            function.blocks[run].store(found, Relaxed);
        }
        let lane = arena.lane();
        let is_wanted = block != 0 && arena.get(block + function::IGNORED) == 0;
        let Some(cell) = is_wanted.then(|| arena.cell(block, lane)).flatten() else {
            return control.pass_over(run, arena, block == 0 || is_wanted);
        };
        self.tickets[run] = Ticket { epoch, cell: cell as u32, listed_at: 0 };
        self.provisional |= u32::from(connected.is_none()) << (8 * run);
        self.runs |= 1 << (8 * run);

        self.start = control.now();
        match arena.open::<true>(block, lane, core::ptr::from_ref(self).addr(), self.start) {
            Some(at) => self.tickets[run].listed_at = at as u32,
            None => arena.add(cell + cell::UNLISTED, 1),
        }
        control.mind_heartbeat(run, arena, self.start);
    }

    #[inline]
    pub fn resume(&mut self, control: Control) {
        self.polled_since = control.now();
    }

    #[inline]
    pub fn suspend(&mut self, control: Control) {
        self.polls.add(control.now().saturating_sub(self.polled_since));
    }

    #[inline(never)]
    pub fn end<'a>(
        &mut self,
        control: Control,
        arenas: impl Arenas<'a>,
        is_future: bool,
        unwound: bool,
    ) {
        let now = control.now();
        if is_future {
            self.polls.add(now.saturating_sub(self.polled_since));
        }
        for run in each_run(self.runs) {
            let ticket = &self.tickets[run];
            // Another epoch is another run, or the child of a fork: the call is the parent's.
            let is_valid = control.slot(run, slot::EPOCH).load(Relaxed) as u32 == ticket.epoch;
            let words = if self.provisional >> (8 * run) & 1 != 0 {
                Some(arenas.provisional(run))
            } else {
                arenas.current(run)
            };
            let Some(arena) = words.filter(|_| is_valid).map(Arena) else { continue };
            let (cell, tick) = (ticket.cell as usize, arena.get(arena::TICK));
            if arena
                .record::<true>(cell, unwound, to_nanos(now.saturating_sub(self.start), tick))
                .is_none()
            {
                control.could_not_record(run, arena);
            } else if is_future && !unwound {
                let Polls { count, busy, longest } = self.polls;
                arena.record_polls(
                    cell,
                    Polls { count, busy: to_nanos(busy, tick), longest: to_nanos(longest, tick) },
                );
            }
            match ticket.listed_at {
                0 => arena.add(cell + cell::UNLISTED, u64::MAX),
                at => arena.close(at as usize),
            }
        }
    }
}

/// The runs whose byte is set, in little-endian order.
#[inline(always)]
fn each_run(mut runs: u32) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let run = NonZeroU32::new(runs)?.trailing_zeros() as usize / 8;
        runs &= runs - 1;
        Some(run)
    })
}

#[inline(always)]
fn only_run(runs: u32) -> Option<usize> {
    (runs & runs.wrapping_sub(1) == 0)
        .then_some(NonZeroU32::new(runs)?.trailing_zeros() as usize / 8)
}

impl<'a> Arenas<'a> for &'a [AtomicU64] {
    fn connect(self, _: usize) -> Option<Self> {
        Some(self)
    }

    fn provisional(self, _: usize) -> Self {
        self
    }

    fn current(self, _: usize) -> Option<Self> {
        Some(self)
    }
}

/// Records an empty function under this arena header. Returns the arena, which shows what it
/// measures, and the nanoseconds that each call costs.
pub fn calibrate(header: &[u64; arena::HEADER_WORDS]) -> (Vec<u64>, u64) {
    const CALLS: u64 = 200;
    let zeroes = core::iter::repeat_n(&0, 2 * arena::FIRST_BLOCK);
    let words: Vec<_> = header.iter().chain(zeroes).map(|word| AtomicU64::new(*word)).collect();
    let block = core::array::from_fn(|_| AtomicU64::new(0));
    let control = Control(&block);
    block[control::CLOCK].store(header[arena::CLOCK], Relaxed);
    control.slot(0, slot::EPOCH).store(1, Relaxed);
    control.set_gate(0, true);

    let function = Function::new("empty", 0, || "empty");
    let call = || {
        let mut timing = Timing::default();
        timing
            .begin_quickly(control, &words[..], &function)
            .unwrap_or_else(|| timing.begin(control, &words[..], &function));
        let timing = core::hint::black_box(&mut timing);
        timing
            .end_quickly(control, &words[..])
            .unwrap_or_else(|| timing.end(control, &words[..], false, false));
    };
    let mut costs = Histogram::default();
    for _ in 0..15 {
        let start = control.now();
        (0..CALLS).for_each(|_| call());
        costs.record(to_nanos(control.now().saturating_sub(start), header[arena::TICK]) / CALLS);
    }
    (Vec::from_iter(words.into_iter().map(AtomicU64::into_inner)), costs.percentile(50.0))
}
