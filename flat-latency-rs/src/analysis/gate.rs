//! Each thread's gate, and the time that excluded interrupts take from it.
//!
//! The state is keyed by thread, so it does not matter on which CPU an event was seen.

use super::{Analysis, CallEnd, CallOutcome, EventContext, ProbeRules};
use crate::model::event::{Event, EventKind, Hit, InterruptLevel, Moment};
use crate::model::purpose::Purpose;
use crate::plan::PlannedProbe;
use crate::spec::{Gate, Interrupt};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Default)]
struct GateState {
    is_on: bool,
    /// How many calls of each kind the thread is in.
    within: u32,
    outside: u32,
    interrupts: u32,
    interrupted_since: u64,
    /// The time taken by the interrupts that have ended.
    stolen: u64,
}

impl GateState {
    fn stolen(&self, time: u64) -> u64 {
        self.stolen
            + if self.interrupts > 0 { time.saturating_sub(self.interrupted_since) } else { 0 }
    }
}

pub(crate) enum GatedCall<T> {
    /// A call that moves the gate, and the thread that it is running on.
    Gate(Purpose, Option<u32>),
    Inner {
        call: T,
        stolen: u64,
        /// The thread that it is running on, and what had been stolen from that when it started to.
        since: Option<(u32, u64)>,
    },
}

impl<T> GatedCall<T> {
    pub fn inner(&self) -> Option<&T> {
        if let Self::Inner { call, .. } = self { Some(call) } else { None }
    }
}

/// Tells an analysis whether the gate is open, and keeps the gate's own probes from it.
pub(crate) struct Gated<A> {
    pub inner: A,
    /// How often the gate has opened, in all threads. A future's later polls do not count.
    pub openings: u64,
    purposes: Vec<Purpose>,
    initial: GateState,
    needs_within: bool,
    excluded: Vec<InterruptLevel>,
    is_always_open: bool,
    threads: FxHashMap<u32, GateState>,
}

impl<A> Gated<A> {
    pub fn new(gate: &Gate, rules: &[ProbeRules], inner: A) -> Self {
        let level = |interrupt: &Interrupt| {
            if *interrupt == Interrupt::Irq { InterruptLevel::Irq } else { InterruptLevel::Softirq }
        };
        Self {
            inner,
            openings: 0,
            purposes: rules.iter().map(|rules| rules.purpose).collect(),
            initial: GateState { is_on: gate.starts_on(), ..GateState::default() },
            needs_within: !gate.within.is_empty(),
            excluded: gate.excluded.iter().map(level).collect(),
            is_always_open: gate.is_always_open(),
            threads: FxHashMap::default(),
        }
    }

    pub fn starts_open(&self) -> bool {
        self.admits(&self.initial)
    }

    /// Whether the gate is open for this thread, leaving interrupts aside.
    fn admits(&self, state: &GateState) -> bool {
        state.is_on && (state.within > 0 || !self.needs_within) && state.outside == 0
    }

    fn state(&self, tid: u32) -> &GateState {
        self.threads.get(&tid).unwrap_or(&self.initial)
    }

    #[inline]
    fn context(&self, context: &EventContext, level: InterruptLevel) -> EventContext {
        if self.is_always_open {
            return *context;
        }
        let state = self.state(context.at.task.tid);
        EventContext {
            is_open: self.admits(state) && state.interrupts == 0 && !self.excluded.contains(&level),
            ..*context
        }
    }

    /// Returns whether that opened the gate.
    fn change(&mut self, tid: u32, change: impl FnOnce(&mut GateState)) -> bool {
        let mut state = *self.state(tid);
        let was_open = self.admits(&state);
        change(&mut state);
        self.threads.insert(tid, state);
        !was_open && self.admits(&state)
    }

    /// A thread enters or leaves a call that moves the gate. Returns whether that opened it.
    fn cross(&mut self, purpose: Purpose, tid: u32, time: u64, is_entering: bool) -> bool {
        // A call may be given up after its thread has gone.
        (is_entering || self.threads.contains_key(&tid))
            && self.change(tid, |state| {
                (state.stolen, state.interrupted_since) = (state.stolen(time), time);
                let depth = match purpose {
                    Purpose::Within => &mut state.within,
                    Purpose::Outside => &mut state.outside,
                    _ => &mut state.interrupts,
                };
                *depth = depth.saturating_add_signed(if is_entering { 1 } else { -1 });
            })
    }

    #[inline]
    fn mark(&self, at: Moment) -> Option<(u32, u64)> {
        (!self.excluded.is_empty()).then(|| (at.task.tid, self.state(at.task.tid).stolen(at.time)))
    }

    #[inline]
    fn stolen_since(&self, since: Option<(u32, u64)>, time: u64) -> u64 {
        since.map_or(0, |(tid, before)| self.state(tid).stolen(time).saturating_sub(before))
    }
}

impl<A: Analysis> Analysis for Gated<A> {
    type Call = GatedCall<A::Call>;

    #[inline]
    fn begin(&mut self, context: &EventContext, hit: &Hit) -> Option<Self::Call> {
        let (purpose, at) = (self.purposes[hit.probe], context.at);
        if let Purpose::Within | Purpose::Outside | Purpose::Interrupt(_) = purpose {
            self.openings += u64::from(self.cross(purpose, at.task.tid, at.time, true));
            return Some(GatedCall::Gate(purpose, Some(at.task.tid)));
        }
        let call = self.inner.begin(&self.context(context, hit.level), hit)?;
        // A keyed span is on no thread, so no interrupt is known to have delayed it.
        Some(GatedCall::Inner {
            call,
            stolen: 0,
            since: self.mark(at).filter(|_| !hit.call.is_keyed()),
        })
    }

    fn poll(&mut self, call: &mut Self::Call, at: Moment, is_resumed: bool) {
        match call {
            GatedCall::Gate(purpose, thread) => {
                let left = std::mem::replace(thread, is_resumed.then_some(at.task.tid));
                if let Some(tid) = left {
                    self.cross(*purpose, tid, at.time, false);
                }
                if let Some(tid) = *thread {
                    self.cross(*purpose, tid, at.time, true);
                }
            }
            GatedCall::Inner { call, stolen, since } => {
                *stolen += self.stolen_since(*since, at.time);
                *since = self.mark(at).filter(|_| is_resumed);
                self.inner.poll(call, at, is_resumed);
            }
        }
    }

    #[inline]
    fn end(&mut self, call: Self::Call, ending: &CallEnd) {
        match call {
            GatedCall::Gate(purpose, thread) => {
                let has_opened =
                    thread.is_some_and(|tid| self.cross(purpose, tid, ending.time, false));
                self.openings += u64::from(
                    has_opened
                        && !matches!(
                            ending.outcome,
                            CallOutcome::Unfinished | CallOutcome::Forgotten
                        ),
                );
            }
            GatedCall::Inner { call, stolen, since } => {
                let stolen = stolen + self.stolen_since(since, ending.time);
                let mut ending =
                    CallEnd { length: ending.length.saturating_sub(stolen), ..*ending };
                ending.polls.busy = ending.polls.busy.saturating_sub(stolen);
                self.inner.end(call, &ending);
            }
        }
    }

    #[inline]
    fn point(&mut self, context: &EventContext, hit: &Hit) {
        match self.purposes[hit.probe] {
            Purpose::On | Purpose::Off if self.excluded.contains(&hit.level) => {}
            purpose @ (Purpose::On | Purpose::Off) => {
                self.openings += u64::from(
                    self.change(context.at.task.tid, |state| state.is_on = purpose == Purpose::On),
                );
            }
            Purpose::Closing => {}
            _ => self.inner.point(&self.context(context, hit.level), hit),
        }
    }

    #[inline]
    fn next_derived_hit(&mut self) -> Option<Hit<'static>> {
        self.inner.next_derived_hit()
    }

    fn add_probe(&mut self, probe: &PlannedProbe) {
        self.purposes.push(probe.purpose);
        self.inner.add_probe(probe);
    }

    fn observe(&mut self, context: &EventContext, event: &Event) {
        let tid = context.at.task.tid;
        self.inner.observe(&self.context(context, InterruptLevel::Task), event);
        match event.kind {
            _ if self.is_always_open => {}
            EventKind::Started { .. } | EventKind::Named(_) | EventKind::Executed(_)
                if !self.threads.contains_key(&tid) =>
            {
                self.threads.insert(tid, self.initial);
                self.openings += u64::from(self.starts_open());
            }
            EventKind::Exited => {
                self.threads.remove(&tid);
            }
            EventKind::Gap => self.threads.values_mut().for_each(|state| *state = self.initial),
            _ => {}
        }
    }
}
