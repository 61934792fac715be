//! The hot path: one call, recorded for every run that is listening.
//!
//! Nearly every call is of a function that a single run has seen before. That case has code of its
//! own, which makes no call and so costs little more than its two readings of the clock.

use super::arena::Arena;
use super::clock::to_nanos;
use super::control::Control;
use super::layout::{RUNS, arena, cell, function, slot};
use crate::figures::Polls;
use crate::marker::function::Function;
use core::num::NonZeroU32;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Where a run's arena is, if it is ready. A trait, so that calibration runs this same code.
pub(crate) trait Arenas<'a>: Copy {
    /// May set the arena up first.
    fn connect(self, run: usize) -> Option<&'a [AtomicU64]>;
    fn current(self, run: usize) -> Option<&'a [AtomicU64]>;
    /// Where calls go that cannot wait for `connect`.
    fn provisional(self, run: usize) -> &'a [AtomicU64];
}

/// One run's claim on a call.
#[derive(Clone, Copy)]
struct Ticket {
    epoch: u32,
    cell: u32,
    /// Its place in the table of open calls, or 0.
    listed_at: u32,
    is_provisional: bool,
}

#[derive(Default)]
enum Claims<'a> {
    #[default]
    None,
    One {
        arena: Arena<'a>,
        epoch: &'a AtomicU64,
        ticket: Ticket,
    },
    Many([Option<Ticket>; RUNS]),
}

/// What the recorder keeps in a call's guard. Times are ticks.
#[derive(Default)]
pub(crate) struct Timing<'a> {
    claims: Claims<'a>,
    start: u64,
    /// When the present poll began, counted from `start`.
    polled_since: u64,
    polls: Polls,
}

impl<'a> Timing<'a> {
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        !matches!(self.claims, Claims::None)
    }

    #[inline(always)]
    pub fn begin(&mut self, control: Control<'a>, arenas: impl Arenas<'a>, function: &Function) {
        if self.begin_quickly(control, arenas, function).is_none() {
            self.begin_slowly(control, arenas, function);
        }
    }

    /// With `None`, it has left the arena as it was.
    #[inline(always)]
    fn begin_quickly(
        &mut self,
        control: Control<'a>,
        arenas: impl Arenas<'a>,
        function: &Function,
    ) -> Option<()> {
        let runs = NonZeroU32::new(control.runs()).filter(|runs| runs.is_power_of_two())?;
        let run = runs.trailing_zeros() as usize / 8;
        let epoch = control.slot(run, slot::EPOCH);
        let cached = function.blocks[run].load(Relaxed);
        ((cached >> 32) as u32 == epoch.load(Relaxed) as u32).then_some(())?;
        let (arena, block) = (Arena(arenas.current(run)?), cached as u32 as usize);
        let lane = arena.lane();
        let cell = arena.existing_cell(block, lane)? as u32;
        (arena.get(block + function::IGNORED) == 0).then_some(())?;
        let listed_at = arena.first_place(lane, core::ptr::from_ref(self).addr());
        let ticket = Ticket {
            epoch: (cached >> 32) as u32,
            cell,
            listed_at: listed_at as u32,
            is_provisional: false,
        };
        self.claims = Claims::One { arena, epoch, ticket };
        self.start = control.counter()?;
        (self.start < control.slot(run, slot::CHECK_AT).load(Relaxed)).then_some(())?;
        arena.open_at(listed_at, block, self.start)
    }

    #[inline(never)]
    fn begin_slowly(&mut self, control: Control<'a>, arenas: impl Arenas<'a>, function: &Function) {
        let mut tickets = [None; RUNS];
        for (run, ticket) in tickets.iter_mut().enumerate().filter(|(run, _)| control.is_open(*run))
        {
            *ticket = self.claim(control, arenas, run, function);
        }
        self.claims =
            if tickets.iter().any(Option::is_some) { Claims::Many(tickets) } else { Claims::None };
    }

    /// Each run reads the clock after its own slow first steps, and the last reading is the start.
    fn claim(
        &mut self,
        control: Control,
        arenas: impl Arenas<'a>,
        run: usize,
        function: &Function,
    ) -> Option<Ticket> {
        let epoch = control.slot(run, slot::EPOCH).load(Relaxed) as u32;
        let cached = function.blocks[run].load(Relaxed);
        let connected = arenas.connect(run);
        let arena = Arena(connected.unwrap_or_else(|| arenas.provisional(run)));
        let block = match connected {
            Some(_) if (cached >> 32) as u32 == epoch => Some(cached as u32 as usize),
            Some(_) => arena.register(function).inspect(|block| {
                function.blocks[run].store(u64::from(epoch) << 32 | *block as u64, Relaxed)
            }),
            None => arena.register(function),
        };
        let lane = arena.lane();
        let is_ignored = block.is_some_and(|block| arena.get(block + function::IGNORED) != 0);
        let Some((block, cell)) =
            block.filter(|_| !is_ignored).and_then(|block| Some((block, arena.cell(block, lane)?)))
        else {
            control.pass_over(run, arena, !is_ignored);
            return None;
        };
        self.start = control.now();
        let listed_at = arena.open(block, lane, core::ptr::from_ref(self).addr(), self.start);
        if listed_at.is_none() {
            arena.add(cell + cell::UNLISTED, 1);
        }
        control.mind_heartbeat(run, arena, self.start);
        Some(Ticket {
            epoch,
            cell: cell as u32,
            listed_at: listed_at.unwrap_or(0) as u32,
            is_provisional: connected.is_none(),
        })
    }

    #[inline]
    fn elapsed(&self, control: Control) -> u64 {
        control.now().saturating_sub(self.start)
    }

    #[inline]
    pub fn resume(&mut self, control: Control) {
        self.polled_since = self.elapsed(control);
    }

    #[inline]
    pub fn suspend(&mut self, control: Control) {
        self.polls.add(self.elapsed(control).saturating_sub(self.polled_since));
    }

    #[inline(always)]
    pub fn end(
        &mut self,
        control: Control<'a>,
        arenas: impl Arenas<'a>,
        is_future: bool,
        unwound: bool,
    ) {
        if is_future || unwound || self.end_quickly().is_none() {
            self.end_slowly(control, arenas, is_future, unwound);
        }
    }

    /// With `None`, it has done nothing.
    #[inline(always)]
    pub fn end_quickly(&self) -> Option<()> {
        let Claims::One { arena, epoch, ticket } = &self.claims else { return None };
        let ticks = super::clock::now(super::layout::clock::COUNTER).checked_sub(self.start)?;
        (epoch.load(Relaxed) as u32 == ticket.epoch).then_some(())?;
        arena.record::<false>(
            ticket.cell as usize,
            false,
            to_nanos(ticks, arena.get(arena::TICK)),
        )?;
        arena.close(ticket.listed_at as usize);
        Some(())
    }

    #[inline(never)]
    fn end_slowly(
        &mut self,
        control: Control<'a>,
        arenas: impl Arenas<'a>,
        is_future: bool,
        unwound: bool,
    ) {
        if !self.is_active() {
            return;
        }
        let ticks = self.elapsed(control);
        self.polls.add(ticks.saturating_sub(self.polled_since));
        for run in 0..RUNS {
            let current = control.slot(run, slot::EPOCH);
            let ticket = match self.claims {
                Claims::Many(tickets) => tickets[run],
                Claims::One { epoch, ticket, .. } if core::ptr::eq(epoch, current) => Some(ticket),
                _ => None,
            };
            // Another epoch is another run, or the child of a fork: the call is the parent's.
            let Some(ticket) = ticket.filter(|ticket| ticket.epoch == current.load(Relaxed) as u32)
            else {
                continue;
            };
            let words = if ticket.is_provisional {
                Some(arenas.provisional(run))
            } else {
                arenas.current(run)
            };
            let Some(arena) = words.map(Arena) else { continue };

            let (cell, tick) = (ticket.cell as usize, arena.get(arena::TICK));
            if arena.record::<true>(cell, unwound, to_nanos(ticks, tick)).is_none() {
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
