//! The `latency` view: each call's length, in its row and group.

use super::explain::{Explained, Explainer};
use super::{Analysis, Ending, Grouping, Ledger, RowRules, Scene};
use crate::model::event::{Event, Hit, Moment};
use crate::model::purpose::Purpose;
use crate::spec::By;

pub(crate) struct Latencies {
    pub ledger: Ledger,
    pub explainer: Option<Explainer>,
    purposes: Vec<Purpose>,
}

pub(crate) struct Call {
    /// `None` if it serves only to explain others.
    pub group: Option<usize>,
    explained: Option<Explained>,
}

impl Latencies {
    pub fn new(rules: &[RowRules], by: Option<By>, explainer: Option<Explainer>) -> Self {
        let ledger = Ledger::new(rules.len(), Grouping::new(by));
        Self { ledger, explainer, purposes: rules.iter().map(|rules| rules.purpose).collect() }
    }
}

impl Analysis for Latencies {
    type Call = Call;

    #[inline]
    fn begin(&mut self, scene: &Scene, hit: &Hit) -> Option<Call> {
        let is_measured = self.purposes[hit.row] == Purpose::Measured;
        if is_measured && !(scene.is_open && hit.is_wanted) {
            return None;
        }
        Some(Call {
            group: is_measured.then(|| self.ledger.group(scene, hit)),
            explained: self.explainer.as_mut().and_then(|explainer| explainer.begin(scene, hit)),
        })
    }

    fn poll(&mut self, call: &mut Call, at: Moment, is_resumed: bool) {
        if let Some((explainer, call)) = self.explainer.as_mut().zip(call.explained.as_mut()) {
            explainer.poll(call, at, is_resumed);
        }
    }

    #[inline]
    fn end(&mut self, call: Call, ending: &Ending) {
        if let Some((explainer, call)) = self.explainer.as_mut().zip(call.explained) {
            explainer.end(call, ending);
        }
        if let Some(group) = call.group {
            self.ledger.record(group, ending);
        }
    }

    fn point(&mut self, scene: &Scene, hit: &Hit) {
        self.explainer.iter_mut().for_each(|explainer| explainer.point(scene, hit));
    }

    fn observe(&mut self, scene: &Scene, event: &Event) {
        self.explainer.iter_mut().for_each(|explainer| explainer.observe(scene, event));
    }
}
