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

/// Where a run's arena is. A trait, so that calibration runs this same code.
pub(crate) trait Arenas<'a>: Copy {
    fn current(self, run: usize) -> Option<&'a [AtomicU64]>;
}

/// One run's claim on a call.
#[derive(Clone, Copy)]
struct Ticket {
    epoch: u32,
    cell: u32,
    /// Its place in the table of open calls, or 0.
    listed_at: u32,
    /// The low half of the run's id, since the arena may pass to another run during the call.
    run_id: u32,
}

impl Ticket {
    #[inline(always)]
    fn is_for(&self, arena: Arena) -> bool {
        arena.get(arena::RUN) as u32 == self.run_id
    }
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
        if !control.owns(run, arena) {
            return None;
        }
        let lane = control.lane(run, arena);
        let cell = arena.existing_cell(block, lane)? as u32;
        (arena.get(block + function::IGNORED) == 0).then_some(())?;
        let listed_at = arena.first_place(lane, core::ptr::from_ref(self).addr());
        let ticket = Ticket {
            epoch: (cached >> 32) as u32,
            cell,
            listed_at: listed_at as u32,
            run_id: control.slot(run, slot::RUN).load(Relaxed) as u32,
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
        let arena = Arena(arenas.current(run)?);
        if !control.owns(run, arena) {
            control.set_gate(run, false);
            return None;
        }
        let block = if (cached >> 32) as u32 == epoch {
            Some(cached as u32 as usize)
        } else {
            arena.register(function).inspect(|block| {
                function.blocks[run].store(u64::from(epoch) << 32 | *block as u64, Relaxed)
            })
        };
        let lane = control.lane(run, arena);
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
            run_id: control.slot(run, slot::RUN).load(Relaxed) as u32,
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
        if epoch.load(Relaxed) as u32 != ticket.epoch || !ticket.is_for(*arena) {
            return None;
        }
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
            let Some(arena) = arenas.current(run).map(Arena).filter(|arena| ticket.is_for(*arena))
            else {
                continue;
            };

            let (cell, tick) = (ticket.cell as usize, arena.get(arena::TICK));
            if arena.record::<true>(cell, unwound, to_nanos(ticks, tick)).is_none() {
                arena.add(arena::LOST, 1);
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
