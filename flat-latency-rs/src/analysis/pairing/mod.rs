//! Pairs the beginning of each call with its end.
//!
//! An end without a beginning is ignored: the call began before the run, before a gap, or in the
//! parent of a fork. A beginning without an end is never guessed at: it counts as unwound where
//! that is certain, and otherwise as unfinished.

mod tails;
mod unwinding;

pub(crate) use tails::{ReturnSite, Traffic, Usage};

use super::frames::{MarkedFrame, MarkedFrames, is_trampoline};
use super::landings::Visit;
use super::threads::{Comm, Names, Open, Process, ThreadOverhead};
use super::{Analysis, CallEnd, CallOutcome, EventContext, ProbeRules};
use crate::model::event::{CallId, Event, EventKind, Hit, Moment, Task};
use crate::model::purpose::{Observes, Purpose, SlowCause};
use crate::model::step::Step;
use crate::plan::PlannedProbe;
use flat::__private::Polls;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Past this, the older half is given up as unfinished, so that memory stays bounded.
pub(crate) const MAX_OPEN_CALLS: usize = 200_000;

/// Holds the calls that may end in any process.
const MACHINE: u32 = u32::MAX;
/// A CPU's events see a task run on for a moment after its exit. It is swept up this many exits later.
const LINGERING_EXITS: usize = 256;

/// What may make a probe's figures mislead.
#[derive(Clone, Copy, Default)]
pub(crate) struct PairingStats {
    /// Calls whose place another took.
    pub displaced: u64,
    /// The calls that were not seen to begin: they have ended, or a fork has inherited them.
    pub orphans: u64,
    /// Calls that may have left by a tail call that nothing followed.
    pub unseen: u64,
    /// Calls that were given up with their thread, and then ended on another.
    pub outlived: u64,
    pub ended: u64,
    /// How many of the `ended` calls spent over a third of their time in other probes.
    pub burdened: u64,
}

/// The calls that are under way, and the analysis that they end in.
pub(crate) struct CallMatcher<A: Analysis> {
    pub analysis: A,
    rules: Vec<ProbeRules>,
    processes: FxHashMap<u32, Process<A::Call>>,
    exited: VecDeque<Task>,
    open_count: usize,
    /// Open calls that a gap made worthless.
    pub forgotten: u64,
    /// Whether [`MAX_OPEN_CALLS`] was reached.
    pub has_shed: bool,
    /// There is one entry for each probe.
    pub stats: Vec<PairingStats>,
    pub traffic: Traffic,
}

impl<A: Analysis> CallMatcher<A> {
    pub fn new(rules: Vec<ProbeRules>, analysis: A) -> Self {
        Self {
            stats: vec![PairingStats::default(); rules.len()],
            analysis,
            rules,
            processes: FxHashMap::default(),
            exited: VecDeque::new(),
            open_count: 0,
            forgotten: 0,
            has_shed: false,
            traffic: Traffic::default(),
        }
    }

    /// The probe takes the next index.
    pub fn add_probe(&mut self, probe: &PlannedProbe) {
        self.rules.extend(ProbeRules::of(std::slice::from_ref(probe)));
        self.stats.push(PairingStats::default());
        self.analysis.add_probe(probe);
    }

    /// The processes that are known to be alive.
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied().filter(|pid| ![0, MACHINE].contains(pid))
    }

    /// Each call under way, with its probe and the time at which it began.
    pub fn running(&self) -> impl Iterator<Item = (usize, u64, &A::Call)> {
        let open = self.processes.values().flat_map(Process::open_calls);
        let open = open.filter(|open| !self.may_have_ended(open));
        open.filter_map(|open| Some((open.probe, open.start, open.data.as_ref()?)))
    }

    #[inline]
    pub fn accept(&mut self, event: &Event) {
        let at @ Moment { time, task, .. } = event.at;
        match event.kind {
            EventKind::Hit(ref hit) => return self.hit(at, hit),
            EventKind::Started { parent } => {
                let forked = self.processes.get(&parent.pid).filter(|_| parent.pid != task.pid);
                for open in forked.into_iter().flat_map(Process::open_calls) {
                    self.stats[open.probe].orphans += u64::from(open.tid == parent.tid);
                }
                self.name(task, self.context(Moment { task: parent, ..at }).names.thread)
            }
            EventKind::Named(name) => self.name(task, Comm::new(name)),
            EventKind::Executed(name) => {
                self.replace_program(task, time);
                self.name(task, Comm::new(name));
            }
            EventKind::Exited => {
                self.end_thread(task, time);
                self.exited.push_back(task);
                if self.exited.len() > LINGERING_EXITS
                    && let Some(task) = self.exited.pop_front()
                    && self.context(Moment { task, ..at }).names.thread == Comm::default()
                {
                    self.end_thread(task, time);
                }
            }
            EventKind::Gap => {
                self.forgotten += self.open_count as u64;
                self.give_up(time, CallOutcome::Forgotten, |_| true);
                for process in self.processes.values_mut() {
                    process.frames = MarkedFrames::default();
                }
            }
            _ => {}
        }
        self.analysis.observe(&self.context(at), event);
        self.take_derived_hits(at);
    }

    #[inline]
    fn take_derived_hits(&mut self, at: Moment) {
        while let Some(hit) = self.analysis.next_derived_hit() {
            self.hit(at, &hit);
        }
    }

    #[inline]
    fn context(&self, at: Moment) -> EventContext {
        let names = match self.processes.get(&at.task.pid) {
            _ if at.task.is_idle() => {
                Names { process: Comm::new(b"idle"), thread: Comm::new(b"idle") }
            }
            Some(process) => Names {
                process: process.name,
                thread: process
                    .threads
                    .get(&at.task.tid)
                    .map(|thread| thread.name)
                    .unwrap_or_default(),
            },
            None => Names::default(),
        };
        EventContext { at, names, is_open: true }
    }

    #[inline]
    fn hit(&mut self, at: Moment, hit: &Hit) {
        let process = self.processes.get_mut(&at.task.pid);
        let thread = process.and_then(|process| process.threads.get_mut(&at.task.tid));
        let mut paid = ThreadOverhead::default();
        if let Some(thread) = thread {
            paid = thread.paid.add(hit.cost);
            if let CallId::Frame { stack: 0, position } = hit.call
                && self.rules[hit.probe].is_plain_function
                && matches!(hit.step, Step::Begin | Step::End)
            {
                thread.landings.visit(Visit { position, time: at.time });
            }
        }
        match hit.step {
            Step::Point => {
                self.analysis.point(&self.context(at), hit);
                self.take_derived_hits(at);
            }
            Step::Begin => self.begin(at, hit, paid.total),
            Step::End | Step::Fail | Step::Unwind => self.finish(at, hit, paid),
            Step::Abandon { was_unwound } => self.abandon(at, hit, was_unwound),
            Step::Suspend | Step::Resume => self.poll(at, hit),
            Step::Tail(mark) => self.pass_mark(at, hit, mark, paid),
            Step::Throw | Step::Catch | Step::SetJump | Step::LongJump => self.land(at, hit),
        }
    }

    #[inline]
    fn finish(&mut self, at: Moment, hit: &Hit, paid: ThreadOverhead) {
        let Some(process) = self.processes.get_mut(&owner(at.task, hit)) else { return };
        let stats = &mut self.stats[hit.probe];
        let Some(open) = process.take(at.task.tid, hit) else {
            if process.abandoned.remove(&(hit.probe, hit.call)) {
                stats.outlived += 1;
            } else {
                stats.orphans += 1;
            }
            return;
        };
        // A future's thread, or a keyed span's, may have been busy with something else.
        let had_its_thread =
            open.tid == at.task.tid && open.polls.count == 0 && !open.id.is_keyed();
        if open.data.is_some() && had_its_thread {
            let inside = paid.before_latest.saturating_sub(open.paid);
            stats.ended += 1;
            stats.burdened += u64::from(3 * inside > at.time.saturating_sub(open.start));
        }
        let outcome = match hit.step {
            Step::End => CallOutcome::Completed,
            Step::Fail => CallOutcome::Failed,
            _ => CallOutcome::Unwound,
        };
        if outcome.has_returned() && self.rules[hit.probe].observes == Observes::Returns {
            self.analysis.point(&self.context(at), hit);
        }
        self.end(open, outcome, at.time, Some(hit));
    }

    fn abandon(&mut self, at: Moment, hit: &Hit, was_unwound: bool) {
        let process = self.processes.get_mut(&owner(at.task, hit));
        let Some(open) = process.and_then(|process| process.take(at.task.tid, hit)) else { return };
        // The age of a call that may have returned says nothing of its length.
        let start = if was_unwound { open.start } else { at.time };
        self.displace(Open { is_watched: was_unwound, start, ..open }, at.time);
    }

    fn poll(&mut self, at: Moment, hit: &Hit) {
        let process = self.processes.get_mut(&owner(at.task, hit));
        let Some(open) = process.and_then(|process| process.find(at.task.tid, hit)) else { return };
        let is_resumed = hit.step == Step::Resume;
        if is_resumed {
            open.polled_since = Some(at.time);
        } else {
            open.end_poll(at.time);
        }
        if let Some(call) = &mut open.data {
            self.analysis.poll(call, at, is_resumed);
        }
    }

    #[inline]
    fn begin(&mut self, at: Moment, hit: &Hit, paid: u64) {
        let (rules, owner) = (self.rules[hit.probe], owner(at.task, hit));
        let process = self.processes.entry(owner).or_default();
        // A jump may lead back to the entry of a function whose call is still in this frame.
        let is_in_frame = |frame: &MarkedFrame| frame.probes.contains(&hit.probe);
        let is_reentry = rules.may_jump && process.frames.get(hit.call).is_some_and(is_in_frame);
        if !process.abandoned.is_empty() && process.abandoned.contains(&(hit.probe, hit.call)) {
            // The call was counted as unfinished when its first thread ended.
            if is_reentry {
                return;
            }
            process.abandoned.remove(&(hit.probe, hit.call));
        }
        if hit.call != CallId::Nested
            && let Some(earlier) = process.take(at.task.tid, hit)
        {
            // A wait for a kernel mutex begins again each time that it stops spinning or wakes.
            let goes_on = is_reentry
                || hit.return_address.is_some_and(is_trampoline)
                || rules.purpose == Purpose::Cause(SlowCause::KernelLock);
            if goes_on {
                process.put(earlier);
                return;
            }
            self.displace(earlier, at.time);
        }
        let is_watched = if rules.may_jump {
            self.join_frame(at.task.pid, hit)
        } else {
            rules.sees_every_return
        };
        let context = self.context(at);
        let data = match rules.observes {
            Observes::Calls => self.analysis.begin(&context, hit),
            Observes::Entries => {
                self.analysis.point(&context, hit);
                None
            }
            Observes::Returns => None,
        };
        self.processes.entry(owner).or_default().put(Open {
            probe: hit.probe,
            id: hit.call,
            level: hit.level,
            tid: at.task.tid,
            start: at.time,
            is_watched,
            paid,
            polled_since: rules.is_future.then_some(at.time),
            polls: Polls::default(),
            data,
        });
        self.open_count += 1;
        self.traffic.calls += 1;
        if self.open_count > MAX_OPEN_CALLS {
            self.shed(at.time);
        }
    }

    #[inline]
    fn end(&mut self, mut open: Open<A::Call>, outcome: CallOutcome, time: u64, hit: Option<&Hit>) {
        self.open_count -= 1;
        open.end_poll(time);
        let Open { probe, start, polls, .. } = open;
        let mut length = time.saturating_sub(start);
        if outcome == CallOutcome::Unfinished && self.may_have_ended(&open) {
            // Its age says nothing of its length.
            length = 0;
            let is_wanted = open.data.is_some() || self.rules[probe].observes != Observes::Calls;
            self.stats[probe].unseen += u64::from(is_wanted);
        }
        if let Some(call) = open.data {
            self.analysis.end(call, &CallEnd { probe, outcome, start, time, length, polls, hit });
        }
    }

    /// Another call has taken this one's id.
    fn displace(&mut self, open: Open<A::Call>, time: u64) {
        self.stats[open.probe].displaced += 1;
        let is_sure = matches!(open.id, CallId::Frame { .. }) && open.is_watched;
        self.end(
            open,
            if is_sure { CallOutcome::Replaced } else { CallOutcome::Unfinished },
            time,
            None,
        );
    }

    #[cold]
    fn shed(&mut self, time: u64) {
        let mut starts: Vec<_> =
            self.processes.values().flat_map(Process::open_calls).map(|open| open.start).collect();
        let middle = starts.len() / 2;
        let cutoff = *starts.select_nth_unstable(middle).1;
        self.give_up(time, CallOutcome::Unfinished, |open| open.start <= cutoff);
        self.has_shed = true;
    }

    /// Counts the open calls of the chosen probes as unfinished.
    pub fn close(&mut self, time: u64, is_chosen: impl Fn(usize) -> bool) {
        self.give_up(time, CallOutcome::Unfinished, |open| is_chosen(open.probe));
    }

    fn give_up(
        &mut self,
        time: u64,
        outcome: CallOutcome,
        is_chosen: impl Fn(&Open<A::Call>) -> bool,
    ) {
        let chosen = Vec::from_iter(
            self.processes.values_mut().flat_map(|process| process.extract(&is_chosen)),
        );
        for open in chosen {
            self.end(open, outcome, time, None);
        }
    }

    fn name(&mut self, task: Task, name: Comm) {
        let process = self.processes.entry(task.pid).or_default();
        process.threads.entry(task.tid).or_default().name = name;
        if task.pid == task.tid {
            process.name = name;
        }
    }

    fn end_thread(&mut self, task: Task, time: u64) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let mut open =
            process.threads.remove(&task.tid).map(|thread| thread.open).unwrap_or_default();
        let is_last = process.threads.is_empty();
        let is_on_its_stack = |open: &Open<_>| {
            open.tid == task.tid
                && matches!(open.id, CallId::Frame { stack: 0, .. })
                && !self.rules[open.probe].is_future
        };
        open.splice(
            ..0,
            process.extract_shared(|open| is_last || is_on_its_stack(open)).into_iter().rev(),
        );
        if is_last {
            self.processes.remove(&task.pid);
        } else if process.abandoned.len() < MAX_OPEN_CALLS {
            let in_frames = open.iter().filter(|open| matches!(open.id, CallId::Frame { .. }));
            process.abandoned.extend(in_frames.map(|open| (open.probe, open.id)));
        }
        open.into_iter().rev().for_each(|open| self.end(open, CallOutcome::Unfinished, time, None));
    }

    /// Only the thread that ran `exec` is left, under the process's id, and still in the kernel.
    fn replace_program(&mut self, task: Task, time: u64) {
        let Some(mut old) = self.processes.remove(&task.pid) else { return };
        let process = self.processes.entry(task.pid).or_default();
        let survivors = old.extract(|open| self.rules[open.probe].is_in_kernel);
        survivors.into_iter().rev().for_each(|open| process.put(Open { tid: task.tid, ..open }));
        old.extract(|_| true)
            .into_iter()
            .for_each(|open| self.end(open, CallOutcome::Unfinished, time, None));
    }
}

#[inline]
fn owner(task: Task, hit: &Hit) -> u32 {
    if matches!(hit.call, CallId::MachineKey(_)) { MACHINE } else { task.pid }
}
