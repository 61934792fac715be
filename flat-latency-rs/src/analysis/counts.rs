//! The `stat` view: how often each event happened, in all and while the gate was open.

use super::aggregator::Groups;
use super::{Analysis, CallEnd, EventContext, Grouping};
use crate::model::event::{Event, EventKind, Hit, Reading};
use crate::plan::PlannedProbe;
use std::convert::Infallible;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amount {
    pub gated: u64,
    pub total: u64,
}

pub(crate) struct EventCounter {
    pub probes: Vec<Groups<Amount>>,
    /// The probe of each counter that is read at samples.
    counter_probes: Vec<usize>,
    grouping: Grouping,
}

impl EventCounter {
    pub fn new(probes: usize, counter_probes: Vec<usize>, grouping: Grouping) -> Self {
        Self { probes: (0..probes).map(|_| Groups::default()).collect(), counter_probes, grouping }
    }

    fn add(
        &mut self,
        probe: usize,
        context: &EventContext,
        argument: Option<Reading>,
        amount: u64,
    ) {
        let groups = &mut self.probes[probe];
        let group = self.grouping.index(groups, Some(context), argument);
        let Amount { gated, total } = &mut groups.all[group].figures;
        *total += amount;
        *gated += if context.is_open { amount } else { 0 };
    }
}

impl Analysis for EventCounter {
    type Call = Infallible;

    fn begin(&mut self, _: &EventContext, _: &Hit) -> Option<Infallible> {
        None
    }

    fn end(&mut self, _: Infallible, _: &CallEnd) {}

    #[inline]
    fn point(&mut self, context: &EventContext, hit: &Hit) {
        if hit.is_wanted {
            self.add(hit.probe, context, hit.argument, 1);
        }
    }

    fn add_probe(&mut self, _: &PlannedProbe) {
        self.probes.push(Groups::default());
    }

    fn observe(&mut self, context: &EventContext, event: &Event) {
        if let EventKind::Counted(advances) = event.kind {
            for (index, advance) in advances.iter().enumerate() {
                self.add(self.counter_probes[index], context, None, *advance);
            }
        }
    }
}
