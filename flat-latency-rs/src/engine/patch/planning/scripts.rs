//! The program of a run that wants more than one histogram for each function.

use super::wishes::{CallReads, Point, Wishes};
use crate::engine::Job;
use crate::engine::recorder::Mode;
use crate::engine::recorder::program::{Reads, Recipe};
use crate::model::purpose::Purpose;
use crate::model::step::Step;
use crate::plan::Plan;
use flat_recorder::script::layout::script;

/// What is done with each kind of hit in one run.
#[derive(Clone, Copy)]
pub(super) struct Recipes<'a> {
    pub mode: Mode,
    job: Job<'a>,
}

impl<'a> Recipes<'a> {
    /// `has_fallback` says whether another engine takes the probes that are not wished for.
    pub fn new(job: Job<'a>, plan: &Plan, wishes: &Wishes, has_fallback: bool) -> Self {
        let is_in_trees = |(index, probe): (usize, &crate::plan::PlannedProbe)| {
            let is_skipped = !has_fallback
                && probe.kind.is_in_plain_code()
                && !wishes.points.contains_key(&index);
            wishes.calls.contains_key(&index) || probe.purpose == Purpose::Landing || is_skipped
        };
        let is_alone =
            job.options.events.is_empty() && plan.probes.iter().enumerate().all(is_in_trees);
        let mode = match Mode::of(job, is_alone) {
            Mode::Plain if !wishes.points.is_empty() => Mode::Sums,
            mode => mode,
        };
        Self { mode, job }
    }

    pub fn of_calls(&self, reads: &CallReads) -> Recipe {
        Recipe::new(self.mode, self.job, reads.begin.clone(), reads.end.clone())
    }

    pub fn of_point(&self, point: &Point) -> Recipe {
        // The ends of a span are paired by the tool.
        let mode = if self.mode == Mode::Counts { Mode::Counts } else { Mode::Events };
        let recipe = Recipe::new(mode, self.job, point.reads.clone(), Reads::default());
        let flags = match point.step {
            _ if self.mode != Mode::Trees => return recipe,
            Step::SetJump => script::SETS_JUMP,
            Step::LongJump => script::JUMPS,
            Step::Catch => script::CATCHES,
            _ => 0,
        };
        // In the place of a group, a landing has its buffer.
        Recipe { flags, begin: point.reads.clone(), ..recipe }
    }
}
