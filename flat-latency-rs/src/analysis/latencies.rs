//! The `latency` view: each call's length, in its probe and group.

use super::explain::{ExplainedCall, Explainer};
use super::{Aggregator, Analysis, CallEnd, EventContext, Grouping, ProbeRules};
use crate::model::event::{Event, Hit, Moment};
use crate::model::purpose::Purpose;
use crate::spec::By;

pub(crate) struct Latencies {
    pub aggregator: Aggregator,
    pub explainer: Option<Explainer>,
    purposes: Vec<Purpose>,
}

pub(crate) struct TimedCall {
    /// `None` if it serves only to explain others.
    pub group: Option<usize>,
    explained: Option<ExplainedCall>,
}

impl Latencies {
    pub fn new(rules: &[ProbeRules], by: Option<By>, explainer: Option<Explainer>) -> Self {
        let aggregator = Aggregator::new(rules.len(), Grouping::new(by));
        Self { aggregator, explainer, purposes: rules.iter().map(|rules| rules.purpose).collect() }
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
        })
    }

    fn poll(&mut self, call: &mut TimedCall, at: Moment, is_resumed: bool) {
        if let Some((explainer, call)) = self.explainer.as_mut().zip(call.explained.as_mut()) {
            explainer.poll(call, at, is_resumed);
        }
    }

    #[inline]
    fn end(&mut self, call: TimedCall, ending: &CallEnd) {
        if let Some((explainer, call)) = self.explainer.as_mut().zip(call.explained) {
            explainer.end(call, ending);
        }
        if let Some(group) = call.group {
            self.aggregator.record(group, ending);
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
