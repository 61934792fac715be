//! An annotated call in a run that has a program.

use super::{Ticket, Tickets, Timing};
use crate::arena::Arena;
use crate::clock::{cpu_of, shard};
use crate::functions::Function;
use crate::host::{Arguments, Host};
use crate::layout::{RUNS, arena, cell, function, slot};
use crate::script::calls::{Begun, Call, Ending, Subject};
use crate::script::layout::node;
use crate::script::value::{Source, Value};
use crate::script::{CallId, Hit, Program};
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

struct AnnotatedHit<'p, H, A> {
    host: H,
    run: usize,
    program: Program<'p>,
    binding: usize,
    arguments: A,
    call: usize,
    shard: usize,
    /// 0 until it is needed.
    task: Cell<u64>,
}

impl<'a, H: Host<'a>, A: Arguments> Hit for AnnotatedHit<'_, H, A> {
    const HAS_TEXT: bool = true;

    #[inline(always)]
    fn value(&self, source: Source) -> Value<'_> {
        self.arguments.value(source, self.program.get(self.binding + node::ARGUMENTS))
    }

    fn matches(&self, glob: &[u8], text: &[u8]) -> bool {
        A::matches(glob, text)
    }

    #[inline(always)]
    fn call(&self) -> CallId {
        CallId { stack: 0, position: self.call as u64 }
    }

    #[inline(always)]
    fn task(&self) -> u64 {
        if self.task.get() == 0 {
            let pid = self.host.control().slot(self.run, slot::PID).load(Relaxed);
            self.task.set(pid << 32 | u64::from(self.host.thread_id()));
        }
        self.task.get()
    }

    #[inline(always)]
    fn strand(&self) -> u64 {
        self.task() ^ self.host.control().slot(self.run, slot::SALT).load(Relaxed)
    }

    #[inline(always)]
    fn cpu(&self) -> u32 {
        cpu_of(self.shard)
    }

    #[inline(always)]
    fn shard(&self) -> usize {
        self.shard
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        self.host.now()
    }
}

impl<'a, H: Host<'a>, A> AnnotatedHit<'_, H, A> {
    /// Lists the call as open, and returns where.
    #[inline(always)]
    fn list(&self, call: Call, start: u64) -> usize {
        let arena = self.program.0;
        let (tally, shard) = (call.group as usize + node::TALLY, self.shard & arena.shard_mask());
        let first = arena.first_place(shard, self.call);
        match arena.open_at(first, tally, start) {
            Some(()) => first,
            None => list_elsewhere(arena, tally, shard, self.call, start),
        }
    }

    #[inline(always)]
    fn ticket(&self, epoch: u32, call: Call, listed_at: usize) -> Ticket {
        Ticket {
            epoch,
            cell: call.group,
            listed_at: listed_at as u32,
            run_id: self.host.control().slot(self.run, slot::RUN).load(Relaxed) as u32,
            binding: self.binding as u32,
            tree: call.tree,
        }
    }

    #[inline(always)]
    fn subject(&self) -> Subject {
        subject_of(self.program, self.binding)
    }
}

#[inline(always)]
fn subject_of(program: Program, binding: usize) -> Subject {
    Subject { node: (program.get(binding + node::IDENTITY) >> 32) as usize, site: binding }
}

#[inline(always)]
fn binding_of<'a>(
    host: impl Host<'a>,
    run: usize,
    epoch: u32,
    program: Program,
    function: &impl Function,
) -> Option<usize> {
    function.positions().get(run, epoch).or_else(|| {
        let binding = host.bind(program, function)?;
        function.positions().set(run, epoch, binding);
        Some(binding)
    })
}

/// Whether one of these runs may read the function's arguments.
pub fn reads_arguments<'a>(host: impl Host<'a>, runs: u32, function: &impl Function) -> bool {
    let control = host.control();
    let reads_them = |run: usize| {
        let arena = host.arena(run).map(Arena).filter(|arena| control.owns(run, *arena))?;
        let (program, epoch) = (Program(arena), control.slot(run, slot::EPOCH).load(Relaxed));
        let binding = binding_of(host, run, epoch as u32, program, function)?;
        Some(program.reads_at_beginning(subject_of(program, binding)))
    };
    (0..RUNS)
        .filter(|run| runs >> (8 * run) & 1 != 0 && control.has_program(*run))
        .any(|run| reads_them(run) == Some(true))
}

impl<'a> Timing<'a> {
    #[inline(always)]
    fn hit<'p, H: Host<'a>, A>(
        &self,
        host: H,
        run: usize,
        arena: Arena<'p>,
        binding: usize,
        arguments: A,
    ) -> AnnotatedHit<'p, H, A> {
        let shard = shard(host.control().slot(run, slot::FLAGS).load(Relaxed));
        self.hit_in_shard(host, run, arena, binding, arguments, shard)
    }

    #[inline(always)]
    fn hit_in_shard<'p, H: Host<'a>, A>(
        &self,
        host: H,
        run: usize,
        arena: Arena<'p>,
        binding: usize,
        arguments: A,
        shard: usize,
    ) -> AnnotatedHit<'p, H, A> {
        let (program, task) = (Program(arena), Cell::new(0));
        AnnotatedHit { host, run, program, binding, arguments, call: self.id, shard, task }
    }

    /// Begins the usual call of a function that a single run has seen before.
    #[inline(never)]
    pub(super) fn begin_usually(
        &mut self,
        host: impl Host<'a>,
        run: usize,
        function: &impl Function,
        arguments: impl Arguments,
    ) -> Option<()> {
        let (control, arena) = (host.control(), Arena(host.arena(run)?));
        let epoch = control.slot(run, slot::EPOCH).load(Relaxed) as u32;
        let binding = function.positions().get(run, epoch)?;
        if !control.owns(run, arena) || function.flags() & function::FLAG_FUTURE != 0 {
            return None;
        }
        let hit = self.hit(host, run, arena, binding, arguments);
        let Begun { call, start } = Program(arena).begin_usually(hit.subject(), &hit)?;
        if start != 0 {
            control.check_heartbeat_if_due(run, arena, start);
        }
        (self.start, self.shard) = (start, hit.shard);
        self.tickets = match call {
            Some(call) => Tickets::Single(run, hit.ticket(epoch, call, hit.list(call, start))),
            None => Tickets::None,
        };
        Some(())
    }

    /// Ends the usual call that has returned. With `None`, it has done nothing.
    #[inline(always)]
    pub(super) fn end_usually(&self, host: impl Host<'a>, ticks: u64) -> Option<()> {
        let Tickets::Single(run, _) = self.tickets else { return None };
        let (arena, ticket) = self.valid_ticket(host, run).filter(|it| it.1.binding != 0)?;
        // The usual end reports no CPU, so it does not matter if the thread has moved.
        let hit = self.hit_in_shard(host, run, arena, ticket.binding as usize, (), self.shard);
        let call = Call { group: ticket.cell, tree: ticket.tree };
        Program(arena).end_usually(hit.subject(), call, ticks, &hit)?;
        unlist(arena, ticket);
        Some(())
    }

    #[inline(always)]
    pub(super) fn begin_by_script(
        &mut self,
        host: impl Host<'a>,
        run: usize,
        arena: Arena,
        function: &impl Function,
        arguments: impl Arguments,
    ) -> Option<Ticket> {
        let (control, program) = (host.control(), Program(arena));
        let epoch = control.slot(run, slot::EPOCH).load(Relaxed) as u32;
        let Some(binding) = binding_of(host, run, epoch, program, function) else {
            arena.add(arena::LOST, 1);
            control.check_heartbeat_if_due(run, arena, host.now());
            return None;
        };

        let hit = self.hit(host, run, arena, binding, arguments);
        let (subject, is_future) = (hit.subject(), function.flags() & function::FLAG_FUTURE != 0);
        let Begun { call, start } = program.begin(subject, is_future, &hit);
        if start != 0 {
            control.check_heartbeat_if_due(run, arena, start);
        }
        let call = call?;
        (self.start, self.shard) = (start, hit.shard);
        let is_listed = call.group != 0 && !program.streams(subject);
        Some(hit.ticket(epoch, call, if is_listed { hit.list(call, start) } else { 0 }))
    }

    #[inline(always)]
    pub(super) fn end_by_script(
        &self,
        host: impl Host<'a>,
        run: usize,
        arena: Arena,
        ticket: &Ticket,
        ending: Ending,
        result: impl Arguments,
    ) {
        let hit = self.hit(host, run, arena, ticket.binding as usize, result);
        let call = Call { group: ticket.cell, tree: ticket.tree };
        Program(arena).end(hit.subject(), call, ending, &hit);
        unlist(arena, ticket);
    }

    #[inline]
    pub(super) fn tell_scripts_of_poll(&self, host: impl Host<'a>, is_resumed: bool) {
        if matches!(self.tickets, Tickets::One { .. }) {
            return;
        }
        for run in self.runs() {
            let Some((arena, ticket)) = self.valid_ticket(host, run) else { continue };
            if ticket.binding != 0 {
                let hit = self.hit(host, run, arena, ticket.binding as usize, ());
                let call = Call { group: ticket.cell, tree: ticket.tree };
                Program(arena).poll(hit.subject(), call, is_resumed, &hit);
            }
        }
    }
}

#[inline(always)]
fn unlist(arena: Arena, ticket: &Ticket) {
    match ticket.listed_at as usize {
        0 => {}
        at @ ..arena::FIRST_BLOCK => arena.close(at),
        cell => arena.add(cell + cell::UNLISTED, u64::MAX),
    }
}

/// Returns another place in the table of open calls, or else the cell that counts the call as open.
#[cold]
fn list_elsewhere(arena: Arena, tally: usize, shard: usize, call: usize, start: u64) -> usize {
    let unlisted = || arena.cell(tally, shard).inspect(|cell| arena.add(cell + cell::UNLISTED, 1));
    arena.open(tally, shard, call, start).or_else(unlisted).unwrap_or(0)
}
