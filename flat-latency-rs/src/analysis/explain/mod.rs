//! `--explain`: what each call's time went to.
//!
//! Whatever happens to a thread is added to every call that is running on it. A future is running
//! only during its polls, and a goroutine only while Go's scheduler has it on a thread.

mod causes;
mod goroutines;
mod summary;

pub(crate) use causes::Search;

use super::why::ranking::PendingProbe;
use super::why::{CallLog, Suspension};
use super::{Analysis, CallEnd, Comm, EventContext};
use crate::analysis::waits::Wait;
use crate::model::event::{CallId, Event, EventKind, Hit, InterruptLevel, Moment, Reading};
use crate::model::purpose::{Purpose, SlowCause};
use crate::model::stack::{Frame, Symbolizer};
use crate::plan::PlannedProbe;
use crate::results::explain::Explanation;
use causes::Inquiry;
use goroutines::{Goroutine, GoroutineId};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use summary::Summary;

/// The most things that one call, or one band of calls, names. The shortest then gives way.
const MAX_ITEMS: usize = 64;

/// Something inside a call.
#[derive(Clone, Debug, PartialEq)]
enum TimeCategory {
    Syscall(usize),
    Lock(Arc<str>),
    Preemptor(Comm),
    /// Woken, and waiting for a CPU.
    RunQueue,
    MinorFault,
    MajorFault,
}

#[derive(Clone, Copy, Debug, Default)]
struct Occurrences {
    count: f64,
    nanos: f64,
}

/// Sums over one call or several. They are fractional where part of a bucket is taken.
#[derive(Clone, Debug, Default)]
struct Breakdown {
    calls: f64,
    length: f64,
    preempted: f64,
    blocked: f64,
    suspended: f64,
    items: Vec<(TimeCategory, Occurrences)>,
}

impl Breakdown {
    fn running(&self) -> f64 {
        (self.length - self.preempted - self.blocked - self.suspended).max(0.0)
    }

    fn add(&mut self, item: &TimeCategory, amount: Occurrences) {
        if let Some((_, known)) = self.items.iter_mut().find(|(known, _)| known == item) {
            (known.count, known.nanos) = (known.count + amount.count, known.nanos + amount.nanos);
            return;
        }
        self.items.push((item.clone(), amount));
        if self.items.len() > MAX_ITEMS {
            let timed = self.items.iter().enumerate().filter(|(_, (_, amount))| amount.nanos > 0.0);
            timed
                .min_by(|one, other| one.1.1.nanos.total_cmp(&other.1.1.nanos))
                .map(|(index, _)| index)
                .map(|index| self.items.swap_remove(index));
        }
    }

    fn merge(&mut self, other: &Self, share: f64) {
        self.calls += other.calls * share;
        self.length += other.length * share;
        self.preempted += other.preempted * share;
        self.blocked += other.blocked * share;
        self.suspended += other.suspended * share;
        for (item, amount) in &other.items {
            self.add(
                item,
                Occurrences { count: amount.count * share, nanos: amount.nanos * share },
            );
        }
    }
}

/// A call that is under way.
struct OnCpu {
    id: u64,
    probe: usize,
    began: u64,
    goroutine: Option<GoroutineId>,
    /// When it last came onto its thread.
    since: u64,
    breakdown: Breakdown,
    log: CallLog,
    /// The timed futures inside it that have last been suspended in this poll, the innermost first.
    awaited: Vec<Frame>,
}

impl OnCpu {
    fn new(id: u64, probe: usize, time: u64) -> Self {
        let (breakdown, log, awaited) = Default::default();
        Self { id, probe, began: time, goroutine: None, since: time, breakdown, log, awaited }
    }
}

/// A thread that has left its CPU.
#[derive(Clone, Copy)]
struct Absence {
    since: u64,
    is_preempted: bool,
    woken: Option<u64>,
}

/// A thread's absences since it was first seen, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Waited {
    /// Known to be for a CPU, in calls or not.
    pub for_cpu: u64,
    /// In calls, and with no wake-up seen, so that the wait for a CPU after it is in this.
    pub unsplit: u64,
}

/// What is known of the run as a whole.
#[derive(Clone, Copy, Default)]
pub(crate) struct Conditions {
    pub is_throttled: bool,
    /// Whether much of the time that counts as blocked was spent waiting for a CPU.
    pub is_queued: bool,
    /// Whether the probe is a future's. Any other that is suspended is a parked goroutine's.
    pub is_future: bool,
}

#[derive(Default)]
struct ThreadTimes {
    running: Vec<OnCpu>,
    /// The task that last took its CPU.
    successor: Comm,
    absence: Option<Absence>,
    kernel_tid: Option<u64>,
    waits: Waited,
}

impl ThreadTimes {
    /// Ends its absence, which may be cut short by the end of the run.
    fn arrive(&mut self, time: u64) {
        let Some(Absence { since, is_preempted, woken }) = self.absence.take() else { return };
        let runnable = if is_preempted { since } else { woken.unwrap_or(time) };
        let (blocked, preempted) =
            (runnable.saturating_sub(since) as f64, time.saturating_sub(runnable) as f64);
        self.waits.for_cpu += preempted as u64;
        self.waits.unsplit +=
            if woken.is_none() && !self.running.is_empty() { blocked as u64 } else { 0 };
        let item = if is_preempted {
            TimeCategory::Preemptor(self.successor)
        } else {
            TimeCategory::RunQueue
        };
        for OnCpu { breakdown, .. } in &mut self.running {
            breakdown.blocked += blocked;
            breakdown.preempted += preempted;
            if preempted > 0.0 {
                breakdown.add(&item, Occurrences { count: 1.0, nanos: preempted });
            }
        }
    }

    /// Adds to the calls that were already running at `start`.
    fn add(&mut self, item: &TimeCategory, start: u64, amount: Occurrences) {
        for running in self.running.iter_mut().filter(|running| running.since <= start) {
            running.breakdown.add(item, amount);
        }
    }
}

pub(crate) struct ExplainedCall(Box<CallPart>);

enum CallPart {
    Measured { id: u64, began: Moment, place: Whereabouts },
    OfGoroutine { id: u64, began: Moment, goroutine: GoroutineId },
    Inside { item: TimeCategory, tid: u32 },
}

enum Whereabouts {
    OnThread(u32),
    /// A future between two polls. The suspension is there if causes are looked for.
    Suspended(Box<OnCpu>, Option<Suspension>),
    Unknown,
}

pub(crate) struct Explainer {
    probes: Vec<PlannedProbe>,
    summaries: Vec<Summary>,
    pub stacks: Box<dyn Symbolizer>,
    /// Present if causes are looked for.
    inquiry: Option<Inquiry>,
    /// Only those that have run a measured call.
    threads: FxHashMap<u32, ThreadTimes>,
    /// A wake-up names its thread by the id outside every namespace.
    by_kernel_tid: FxHashMap<u64, u32>,
    /// Only those that are in a measured call.
    goroutines: FxHashMap<GoroutineId, Goroutine>,
    origin: u64,
    next_id: u64,
}

impl Explainer {
    /// `origin` is the time that is 0 in a report.
    pub fn new(probes: &[PlannedProbe], stacks: Box<dyn Symbolizer>, origin: u64) -> Self {
        let summaries = probes.iter().map(|_| Summary::default()).collect();
        Self {
            probes: probes.to_vec(),
            summaries,
            stacks,
            inquiry: None,
            threads: FxHashMap::default(),
            by_kernel_tid: FxHashMap::default(),
            goroutines: FxHashMap::default(),
            origin,
            next_id: 0,
        }
    }

    /// Explains a probe's calls so far, and starts a new interval for it.
    pub fn take(
        &mut self,
        probe: usize,
        conditions: Conditions,
    ) -> Option<(Explanation, Option<PendingProbe>)> {
        let conditions = Conditions { is_future: self.probes[probe].is_future, ..conditions };
        let summary = self.summaries[probe].take();
        let explanation = summary.explain(&self.probes, self.origin, conditions)?;
        let pending = self
            .inquiry
            .as_mut()
            .map(|inquiry| inquiry.take_probe(probe, &self.probes[probe], summary));
        Some((explanation, pending))
    }

    /// Each thread that has run a measured call.
    pub fn threads(&self) -> impl Iterator<Item = (u32, Waited)> {
        self.threads.iter().map(|(tid, thread)| (*tid, thread.waits))
    }

    fn enter(&mut self, call: OnCpu, at: Moment) -> Whereabouts {
        self.threads.entry(at.task.tid).or_default().running.push(OnCpu { since: at.time, ..call });
        Whereabouts::OnThread(at.task.tid)
    }

    /// Takes a call from wherever it is.
    fn leave(&mut self, id: u64, place: Whereabouts) -> Option<(OnCpu, Option<Suspension>)> {
        match place {
            Whereabouts::OnThread(tid) => {
                let running = &mut self.threads.get_mut(&tid)?.running;
                Some((running.remove(running.iter().rposition(|running| running.id == id)?), None))
            }
            Whereabouts::Suspended(call, suspension) => Some((*call, suspension)),
            Whereabouts::Unknown => None,
        }
    }

    fn summarise(&mut self, began: Moment, call: OnCpu, ending: &CallEnd) {
        if !ending.outcome.has_returned() || ending.hit.is_some_and(|hit| !hit.is_wanted) {
            return;
        }
        let breakdown = Breakdown { calls: 1.0, length: ending.length as f64, ..call.breakdown };
        if let Some(inquiry) = &mut self.inquiry {
            inquiry.add_call(ending.probe, began, &breakdown, &call.log);
        }
        self.summaries[ending.probe].add(began, breakdown, call.log);
    }
}

impl Analysis for Explainer {
    type Call = ExplainedCall;

    fn add_probe(&mut self, probe: &PlannedProbe) {
        self.probes.push(probe.clone());
        let summary = self.inquiry.as_mut().map(|inquiry| inquiry.add_probe(&self.probes));
        self.summaries.push(summary.unwrap_or_default());
    }

    fn begin(&mut self, context: &EventContext, hit: &Hit) -> Option<ExplainedCall> {
        let (at, tid) = (context.at, context.at.task.tid);
        let part = match self.probes[hit.probe].purpose {
            Purpose::Measured if hit.call.is_keyed() => return None,
            Purpose::Measured => {
                self.next_id += 1;
                let (id, call) = (self.next_id, OnCpu::new(self.next_id, hit.probe, at.time));
                if let CallId::Frame { stack: record @ 1.., .. } = hit.call {
                    let goroutine = GoroutineId { pid: at.task.pid, record };
                    self.enter_goroutine(call, goroutine, at);
                    CallPart::OfGoroutine { id, began: at, goroutine }
                } else {
                    CallPart::Measured { id, began: at, place: self.enter(call, at) }
                }
            }
            _ if hit.level != InterruptLevel::Task
                || self.threads.get(&tid)?.running.is_empty() =>
            {
                return None;
            }
            Purpose::Cause(SlowCause::Syscall) => {
                CallPart::Inside { item: TimeCategory::Syscall(hit.probe), tid }
            }
            Purpose::Cause(cause) => {
                let wait = Wait::of(cause, at.task, hit, &mut *self.stacks, 1)?;
                let space = if cause == SlowCause::KernelLock { "kernel " } else { "" };
                let name = match wait.symbol(&mut *self.stacks) {
                    Some(symbol) => format!("{space}{} {symbol}", wait.type_name),
                    None => format!("{space}{} in {}", wait.type_name, wait.callers[0]),
                };
                CallPart::Inside { item: TimeCategory::Lock(name.into()), tid }
            }
            _ => return None,
        };
        Some(ExplainedCall(Box::new(part)))
    }

    fn poll(&mut self, call: &mut ExplainedCall, at: Moment, is_resumed: bool) {
        let CallPart::Measured { id, place, .. } = &mut *call.0 else { return };
        let Some((mut call, suspension)) =
            self.leave(*id, std::mem::replace(place, Whereabouts::Unknown))
        else {
            return;
        };
        *place = if is_resumed {
            if let Some((inquiry, suspension)) = self.inquiry.as_mut().zip(suspension) {
                inquiry.resume(std::slice::from_mut(&mut call), &suspension, at);
            }
            self.enter(call, at)
        } else {
            let suspension = self.suspend_future(&mut call, at);
            Whereabouts::Suspended(Box::new(call), suspension)
        };
    }

    fn end(&mut self, call: ExplainedCall, ending: &CallEnd) {
        match *call.0 {
            CallPart::Inside { item, tid } => {
                if let Some(thread) = self.threads.get_mut(&tid) {
                    thread.add(
                        &item,
                        ending.start,
                        Occurrences { count: 1.0, nanos: ending.length as f64 },
                    );
                }
            }
            CallPart::Measured { id, began, place } => {
                let Some((mut call, _)) = self.leave(id, place) else { return };
                if self.probes[ending.probe].is_future {
                    call.breakdown.suspended =
                        ending.length.saturating_sub(ending.polls.busy) as f64;
                }
                self.summarise(began, call, ending);
            }
            CallPart::OfGoroutine { id, began, goroutine } => {
                if let Some(call) = self.leave_goroutine(id, goroutine) {
                    self.summarise(began, call, ending);
                }
            }
        }
    }

    fn next_derived_hit(&mut self) -> Option<Hit<'static>> {
        self.inquiry.as_mut()?.witness.next_hit()
    }

    fn point(&mut self, context: &EventContext, hit: &Hit) {
        let (Purpose::Cause(cause), Moment { time, task, .. }) =
            (self.probes[hit.probe].purpose, context.at)
        else {
            return;
        };
        self.show_witness(cause, context.at, hit);
        if let SlowCause::GoroutineOut | SlowCause::GoroutineIn = cause {
            self.park_goroutine(context.at);
            if let (SlowCause::GoroutineIn, Some(Reading::Number(record, _))) =
                (cause, hit.argument)
            {
                self.resume_goroutine(GoroutineId { pid: task.pid, record }, context.at);
            }
            return;
        }
        let tid = if cause == SlowCause::Wakeup {
            hit.number("pid").and_then(|woken| self.by_kernel_tid.get(&woken))
        } else {
            Some(&task.tid)
        };
        let Some(thread) = tid.and_then(|tid| self.threads.get_mut(tid)) else { return };
        let count =
            if let Some(Reading::Number(count, _)) = hit.argument { count as f64 } else { 1.0 };
        match cause {
            SlowCause::MinorFault => {
                thread.add(&TimeCategory::MinorFault, time, Occurrences { count, nanos: 0.0 })
            }
            SlowCause::MajorFault => {
                thread.add(&TimeCategory::MajorFault, time, Occurrences { count, nanos: 0.0 })
            }
            SlowCause::Wakeup => {
                if let Some(absence) = &mut thread.absence {
                    absence.woken.get_or_insert(time);
                }
            }
            SlowCause::Switch => {
                let is_idle = hit.number("next_pid") == Some(0);
                thread.successor =
                    Comm::new(hit.text("next_comm").filter(|_| !is_idle).unwrap_or(b"idle"));
                thread.kernel_tid = hit.number("prev_pid");
                self.by_kernel_tid
                    .extend(thread.kernel_tid.map(|kernel_tid| (kernel_tid, task.tid)));
            }
            _ => {}
        }
    }

    fn observe(&mut self, context: &EventContext, event: &Event) {
        self.stacks.observe(event);
        self.let_witness_observe(event);
        let Moment { time, task, .. } = context.at;
        match (event.kind, self.threads.get_mut(&task.tid)) {
            (EventKind::SwitchedOut { is_preempted }, Some(thread)) => {
                thread.absence = Some(Absence { since: time, is_preempted, woken: None })
            }
            (EventKind::SwitchedIn, Some(thread)) => thread.arrive(time),
            (EventKind::Exited, Some(thread)) => {
                thread.kernel_tid.map(|kernel_tid| self.by_kernel_tid.remove(&kernel_tid));
                self.threads.remove(&task.tid);
            }
            (EventKind::Gap, _) => {
                self.threads.values_mut().for_each(|thread| thread.absence = None)
            }
            _ => {}
        }
    }
}
