//! The explainer's part in the search for causes: it knows which calls are on which thread.

use super::goroutines::Goroutine;
use super::summary::Summary;
use super::{Breakdown, Explainer, OnCpu};
use crate::analysis::why::ranking::{PendingCall, PendingProbe};
use crate::analysis::why::{CallLog, CallRecord, Evidence, Hearing, Suspension, Witness};
use crate::model::event::{Event, Hit, Moment};
use crate::model::purpose::{Purpose, SlowCause};
use crate::model::stack::Frame;
use crate::plan::PlannedProbe;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Until a probe has had some calls, one that takes this long is taken to be slow.
const LIKELY_SLOW: u64 = 1_000_000;

/// Which calls to find the causes of.
#[derive(Clone, Copy)]
pub(crate) struct Search {
    /// Without it, the slowest 1% are slow.
    pub threshold: Option<u64>,
    /// Whether each slow call is explained by itself, rather than all of a probe's together.
    pub is_of_single_calls: bool,
}

pub(super) struct Inquiry {
    pub witness: Witness,
    /// There is one for each probe.
    evidence: Vec<Evidence>,
    search: Search,
    /// The call that has just ended, if it is slow and explained by itself.
    slow_call: Option<CallRecord>,
}

impl Inquiry {
    /// The last of `probes` is new. Its room is smaller the more there are already.
    pub fn add_probe(&mut self, probes: &[PlannedProbe]) -> Summary {
        self.evidence.push(Evidence::new(self.search.threshold, measured(probes)));
        Summary::with_threshold(self.search.threshold)
    }

    pub fn add_call(&mut self, probe: usize, began: Moment, breakdown: &Breakdown, log: &CallLog) {
        let (evidence, call) = (&mut self.evidence[probe], record_of(began, breakdown, log));
        evidence.add(&call, &self.witness);
        if !self.search.is_of_single_calls {
            evidence.offer(call);
        } else if evidence.slow_from().is_some_and(|slow| call.length >= slow) {
            self.slow_call = Some(CallRecord { spans: log.spans().to_vec(), ..call });
        }
    }

    pub fn resume(&mut self, calls: &mut [OnCpu], suspension: &Suspension, at: Moment) {
        for span in self.witness.resume(suspension, at) {
            for call in calls.iter_mut() {
                call.log.add(span, suspension.since);
            }
        }
    }

    pub fn take_probe(
        &mut self,
        index: usize,
        probe: &PlannedProbe,
        summary: Summary,
    ) -> PendingProbe {
        let whole = |(began, breakdown, log): &(Moment, Breakdown, CallLog)| CallRecord {
            spans: log.spans().to_vec(),
            ..record_of(*began, breakdown, log)
        };
        PendingProbe {
            name: probe.name.clone(),
            evidence: self.evidence[index].take(),
            cutoff: summary.cutoff(),
            slowest: summary.slowest.iter().map(whole).collect(),
        }
    }
}

fn measured(probes: &[PlannedProbe]) -> usize {
    probes.iter().filter(|probe| probe.purpose == Purpose::Measured).count().max(1)
}

fn record_of(began: Moment, breakdown: &Breakdown, log: &CallLog) -> CallRecord {
    CallRecord::new(began, breakdown.length as u64, breakdown.running() as u64, log)
}

impl Explainer {
    pub fn finding_causes(mut self, search: Search) -> Self {
        let measured = measured(&self.probes);
        self.summaries =
            self.probes.iter().map(|_| Summary::with_threshold(search.threshold)).collect();
        self.inquiry = Some(Inquiry {
            witness: Witness::new(&self.probes),
            evidence: self
                .probes
                .iter()
                .map(|_| Evidence::new(search.threshold, measured))
                .collect(),
            search,
            slow_call: None,
        });
        self
    }

    pub fn hearing(&self, is_throttled: bool) -> Option<Hearing> {
        Some(Hearing::new(&self.inquiry.as_ref()?.witness, self.origin, is_throttled))
    }

    /// Whether some stacks have found no room.
    pub fn is_full(&self) -> bool {
        self.inquiry.as_ref().is_some_and(|inquiry| inquiry.witness.is_full())
    }

    /// The call that has just ended, if it is slow.
    pub fn take_slow_call(&mut self) -> Option<CallRecord> {
        self.inquiry.as_mut()?.slow_call.take()
    }

    /// Sets each of these calls, which come with their probes, beside the typical ones so far.
    pub fn pending_calls(
        &self,
        calls: impl Iterator<Item = (usize, CallRecord)>,
    ) -> Vec<PendingCall> {
        let Some(inquiry) = &self.inquiry else { return Vec::new() };
        let mut usual = FxHashMap::default();
        let pending = |(probe, call): (usize, CallRecord)| {
            let (typical, baseline) = usual.entry(probe).or_insert_with(|| {
                (
                    self.summaries[probe].typical_length(),
                    Arc::new(PendingCall::baseline_of(&inquiry.evidence[probe])),
                )
            });
            PendingCall {
                name: self.probes[probe].name.clone(),
                call,
                typical: *typical,
                baseline: Arc::clone(baseline),
            }
        };
        calls.map(pending).collect()
    }

    /// Reads where the calls are that have long been waiting. Returns whether a slow one is asleep.
    pub fn read_sleepers(&mut self, now: u64) -> bool {
        let Some(Inquiry { witness, evidence, .. }) = &mut self.inquiry else { return false };
        let is_overdue = |call: &OnCpu| {
            call.began + evidence[call.probe].slow_from().unwrap_or(LIKELY_SLOW) <= now
        };
        let mut has_overdue_sleeper = false;
        for (tid, thread) in &self.threads {
            if thread.absence.is_some() && thread.running.iter().any(is_overdue) {
                has_overdue_sleeper |= witness.read_sleeper(*tid, now, &mut *self.stacks);
            }
        }
        for (id, goroutine) in &mut self.goroutines {
            if let Goroutine::Parked { calls, suspension: Some(suspension), .. } = goroutine
                && calls.iter().any(is_overdue)
            {
                witness.read_goroutine(id.pid, suspension, now, &mut *self.stacks);
            }
        }
        has_overdue_sleeper
    }

    /// The future has left its thread. Whatever is around it may be about to follow, awaiting it.
    pub(super) fn suspend_future(&mut self, call: &mut OnCpu, at: Moment) -> Option<Suspension> {
        let witness = &mut self.inquiry.as_mut()?.witness;
        let mut futures = std::mem::take(&mut call.awaited);
        futures.push(Frame::named(&self.probes[call.probe].name));
        let suspension = witness.suspend_future(at, &futures);
        if let Some(parent) =
            self.threads.get_mut(&at.task.tid).and_then(|it| it.running.last_mut())
        {
            parent.awaited = futures;
        }
        Some(suspension)
    }

    pub(super) fn show_witness(&mut self, cause: SlowCause, at: Moment, hit: &Hit) {
        let Some(inquiry) = &mut self.inquiry else { return };
        let is_in_call =
            |tid| self.threads.get(&tid).is_some_and(|thread| !thread.running.is_empty());
        inquiry.witness.point(cause, at, hit, &mut *self.stacks, is_in_call);
        self.log_spans(at.task.tid);
    }

    pub(super) fn let_witness_observe(&mut self, event: &Event) {
        let Some(inquiry) = &mut self.inquiry else { return };
        let tid = event.at.task.tid;
        inquiry.witness.observe(
            event,
            self.threads.get(&tid).is_some_and(|thread| !thread.running.is_empty()),
        );
        self.log_spans(tid);
    }

    fn log_spans(&mut self, tid: u32) {
        for span in self.inquiry.iter_mut().flat_map(|inquiry| inquiry.witness.spans.drain(..)) {
            for call in
                self.threads.get_mut(&tid).into_iter().flat_map(|thread| &mut thread.running)
            {
                call.log.add(span, call.since);
            }
        }
    }
}
