//! What a future or a goroutine waits for while it is on no thread.
//!
//! Until it is woken, it waits where it has stopped. From then on it waits for its turn, and the cause
//! of that is whatever the thread that takes it up was doing.

use super::activity::{Activity, Doing, StackId};
use super::log::Span;
use super::witness::{LONG_WAIT, Witness};
use crate::model::event::{Hit, Moment, Reading};
use crate::model::purpose::SlowCause;
use crate::model::stack::{Frame, Symbolizer};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// How many of each thread's latest spans are remembered.
const HISTORY: usize = 512;
/// A task that is woken and then dropped is never polled. With this many, all are forgotten.
const MAX_WOKEN: usize = 64 << 10;
/// A future that resumes later than this after a task's poll has begun may not be of that task.
const POLL_REACH: u64 = 100_000;

#[derive(Clone, Copy)]
struct PolledTask {
    id: u64,
    since: u64,
    woken: Option<u64>,
}

#[derive(Default)]
struct Worker {
    history: VecDeque<Span>,
    task: Option<PolledTask>,
    /// The goroutine that it is leaving cannot run on.
    is_parking: bool,
}

pub(super) struct Turns {
    is_active: bool,
    workers: FxHashMap<u32, Worker>,
    /// When each task of each process was first woken since it last ran.
    woken: FxHashMap<(u32, u64), u64>,
}

/// A call has left its thread.
#[derive(Clone)]
pub(crate) struct Suspension {
    pub since: u64,
    task: Option<u64>,
    /// It was preempted, and so needs no wake-up.
    is_ready: bool,
    stack: StackId,
    /// The stack holds only if the call has not resumed before this time.
    read_at: u64,
    /// For a future, the timed one that it awaits.
    awaited: Option<std::sync::Arc<str>>,
}

impl Turns {
    pub fn new(is_active: bool) -> Self {
        Self { is_active, workers: FxHashMap::default(), woken: FxHashMap::default() }
    }

    pub fn remember(&mut self, tid: u32, span: Span) {
        if self.is_active {
            let history = &mut self.workers.entry(tid).or_default().history;
            if history.len() == HISTORY {
                history.pop_front();
            }
            history.push_back(span);
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.workers.remove(&tid);
    }

    pub fn point(&mut self, cause: SlowCause, Moment { time, task, .. }: Moment, hit: &Hit) {
        let Some(Reading::Number(id, _)) = hit.argument else { return };
        match cause {
            SlowCause::TaskWake => {
                if self.woken.len() >= MAX_WOKEN {
                    self.woken.clear();
                }
                self.woken.entry((task.pid, id)).or_insert(time);
            }
            SlowCause::TaskPoll | SlowCause::GoroutineIn => {
                let (woken, worker) =
                    (self.woken.remove(&(task.pid, id)), self.workers.entry(task.tid).or_default());
                (worker.task, worker.is_parking) =
                    (Some(PolledTask { id, since: time, woken }), false);
            }
            SlowCause::GoroutinePark => self.workers.entry(task.tid).or_default().is_parking = true,
            _ => {}
        }
    }
}

impl Witness {
    /// `futures` are the names of the timed ones that have stopped, the innermost first.
    pub fn suspend_future(&mut self, at: Moment, futures: &[Frame]) -> Suspension {
        let task = self.turns.workers.get(&at.task.tid).and_then(|worker| worker.task);
        Suspension {
            since: at.time,
            task: task.map(|task| task.id),
            is_ready: false,
            stack: self.interner.stack(futures),
            read_at: at.time,
            awaited: futures.first().filter(|_| futures.len() > 1).map(|it| it.label.clone()),
        }
    }

    pub fn suspend_goroutine(&mut self, at: Moment, record: u64) -> Suspension {
        Suspension {
            since: at.time,
            task: Some(record),
            is_ready: !self.turns.workers.get(&at.task.tid).is_some_and(|worker| worker.is_parking),
            stack: StackId::default(),
            read_at: 0,
            awaited: None,
        }
    }

    /// Reads from outside where a goroutine is that has been parked for long.
    pub fn read_goroutine(
        &mut self,
        pid: u32,
        parked: &mut Suspension,
        now: u64,
        names: &mut dyn Symbolizer,
    ) {
        let is_due = parked.read_at == 0 && !parked.is_ready && parked.since + LONG_WAIT <= now;
        if let Some(late) =
            parked.task.filter(|_| is_due).and_then(|it| names.read_goroutine(pid, it))
        {
            (parked.stack, parked.read_at) = (self.interner.stack(&late.user), late.read_at);
        }
    }

    /// What a call has waited for, now that it is on a thread again.
    pub fn resume(&mut self, suspension: &Suspension, at: Moment) -> Vec<Span> {
        let &Suspension { since, read_at, .. } = suspension;
        let worker = self.turns.workers.get(&at.task.tid);
        let is_own = |task: &PolledTask| {
            Some(task.id) == suspension.task && task.since + POLL_REACH >= at.time
        };
        let ready = match worker.and_then(|worker| worker.task).filter(is_own) {
            _ if suspension.is_ready => since,
            Some(PolledTask { woken: Some(woken), .. }) => woken.max(since).min(at.time),
            _ => at.time,
        };

        let mut parts = Vec::new();
        let stack = if read_at <= at.time { suspension.stack } else { StackId::default() };
        let wait = suspension.awaited.clone();
        parts.push((since, ready, Activity { stack, wait, ..Activity::new(Doing::Suspended) }));
        let history = worker.into_iter().flat_map(|worker| worker.history.iter().rev());
        let meanwhile = Vec::from_iter(history.take_while(|span| span.end > ready));
        let (mut reached, unseen) =
            (ready, Activity { is_turn: true, ..Activity::new(Doing::Suspended) });
        for span in meanwhile.into_iter().rev() {
            // The samples of a running thread leave small gaps, which belong to the next of them.
            let is_adjacent = span.start <= reached + self.timer.period / 4;
            let start = if is_adjacent { reached } else { span.start };
            let activity = self.interner.catalog.activity(span.activity).clone();
            parts.push((reached, start, unseen.clone()));
            parts.push((
                start,
                span.end,
                Activity { is_turn: true, waker: StackId::default(), ..activity },
            ));
            reached = span.end;
        }
        // The latest sample also stands for the time until the next would have come.
        let goes_on = |(.., last): &&(u64, u64, Activity)| {
            last.doing == Doing::Running && reached + self.timer.period >= at.time
        };
        let last = parts.last().filter(goes_on).map_or(unseen, |(.., last)| last.clone());
        parts.push((reached, at.time, last));

        parts.retain(|(start, end, _)| start < end);
        let span = |(start, end, activity)| Span {
            start,
            end,
            activity: self.interner.activity(activity),
            is_sample: false,
        };
        parts.into_iter().map(span).collect()
    }
}
