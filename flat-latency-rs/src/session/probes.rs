//! A session's probes, each with the engine that has attached it.

use crate::engine::Output;
use crate::model::kind::Engine;
use crate::model::purpose::Purpose;
use crate::plan::PlannedProbe;

pub(super) struct Probes {
    pub planned: Vec<PlannedProbe>,
    /// Which engine has each planned probe, or `None` if it was skipped.
    pub assignments: Vec<Option<Assignment>>,
}

#[derive(Clone)]
pub(super) struct Assignment {
    pub engine: Engine,
    pub output: Output,
    /// What an empty call measures, in nanoseconds.
    pub floor: u64,
    /// Why a function did not get a cheaper engine.
    pub engine_reason: Option<String>,
}

/// A probe that was asked for and is attached.
#[derive(Clone, Copy)]
pub(super) struct MeasuredProbe<'a> {
    pub index: usize,
    pub probe: &'a PlannedProbe,
    pub assignment: &'a Assignment,
}

impl Probes {
    pub fn measured(&self) -> impl Iterator<Item = MeasuredProbe<'_>> {
        self.planned.iter().enumerate().filter_map(|(index, probe)| {
            let assignment = self.assignments[index].as_ref()?;
            (probe.purpose == Purpose::Measured).then_some(MeasuredProbe {
                index,
                probe,
                assignment,
            })
        })
    }
}
