//! The `stat` view: how often each event happened, in all and while the gate was open.

use super::ledger::Groups;
use super::{Analysis, Ending, Grouping, Scene};
use crate::model::event::{Event, EventKind, Hit, Reading};
use std::convert::Infallible;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amount {
    pub gated: u64,
    pub total: u64,
}

pub(crate) struct Counts {
    pub rows: Vec<Groups<Amount>>,
    /// The row of each counter that is read at samples.
    counter_rows: Vec<usize>,
    grouping: Grouping,
}

impl Counts {
    pub fn new(rows: usize, counter_rows: Vec<usize>, grouping: Grouping) -> Self {
        Self { rows: (0..rows).map(|_| Groups::default()).collect(), counter_rows, grouping }
    }

    fn add(&mut self, row: usize, scene: &Scene, argument: Option<Reading>, amount: u64) {
        let groups = &mut self.rows[row];
        let group = self.grouping.index(groups, Some(scene), argument);
        let Amount { gated, total } = &mut groups.all[group].figures;
        *total += amount;
        *gated += if scene.is_open { amount } else { 0 };
    }
}

impl Analysis for Counts {
    type Call = Infallible;

    fn begin(&mut self, _: &Scene, _: &Hit) -> Option<Infallible> {
        None
    }

    fn end(&mut self, _: Infallible, _: &Ending) {}

    #[inline]
    fn point(&mut self, scene: &Scene, hit: &Hit) {
        if hit.is_wanted {
            self.add(hit.row, scene, hit.argument, 1);
        }
    }

    fn observe(&mut self, scene: &Scene, event: &Event) {
        if let EventKind::Counted(advances) = event.kind {
            for (index, advance) in advances.iter().enumerate() {
                self.add(self.counter_rows[index], scene, None, *advance);
            }
        }
    }
}
