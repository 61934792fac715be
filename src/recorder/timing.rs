//! The hot path: one call, recorded for every run that is listening.

use super::arena::Arena;
use super::clock::{self, to_nanos};
use super::layout::{RUNS, arena, cell, control, function, slot};
use crate::figures::{Histogram, Polls};
use crate::marker::function::Function;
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
    listed_at: u16,
    is_provisional: bool,
}

/// What the recorder keeps in a call's guard. Times are ticks.
#[derive(Default)]
pub(crate) struct Timing {
    /// A bit for each run that has a ticket.
    runs: u8,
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

    #[inline(always)]
    pub fn begin<'a>(&mut self, control: Control, arenas: impl Arenas<'a>, function: &Function) {
        // The slow first steps of every run come before the clock is read.
        let mut places = [None; RUNS];
        for (run, place) in places.iter_mut().enumerate() {
            if control.is_open(run) {
                *place = self.claim(control, arenas, run, function);
            }
        }
        if !self.is_active() {
            return;
        }
        self.start = control.now();
        self.polled_since = self.start;
        let call = core::ptr::from_ref(self).addr();
        for (run, place) in places.into_iter().enumerate() {
            let Some((arena, block, lane)) = place else { continue };
            match arena.open(block, lane, call, self.start) {
                Some(at) => self.tickets[run].listed_at = at as u16,
                None => arena.add(self.tickets[run].cell as usize + cell::UNLISTED, 1),
            }
            control.mind_heartbeat(run, arena, self.start);
        }
    }

    #[inline(always)]
    fn claim<'a>(
        &mut self,
        control: Control,
        arenas: impl Arenas<'a>,
        run: usize,
        function: &Function,
    ) -> Option<(Arena<'a>, usize, usize)> {
        let connected = arenas.connect(run);
        let arena = Arena(connected.unwrap_or_else(|| arenas.provisional(run)));
        let epoch = control.slot(run, slot::EPOCH).load(Relaxed) as u32;
        let block = match function.blocks[run].load(Relaxed) {
            _ if connected.is_none() => arena.register(function),
            cached if (cached >> 32) as u32 == epoch => Some(cached as u32 as usize),
            _ => register(arena, function, run, epoch),
        };
        let is_ignored = block.is_some_and(|block| arena.get(block + function::IGNORED) != 0);
        let lane =
            clock::lane(arena.get(arena::FLAGS)) & arena.get(arena::LANE_MASK) as u16 as usize;
        let place =
            block.filter(|_| !is_ignored).and_then(|block| Some((block, arena.cell(block, lane)?)));
        let Some((block, cell)) = place else {
            if !is_ignored {
                control.could_not_record(run, arena);
            }
            control.mind_heartbeat(run, arena, control.now());
            return None;
        };
        self.tickets[run] =
            Ticket { epoch, cell: cell as u32, listed_at: 0, is_provisional: connected.is_none() };
        self.runs |= 1 << run;
        Some((arena, block, lane))
    }

    #[inline]
    pub fn resume(&mut self, control: Control) {
        self.polled_since = control.now();
    }

    #[inline]
    pub fn suspend(&mut self, control: Control) {
        self.polls.add(control.now().saturating_sub(self.polled_since));
    }

    #[inline(always)]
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
        for (run, ticket) in self.tickets.iter().enumerate() {
            // Another epoch is another run, or the child of a fork: the call is the parent's.
            let is_valid = self.runs >> run & 1 != 0
                && control.slot(run, slot::EPOCH).load(Relaxed) as u32 == ticket.epoch;
            let words = || {
                if ticket.is_provisional {
                    Some(arenas.provisional(run))
                } else {
                    arenas.current(run)
                }
            };
            let Some(arena) = is_valid.then(words).flatten().map(Arena) else { continue };
            let (cell, tick) = (ticket.cell as usize, arena.get(arena::TICK));
            if arena.record(cell, unwound, to_nanos(now.saturating_sub(self.start), tick)).is_none()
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

#[cold]
fn register(arena: Arena, function: &Function, run: usize, epoch: u32) -> Option<usize> {
    let block = arena.register(function)?;
    function.blocks[run].store(u64::from(epoch) << 32 | block as u64, Relaxed);
    Some(block)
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

/// Records an empty function under this arena header. Returns what it measures and what each call
/// costs, in nanoseconds.
pub fn calibrate(header: &[u64; arena::HEADER_WORDS]) -> (u64, u64) {
    const CALLS: u64 = 200;
    let zeroes = core::iter::repeat_n(&0, 2 * arena::FIRST_BLOCK);
    let words: Vec<_> = header.iter().chain(zeroes).map(|word| AtomicU64::new(*word)).collect();
    let block = core::array::from_fn(|_| AtomicU64::new(0));
    let control = Control(&block);
    block[control::CLOCK].store(header[arena::CLOCK], Relaxed);
    control.slot(0, slot::EPOCH).store(1, Relaxed);
    control.set_gate(0, true);

    let function = Function::new("empty", 0, || "empty");
    let nanos = |ticks| to_nanos(ticks, header[arena::TICK]);
    let (mut floors, mut costs) = (Histogram::default(), Histogram::default());
    for _ in 0..15 {
        let start = control.now();
        let mut timing = Timing::default();
        for _ in 0..CALLS {
            timing = Timing::default();
            timing.begin(control, &words[..], &function);
            core::hint::black_box(&mut timing).end(control, &words[..], true, true);
        }
        costs.record(nanos(control.now().saturating_sub(start)) / CALLS);
        floors.record(nanos(timing.polls.busy));
    }
    (floors.percentile(50.0), costs.percentile(50.0))
}
