//! The `latency` view: each call's length, in its probe and group.

use super::explain::{ExplainedCall, Explainer};
use super::slowest::{OpenCall, Slowest};
use super::{Aggregator, Analysis, CallEnd, EventContext, Grouping, ProbeRules};
use crate::model::event::{Event, Hit, Moment};
use crate::model::purpose::Purpose;
use crate::plan::PlannedProbe;
use crate::spec::By;

pub(crate) struct Latencies {
    pub aggregator: Aggregator,
    pub explainer: Option<Explainer>,
    pub slowest: Option<Slowest>,
    purposes: Vec<Purpose>,
}

pub(crate) struct TimedCall {
    /// `None` if it serves only to explain others.
    pub group: Option<usize>,
    explained: Option<ExplainedCall>,
    listed: Option<OpenCall>,
}

impl Latencies {
    pub fn new(rules: &[ProbeRules], by: Option<By>, explainer: Option<Explainer>) -> Self {
        let aggregator = Aggregator::new(rules.len(), Grouping::new(by));
        let purposes = rules.iter().map(|rules| rules.purpose).collect();
        Self { aggregator, explainer, slowest: None, purposes }
    }
}

impl Analysis for Latencies {
    type Call = TimedCall;

    #[inline]
    fn begin(&mut self, context: &EventContext, hit: &Hit) -> Option<TimedCall> {
        let is_measured = self.purposes[hit.probe] == Purpose::Measured;
        if is_measured && !(context.is_open && hit.is_wanted) {
            return None;
        }
        Some(TimedCall {
            group: is_measured.then(|| self.aggregator.group(context, hit)),
            explained: self.explainer.as_mut().and_then(|explainer| explainer.begin(context, hit)),
            listed: self
                .slowest
                .as_mut()
                .filter(|_| is_measured)
                .map(|slowest| slowest.begin(context, hit)),
        })
    }

    fn poll(&mut self, call: &mut TimedCall, at: Moment, is_resumed: bool) {
        if let Some((explainer, call)) = self.explainer.as_mut().zip(call.explained.as_mut()) {
            explainer.poll(call, at, is_resumed);
        }
        if let Some((slowest, call)) = self.slowest.as_mut().zip(call.listed.as_mut()) {
            slowest.poll(call, at, is_resumed);
        }
    }

    #[inline]
    fn end(&mut self, call: TimedCall, ending: &CallEnd) {
        if let Some((explainer, call)) = self.explainer.as_mut().zip(call.explained) {
            explainer.end(call, ending);
        }
        let group = call.group.and_then(|group| self.aggregator.record(group, ending));
        if let Some((slowest, call)) = self.slowest.as_mut().zip(call.listed) {
            let key = group.and_then(|group| self.aggregator.key(ending.probe, group));
            slowest.end(call, ending, group.is_some(), key);
        }
    }

    #[inline]
    fn next_derived_hit(&mut self) -> Option<Hit<'static>> {
        self.explainer.as_mut()?.next_derived_hit()
    }

    fn add_probe(&mut self, probe: &PlannedProbe) {
        self.purposes.push(probe.purpose);
        self.aggregator.probes.push(Default::default());
        if let Some(explainer) = &mut self.explainer {
            explainer.add_probe(probe);
        }
        if let Some(slowest) = &mut self.slowest {
            slowest.add_probe(probe);
        }
    }

    fn point(&mut self, context: &EventContext, hit: &Hit) {
        if let Some(explainer) = &mut self.explainer {
            explainer.point(context, hit);
        }
    }

    fn observe(&mut self, context: &EventContext, event: &Event) {
        if let Some(explainer) = &mut self.explainer {
            explainer.observe(context, event);
        }
    }
}
