//! Follows each thread's samples, sleeps and preemptions, and makes spans of them.
//!
//! A sleep's stacks are copied as it begins, unless those copies are being rationed. The stacks of a
//! long sleep are then read from outside. Those of a short one are taken from the earlier sleeps
//! with the same registers, if all of these had the same.

use super::activity::{Activity, Doing, Interner, StackId};
use super::busy::BusyPeriods;
use super::log::Span;
use super::sleeps::{BothStacks, Idleness, Sleep};
use super::turns::Turns;
use crate::analysis::Comm;
use crate::model::event::{
    Event, EventKind, Hit, InterruptLevel, Moment, Reading, Registers, Task,
};
use crate::model::kind::Kind;
use crate::model::purpose::{Purpose, SlowCause};
use crate::model::stack::{DEEPEST_STACK, Symbolizer};
use crate::plan::PlannedProbe;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A shorter wait would be over before it could be read.
pub(super) const LONG_WAIT: u64 = 400_000;
/// A thread that has its CPU for so many periods without a sample was stalled.
const STALLED_PERIODS: u64 = 3;
/// With this many, what is known of the places of sleeps is learnt anew.
const MAX_PLACES: usize = 16 << 10;
const UNINTERRUPTIBLE: u64 = 2;

/// What the tracepoints say of a thread that is about to leave its CPU.
#[derive(Default)]
struct Departure {
    registers: Option<Registers>,
    is_uninterruptible: bool,
    successor: Comm,
    sleep: Option<Sleep>,
}

struct Absence {
    since: u64,
    is_preempted: bool,
    departure: Departure,
    woken: Option<u64>,
    waker: StackId,
    has_been_read: bool,
    /// These were read from outside, and hold only if it did not come back before `read_at`.
    late_sleep: Option<Sleep>,
    object: Option<Arc<str>>,
    read_at: u64,
}

#[derive(Default)]
struct Thread {
    pid: u32,
    kernel_tid: Option<u64>,
    /// When it last got its CPU or was sampled, if that is known.
    seen_running: Option<u64>,
    departure: Departure,
    absence: Option<Absence>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SleepPlace {
    pid: u32,
    instruction: u64,
    stack: u64,
    argument: u64,
}

impl SleepPlace {
    fn of(pid: u32, Registers { instruction, stack, argument, .. }: Registers) -> Self {
        Self { pid, instruction, stack, argument }
    }
}

struct KnownPlace {
    latest: Sleep,
    has_other_callers: bool,
}

/// How the timer samples.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timer {
    pub period: u64,
    /// What a sample adds to the call that it falls into.
    pub cost: u64,
}

pub(crate) struct Witness {
    pub(super) interner: Interner,
    pub(super) timer: Timer,
    pub(super) turns: Turns,
    threads: FxHashMap<u32, Thread>,
    /// A wake-up names its thread by the id outside every namespace.
    by_kernel_tid: FxHashMap<u64, u32>,
    places: FxHashMap<SleepPlace, KnownPlace>,
    busy: Option<BusyPeriods>,
    /// Whether what a thread does outside calls matters too.
    watches_all: bool,
    /// The spans of the latest event's thread.
    pub spans: Vec<Span>,
}

impl Witness {
    pub fn new(probes: &[PlannedProbe]) -> Self {
        let busy = probes.iter().position(|probe| probe.kind == Kind::Busy).map(BusyPeriods::new);
        let has_tasks =
            probes.iter().any(|probe| probe.purpose == Purpose::Cause(SlowCause::TaskWake));
        Self {
            interner: Interner::default(),
            timer: Timer::default(),
            turns: Turns::new(has_tasks),
            threads: FxHashMap::default(),
            by_kernel_tid: FxHashMap::default(),
            places: FxHashMap::default(),
            watches_all: has_tasks || busy.is_some(),
            busy,
            spans: Vec::new(),
        }
    }

    /// Whether some stacks have found no room.
    pub fn is_full(&self) -> bool {
        self.interner.is_full
    }

    /// The beginning or end of a busy period that the latest event stands for.
    pub fn next_hit(&mut self) -> Option<Hit<'static>> {
        self.busy.as_mut()?.hits.pop_front()
    }

    fn thread(&mut self, task: Task) -> &mut Thread {
        self.threads
            .entry(task.tid)
            .or_insert_with(|| Thread { pid: task.pid, ..Thread::default() })
    }

    fn add_span(&mut self, tid: u32, start: u64, end: u64, activity: Activity) {
        let is_sample = activity.doing == Doing::Running;
        let span = Span { start, end, activity: self.interner.activity(activity), is_sample };
        self.turns.remember(tid, span);
        self.spans.push(span);
    }

    /// Stacks are unwound only for the threads for which `is_in_call` holds.
    pub fn point(
        &mut self,
        cause: SlowCause,
        at: Moment,
        hit: &Hit,
        names: &mut dyn Symbolizer,
        is_in_call: impl Fn(u32) -> bool,
    ) {
        let (task, watches_all) = (at.task, self.watches_all);
        let is_watched = |tid| watches_all || is_in_call(tid);
        match (cause, hit.stack.registers) {
            (SlowCause::Sample, _) => self.sample(at, hit, names, is_watched(task.tid)),
            (SlowCause::Switch, _) => self.note_switch(task, hit),
            (SlowCause::Sleep, Some(registers)) if is_watched(task.tid) => {
                let user = names.user_frames(task.pid, hit.stack, DEEPEST_STACK);
                let stacks = BothStacks { user: &user, kernel: &names.kernel_frames(hit.stack) };
                let sleep = self.learn_sleep(task.pid, registers, stacks, names);
                self.thread(task).departure.sleep = Some(sleep);
            }
            (SlowCause::Wakeup, _) => self.note_wake_up(at, hit, names, is_in_call),
            (SlowCause::EventLoop | SlowCause::Poll, Some(registers)) => {
                if let Some(busy) = &mut self.busy {
                    busy.poll(task.tid, registers, cause == SlowCause::EventLoop);
                }
            }
            _ => self.turns.point(cause, at, hit),
        }
    }

    fn sample(&mut self, at: Moment, hit: &Hit, names: &mut dyn Symbolizer, is_watched: bool) {
        let Some(Reading::Number(period, _)) = hit.argument else { return };
        self.timer = Timer { period, cost: hit.cost };
        let before = self.thread(at.task).seen_running.replace(at.time);
        if !is_watched || at.task.is_idle() {
            return;
        }
        if let Some(before) = before.filter(|before| before + STALLED_PERIODS * period < at.time) {
            return self.add_span(
                at.task.tid,
                before + period / 2,
                at.time,
                Activity::new(Doing::Stalled),
            );
        }
        let user = names.user_frames(at.task.pid, hit.stack, DEEPEST_STACK);
        let stacks = BothStacks { user: &user, kernel: &names.kernel_frames(hit.stack) };
        let wait = stacks.kernel_work().map(Into::into);
        let activity = Activity { wait, ..stacks.located(Doing::Running, &mut self.interner) };
        self.add_span(at.task.tid, at.time.saturating_sub(period), at.time, activity);
    }

    fn note_switch(&mut self, task: Task, hit: &Hit) {
        let (thread, kernel_tid) = (self.thread(task), hit.number("prev_pid"));
        let successor = hit.text("next_comm").filter(|_| hit.number("next_pid") != Some(0));
        thread.departure.successor = Comm::new(successor.unwrap_or_default());
        thread.departure.registers = hit.stack.registers;
        thread.departure.is_uninterruptible = hit.number("prev_state") == Some(UNINTERRUPTIBLE);
        if std::mem::replace(&mut thread.kernel_tid, kernel_tid) != kernel_tid {
            self.by_kernel_tid.extend(kernel_tid.map(|kernel_tid| (kernel_tid, task.tid)));
        }
    }

    fn note_wake_up(
        &mut self,
        at: Moment,
        hit: &Hit,
        names: &mut dyn Symbolizer,
        is_in_call: impl Fn(u32) -> bool,
    ) {
        let Some(&tid) = hit.number("pid").and_then(|woken| self.by_kernel_tid.get(&woken)) else {
            return;
        };
        let absence = self.threads.get_mut(&tid).and_then(|thread| thread.absence.as_mut());
        let Some(absence) = absence.filter(|absence| absence.woken.is_none()) else { return };
        absence.woken = Some(at.time);
        // An interrupt has nothing to do with the thread that it happens to stop.
        if hit.level == InterruptLevel::Task && is_in_call(tid) {
            absence.waker =
                self.interner.stack(&names.user_frames(at.task.pid, hit.stack, DEEPEST_STACK));
        }
    }

    fn learn_sleep(
        &mut self,
        pid: u32,
        registers: Registers,
        stacks: BothStacks,
        names: &mut dyn Symbolizer,
    ) -> Sleep {
        let (located, place) =
            (stacks.located(Doing::Blocked, &mut self.interner), SleepPlace::of(pid, registers));
        let known = self.places.get(&place);
        let has_same_callers =
            known.is_none_or(|known| known.latest.activity.stack == located.stack);
        if let Some(known) =
            known.filter(|it| has_same_callers && it.latest.activity.kernel == located.kernel)
        {
            return known.latest.clone();
        }
        let has_other_callers =
            !has_same_callers || known.is_some_and(|known| known.has_other_callers);
        let sleep = stacks.sleep(located, pid, registers.argument, names);
        if self.places.len() >= MAX_PLACES {
            self.places.clear();
        }
        self.places.insert(place, KnownPlace { latest: sleep.clone(), has_other_callers });
        sleep
    }

    /// Reads from outside what is not yet known of a long sleep. Returns whether the thread is asleep.
    pub fn read_sleeper(&mut self, tid: u32, now: u64, names: &mut dyn Symbolizer) -> bool {
        let Some(Thread { pid, absence: Some(absence), .. }) = self.threads.get_mut(&tid) else {
            return false;
        };
        let is_asleep = !absence.is_preempted && absence.woken.is_none();
        let is_due = is_asleep && !absence.has_been_read && absence.since + LONG_WAIT <= now;
        let Some(registers) = absence.departure.registers.filter(|_| is_due) else {
            return is_asleep;
        };
        let task = Task { pid: *pid, tid };

        if absence.departure.sleep.is_none() && absence.late_sleep.is_none() {
            let Some(late) = names.read_sleeper(task, registers) else { return true };
            let stacks = BothStacks { user: &late.user, kernel: &late.kernel };
            let located = stacks.located(Doing::Blocked, &mut self.interner);
            absence.late_sleep = Some(stacks.sleep(located, task.pid, registers.argument, names));
            absence.read_at = late.read_at;
        }
        let sleep = absence.departure.sleep.as_ref().or(absence.late_sleep.as_ref());
        if sleep.is_some_and(|sleep| sleep.takes_descriptor) {
            let descriptor = registers.argument as u32;
            let Some((name, read_at)) = names.read_descriptor(task, descriptor, absence.since)
            else {
                return true;
            };
            (absence.object, absence.read_at) = (Some(name.into()), read_at);
        }
        absence.has_been_read = true;
        true
    }

    pub fn observe(&mut self, event: &Event, is_in_call: bool) {
        let Moment { time, task, .. } = event.at;
        match event.kind {
            EventKind::SwitchedOut { is_preempted } => self.leave_cpu(task, time, is_preempted),
            EventKind::SwitchedIn => {
                let thread = self.thread(task);
                thread.seen_running = Some(time);
                if let Some(absence) =
                    thread.absence.take().filter(|_| is_in_call || self.watches_all)
                {
                    self.end_absence(task, absence, time);
                }
                if let Some(busy) = &mut self.busy {
                    busy.wake(task.tid);
                }
            }
            EventKind::Exited => {
                if let Some(kernel_tid) =
                    self.threads.remove(&task.tid).and_then(|it| it.kernel_tid)
                {
                    self.by_kernel_tid.remove(&kernel_tid);
                }
                self.turns.forget(task.tid);
                if let Some(busy) = &mut self.busy {
                    busy.forget(task.tid);
                }
            }
            EventKind::Gap => {
                for thread in self.threads.values_mut() {
                    *thread = Thread {
                        pid: thread.pid,
                        kernel_tid: thread.kernel_tid,
                        ..Thread::default()
                    };
                }
            }
            _ => {}
        }
    }

    fn leave_cpu(&mut self, task: Task, since: u64, is_preempted: bool) {
        let departure = std::mem::take(&mut self.thread(task).departure);
        if let Some((busy, registers)) =
            self.busy.as_mut().zip(departure.registers).filter(|_| !is_preempted)
        {
            let known = self.places.get(&SleepPlace::of(task.pid, registers));
            let idleness = match known {
                _ if departure.is_uninterruptible => Idleness::Never,
                Some(known) => known.latest.idleness,
                None => Idleness::IfUsual,
            };
            busy.sleep(task.tid, registers, idleness);
        }
        let thread = self.thread(task);
        thread.seen_running = None;
        thread.absence = Some(Absence {
            since,
            is_preempted,
            departure,
            woken: None,
            waker: StackId::default(),
            has_been_read: false,
            late_sleep: None,
            object: None,
            read_at: 0,
        });
    }

    fn end_absence(&mut self, task: Task, absence: Absence, time: u64) {
        let Absence { since, departure, waker, .. } = absence;
        if absence.is_preempted {
            let wait = departure.successor.text().map(Into::into);
            return self.add_span(
                task.tid,
                since,
                time,
                Activity { wait, ..Activity::new(Doing::Preempted) },
            );
        }
        let was_read_in_time = absence.read_at <= time;
        let known =
            departure.registers.and_then(|it| self.places.get(&SleepPlace::of(task.pid, it)));
        let likely = || Some(known.filter(|known| !known.has_other_callers)?.latest.clone());
        let sleep =
            departure.sleep.or(absence.late_sleep.filter(|_| was_read_in_time)).or_else(likely);
        let activity = sleep.map_or(Activity::new(Doing::Blocked), |sleep| sleep.activity);
        let (object, woken) =
            (absence.object.filter(|_| was_read_in_time), absence.woken.unwrap_or(time));
        self.add_span(task.tid, since, woken, Activity { waker, object, ..activity });
        if woken < time {
            self.add_span(task.tid, woken, time, Activity::new(Doing::Queued));
        }
    }
}
