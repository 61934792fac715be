//! The hot path: one call, recorded for every run that is listening.
//!
//! Nearly every call is of a function that a single run has seen before. That case has code of its
//! own, which makes no call and so costs little more than its two readings of the clock.

mod scripted;

pub use scripted::reads_arguments;

use crate::arena::Arena;
use crate::clock::{counter, to_nanos};
use crate::functions::Function;
use crate::host::{Arguments, Host};
use crate::layout::{RUNS, arena, cell, clock, function, slot};
use crate::outcome::Outcome;
use crate::polls::Polls;
use crate::script::calls::Ending;
use crate::script::layout::step;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Where one run will count a call that is under way.
#[derive(Clone, Copy)]
struct Ticket {
    epoch: u32,
    /// Its cell. Under a script, this is its group's node.
    cell: u32,
    /// Its place in the table of open calls, or 0 if that had no room.
    listed_at: u32,
    /// The low half of the run's id, since the arena may pass to another run during the call.
    run_id: u32,
    /// Under a script, its function's binding, and its place in a tree. Otherwise both are 0.
    binding: u32,
    tree: u32,
}

impl Ticket {
    /// No run's id is even.
    const NONE: Self = Self { epoch: 0, cell: 0, listed_at: 0, run_id: 0, binding: 0, tree: 0 };

    #[inline(always)]
    fn is_for(&self, arena: Arena) -> bool {
        arena.get(arena::RUN) as u32 == self.run_id
    }
}

enum Tickets<'a> {
    None,
    /// The call began on the fast path, which keeps all that its end needs.
    One {
        arena: Arena<'a>,
        epoch: &'a AtomicU64,
        ticket: Ticket,
    },
    /// Only the run in this slot records it.
    Single(usize, Ticket),
    /// By slot.
    Many([Ticket; RUNS]),
}

/// One call. Times are ticks.
pub struct Timing<'a> {
    tickets: Tickets<'a>,
    /// No other call that is under way in the process has it.
    id: usize,
    start: u64,
    /// Under a script, the shard in which it began. Some CPUs take 20 ns to say which they are.
    shard: usize,
    /// When the present poll began, counted from `start`, or [`SUSPENDED`].
    polled_since: u64,
    polls: Polls,
}

const SUSPENDED: u64 = u64::MAX;

impl<'a> Timing<'a> {
    #[inline(always)]
    pub fn new(id: usize) -> Self {
        let polls = Polls::default();
        Self { tickets: Tickets::None, id, start: 0, shard: 0, polled_since: 0, polls }
    }

    #[inline(always)]
    pub fn id(&self) -> usize {
        self.id
    }

    /// Whether some run is recording this call.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        !matches!(self.tickets, Tickets::None)
    }

    /// `runs` are some of the [enabled ones](crate::control::Control::enabled_runs).
    #[inline(always)]
    pub fn begin(
        &mut self,
        host: impl Host<'a>,
        runs: u32,
        function: &impl Function,
        args: impl Arguments,
    ) {
        let run = runs.trailing_zeros() as usize / 8;
        let begun = if !runs.is_power_of_two() {
            None
        } else if host.control().has_program(run) {
            self.begin_usually(host, run, function, args)
        } else {
            self.begin_quickly(host, run, function)
        };
        if begun.is_none() {
            self.begin_slowly(host, runs, function, args);
        }
    }

    /// With `None`, it has left the arena as it was.
    #[inline(always)]
    fn begin_quickly(
        &mut self,
        host: impl Host<'a>,
        run: usize,
        function: &impl Function,
    ) -> Option<()> {
        let control = host.control();
        let epoch = control.slot(run, slot::EPOCH);
        let present_epoch = epoch.load(Relaxed) as u32;
        let block = function.positions().get(run, present_epoch)?;
        let arena = Arena(host.arena(run)?);
        if !control.owns(run, arena) {
            return None;
        }
        let shard = control.shard(run, arena);
        let cell = arena.existing_cell(block, shard)? as u32;
        if arena.get(block + function::IGNORED) != 0 || control.clock() != clock::COUNTER {
            return None;
        }
        let listed_at = arena.first_place(shard, self.id);
        let ticket = Ticket {
            epoch: present_epoch,
            cell,
            listed_at: listed_at as u32,
            run_id: control.slot(run, slot::RUN).load(Relaxed) as u32,
            ..Ticket::NONE
        };
        self.tickets = Tickets::One { arena, epoch, ticket };
        self.start = counter();
        if self.start >= control.slot(run, slot::CHECK_AT).load(Relaxed) {
            return None;
        }
        arena.open_at(listed_at, block, self.start)
    }

    #[inline(never)]
    fn begin_slowly(
        &mut self,
        host: impl Host<'a>,
        runs: u32,
        function: &impl Function,
        args: impl Arguments,
    ) {
        if runs.is_power_of_two() {
            let run = runs.trailing_zeros() as usize / 8;
            let ticket = self.begin_in_run(host, run, function, args);
            self.tickets = ticket.map_or(Tickets::None, |ticket| Tickets::Single(run, ticket));
        } else {
            self.begin_in_all(host, runs, function, args);
        }
    }

    #[inline(never)]
    fn begin_in_all(
        &mut self,
        host: impl Host<'a>,
        runs: u32,
        function: &impl Function,
        args: impl Arguments,
    ) {
        let mut tickets = [Ticket::NONE; RUNS];
        for (run, ticket) in tickets.iter_mut().enumerate() {
            if runs >> (8 * run) & 1 != 0 {
                *ticket = self.begin_in_run(host, run, function, args).unwrap_or(Ticket::NONE);
            }
        }
        let has_any = tickets.iter().any(|ticket| ticket.run_id != 0);
        self.tickets = if has_any { Tickets::Many(tickets) } else { Tickets::None };
    }

    /// Each run reads the clock after its own slow first steps, and the last reading is the start.
    #[inline(always)]
    fn begin_in_run(
        &mut self,
        host: impl Host<'a>,
        run: usize,
        function: &impl Function,
        args: impl Arguments,
    ) -> Option<Ticket> {
        let control = host.control();
        let arena = Arena(host.arena(run)?);
        if !control.owns(run, arena) {
            control.set_enabled(run, false);
            return None;
        }
        if control.has_program(run) {
            self.begin_by_script(host, run, arena, function, args)
        } else {
            self.begin_plainly(host, run, arena, function)
        }
    }

    #[inline(never)]
    fn begin_plainly(
        &mut self,
        host: impl Host<'a>,
        run: usize,
        arena: Arena,
        function: &impl Function,
    ) -> Option<Ticket> {
        let control = host.control();
        let epoch = control.slot(run, slot::EPOCH).load(Relaxed) as u32;
        let block = function.positions().get(run, epoch).or_else(|| {
            let block = arena.register(function)?;
            function.positions().set(run, epoch, block);
            Some(block)
        });
        let shard = control.shard(run, arena);
        let is_ignored = block.is_some_and(|block| arena.get(block + function::IGNORED) != 0);
        let cell = if is_ignored { None } else { block.and_then(|block| arena.cell(block, shard)) };
        let (Some(block), Some(cell)) = (block, cell) else {
            if !is_ignored {
                arena.add(arena::LOST, 1);
            }
            // A call that is not recorded must still notice a tool that has gone.
            control.check_heartbeat_if_due(run, arena, host.now());
            return None;
        };
        self.start = host.now();
        let listed_at = arena.open(block, shard, self.id, self.start);
        if listed_at.is_none() {
            arena.add(cell + cell::UNLISTED, 1);
        }
        control.check_heartbeat_if_due(run, arena, self.start);
        Some(Ticket {
            epoch,
            cell: cell as u32,
            listed_at: listed_at.unwrap_or(0) as u32,
            run_id: control.slot(run, slot::RUN).load(Relaxed) as u32,
            ..Ticket::NONE
        })
    }

    #[inline]
    fn elapsed(&self, host: impl Host<'a>) -> u64 {
        host.now().saturating_sub(self.start)
    }

    /// A future is polled again.
    #[inline]
    pub fn resume(&mut self, host: impl Host<'a>) {
        self.tell_scripts_of_poll(host, true);
        self.polled_since = self.elapsed(host);
    }

    /// A future's poll returns `Pending`.
    #[inline]
    pub fn suspend(&mut self, host: impl Host<'a>) {
        self.polls.add(self.elapsed(host).saturating_sub(self.polled_since));
        self.polled_since = SUSPENDED;
        self.tell_scripts_of_poll(host, false);
    }

    #[inline(always)]
    pub fn end(
        &mut self,
        host: impl Host<'a>,
        is_future: bool,
        outcome: Outcome,
        result: impl Arguments,
    ) {
        let is_usual = !is_future && outcome == Outcome::Completed;
        if !self.is_active() || is_usual && self.end_quickly().is_some() {
            return;
        }
        let ticks = self.elapsed(host);
        if !is_usual || self.end_usually(host, ticks).is_none() {
            self.end_slowly(host, ticks, is_future, outcome, result);
        }
    }

    /// Ends a plain call that has returned. With `None`, it has done nothing.
    #[inline(always)]
    pub fn end_quickly(&self) -> Option<()> {
        let Tickets::One { arena, epoch, ticket } = &self.tickets else {
            return (!self.is_active()).then_some(());
        };
        let ticks = counter().checked_sub(self.start)?;
        if epoch.load(Relaxed) as u32 != ticket.epoch || !ticket.is_for(*arena) {
            return None;
        }
        let nanos = to_nanos(ticks, arena.get(arena::TICK));
        arena.record::<false>(ticket.cell as usize, Outcome::Completed, nanos)?;
        arena.close(ticket.listed_at as usize);
        Some(())
    }

    #[inline(never)]
    fn end_slowly(
        &mut self,
        host: impl Host<'a>,
        ticks: u64,
        is_future: bool,
        outcome: Outcome,
        result: impl Arguments,
    ) {
        if is_future && self.polled_since != SUSPENDED {
            self.polls.add(ticks.saturating_sub(self.polled_since));
        }
        let ending = Ending {
            step: if outcome == Outcome::Unwound { step::UNWOUND } else { step::COMPLETED },
            has_failed: outcome == Outcome::Failed,
            start: self.start,
            ticks,
            polls: is_future.then_some(&self.polls),
        };
        for run in self.runs() {
            match self.valid_ticket(host, run) {
                Some((arena, ticket)) if ticket.binding != 0 => {
                    self.end_by_script(host, run, arena, ticket, ending, result);
                }
                Some((arena, ticket)) => end_plainly(arena, ticket, ending),
                None => {}
            }
        }
    }

    /// The slots for which it may have a ticket.
    #[inline(always)]
    fn runs(&self) -> core::ops::Range<usize> {
        if let Tickets::Single(run, _) = self.tickets { run..run + 1 } else { 0..RUNS }
    }

    /// The call's ticket for this slot, with its arena, if the call still counts there.
    #[inline(always)]
    fn valid_ticket(&self, host: impl Host<'a>, run: usize) -> Option<(Arena<'a>, &Ticket)> {
        let present_epoch = host.control().slot(run, slot::EPOCH);
        let ticket = match &self.tickets {
            Tickets::Single(_, ticket) => ticket,
            Tickets::Many(tickets) => tickets.get(run).filter(|ticket| ticket.run_id != 0)?,
            Tickets::One { epoch, ticket, .. } if core::ptr::eq(*epoch, present_epoch) => ticket,
            _ => return None,
        };
        // Another epoch is another run, or the child of a fork, where the call is the parent's.
        if ticket.epoch != present_epoch.load(Relaxed) as u32 {
            return None;
        }
        let arena = Arena(host.arena(run)?);
        ticket.is_for(arena).then_some((arena, ticket))
    }
}

fn end_plainly(arena: Arena, ticket: &Ticket, ending: Ending) {
    let (cell, tick) = (ticket.cell as usize, arena.get(arena::TICK));
    let has_failed = ending.has_failed && arena.get(arena::FLAGS) & arena::FLAG_READS_FAILURES != 0;
    let outcome = Ending { has_failed, ..ending }.outcome();
    if arena.record::<true>(cell, outcome, to_nanos(ending.ticks, tick)).is_none() {
        arena.add(arena::LOST, 1);
    } else if let Some(polls) = ending.polls.filter(|_| outcome == Outcome::Completed) {
        arena.record_polls(cell, polls.in_nanos(tick));
    }
    match ticket.listed_at {
        0 => arena.add(cell + cell::UNLISTED, u64::MAX),
        at => arena.close(at as usize),
    }
}
