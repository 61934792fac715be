//! What probing costs the target, and keeping that within a limit.

use super::Others;
use crate::engine::perf::sampler::PerfSampler;
use crate::engine::{Health, Subplan};
use crate::model::error::Result;
use crate::model::event::Hit;
use crate::model::phrases::{share_of_time, some_of};
use crate::model::purpose::Purpose;
use crate::model::warning::{Warning, WarningCode};
use crate::os::counters::TargetCounter;
use crate::os::sys::counter::Counter;
use crate::os::target::{Readers, Scope};
use crate::plan::{PlannedProbe, affected_names};
use flat::__private::Nanos;

/// A report warns when probing costs more than this.
const HIGH_OVERHEAD_PERCENT: f64 = 5.0;
/// A target that mostly sleeps spends much of its little CPU time in probes, and is no slower for
/// it. So a cost below this share of the elapsed time is never too high.
const HARMLESS_PERCENT: f64 = 1.0;
/// The time over which the overhead is judged against its limit.
const OVERHEAD_WINDOW: u64 = 200_000_000;

/// What the target had paid by some moment, in nanoseconds.
struct OverheadTotals {
    time: u64,
    cpu_time: u64,
    /// What it had paid for each probe.
    probes: Vec<u64>,
    /// The present sampler's cost that belongs to no probe.
    beside_hits: u64,
}

impl OverheadTotals {
    fn nothing(probes: usize) -> Self {
        Self { time: 0, cpu_time: 0, probes: vec![0; probes], beside_hits: 0 }
    }

    /// What was paid after `earlier`.
    fn since(&self, earlier: &Self) -> Self {
        Self {
            time: self.time.saturating_sub(earlier.time),
            cpu_time: self.cpu_time.saturating_sub(earlier.cpu_time),
            probes: self.probes.iter().zip(&earlier.probes).map(|(now, then)| now - then).collect(),
            beside_hits: self.beside_hits.saturating_sub(earlier.beside_hits),
        }
    }

    fn total(&self) -> u64 {
        self.beside_hits + self.probes.iter().sum::<u64>()
    }

    fn is_above(&self, cost: u64, percent: f64) -> bool {
        share_of_time(cost, self.cpu_time) > percent
            && share_of_time(cost, self.time) > percent.min(HARMLESS_PERCENT)
    }
}

/// What some probes have cost by a time, and how much CPU time the target has had.
#[derive(Clone, Copy, Default)]
pub(super) struct Spending {
    pub time: u64,
    pub cpu_time: u64,
    pub cost: u64,
}

pub(super) struct OverheadMeter {
    start: u64,
    /// The target's CPU time. Without it, the target is taken to fill one CPU.
    cpu_clock: Option<TargetCounter>,
    /// What each probe's hits have cost.
    costs: Vec<u64>,
    /// The probes that this engine still has.
    attached: Vec<usize>,
    /// What had been paid when the overhead was last judged, and at the end of the last interval.
    judged: OverheadTotals,
    reported: OverheadTotals,
}

/// The probes to detach, so that the rest cost less than the limit.
pub(super) struct Excess {
    pub probes: Vec<usize>,
    pub others: Others,
    pub warning: Warning,
}

impl OverheadMeter {
    pub fn open(subplan: &Subplan, scope: &Scope, readers: &Readers) -> Result<Self> {
        let cpu_clock = TargetCounter::open(Counter::TASK_CLOCK, scope, readers).ok();
        if let Some(clock) = &cpu_clock
            && !scope.is_before_exec()
        {
            clock.enable()?;
        }
        let probes = subplan.plan.probes.len();
        Ok(Self {
            start: 0,
            cpu_clock,
            costs: vec![0; probes],
            attached: subplan.probes.clone(),
            judged: OverheadTotals::nothing(probes),
            reported: OverheadTotals::nothing(probes),
        })
    }

    pub fn start_at(&mut self, time: u64) {
        (self.start, self.judged.time, self.reported.time) = (time, time, time);
    }

    #[inline]
    pub fn charge(&mut self, hit: &Hit) {
        self.costs[hit.probe] += hit.cost;
    }

    /// A new sampler, without these probes, counts its own costs from zero.
    pub fn replace_sampler(&mut self, detached: &[usize]) {
        self.attached.retain(|index| !detached.contains(index));
        (self.judged.beside_hits, self.reported.beside_hits) = (0, 0);
    }

    fn totals(&self, time: u64, sampler: Option<&PerfSampler>) -> OverheadTotals {
        let elapsed = time.saturating_sub(self.start);
        OverheadTotals {
            time,
            cpu_time: self.cpu_clock.as_ref().map_or(elapsed, |clock| clock.read().value),
            probes: self.costs.clone(),
            beside_hits: sampler.map_or(0, PerfSampler::cost_beside_hits),
        }
    }

    pub fn cost_of(&self, probes: &[usize]) -> u64 {
        probes.iter().map(|probe| self.costs[*probe]).sum()
    }

    pub fn spending_without(&self, probes: &[usize], time: u64, sampler: &PerfSampler) -> Spending {
        let totals = self.totals(time, Some(sampler));
        Spending { time, cpu_time: totals.cpu_time, cost: totals.total() - self.cost_of(probes) }
    }

    /// `limit` is in percent of the target's CPU time.
    pub fn judge(
        &mut self,
        now: u64,
        limit: f64,
        sampler: Option<&PerfSampler>,
        probes: &[PlannedProbe],
    ) -> Option<Excess> {
        if now.saturating_sub(self.judged.time) < OVERHEAD_WINDOW {
            return None;
        }
        let totals = self.totals(now, sampler);
        let window = totals.since(&self.judged);
        self.judged = totals;

        // The probes that serve others come first, and then the measured ones from the cheapest.
        let is_measured = |index: &usize| probes[*index].purpose == Purpose::Measured;
        let mut kept = self.attached.clone();
        kept.sort_by_key(|index| (is_measured(index), window.probes[*index]));
        let mut kept_cost = window.beside_hits;
        let first_too_many = kept.iter().position(|index| {
            kept_cost += window.probes[*index];
            window.is_above(kept_cost, limit)
        })?;
        let mut hottest = kept.split_off(first_too_many);

        // A probe that only serves others is of no use without them.
        let has_only_measured = kept.is_empty() && hottest.iter().all(is_measured);
        let names = if kept.iter().any(is_measured) || has_only_measured {
            some_of(&Vec::from_iter(hottest.iter().rev().map(|index| &probes[*index].name)))
        } else {
            hottest.append(&mut kept);
            "every probe".into()
        };
        let percent = share_of_time(window.total(), window.cpu_time);
        let text = format!(
            "detached {names} when probing cost {percent:.0}%, above --max-overhead {limit}: later calls are not counted"
        );
        Some(Excess {
            warning: Warning::unmeasured_in(
                affected_names(probes, &hottest),
                WarningCode::Detached,
                text,
            ),
            probes: hottest,
            others: if kept.is_empty() { Others::Go } else { Others::Stay },
        })
    }

    /// `cure` is what a warning of a high cost ends with.
    pub fn end_interval(
        &mut self,
        now: u64,
        sampler: Option<&PerfSampler>,
        cure: &str,
        health: &mut Health,
    ) {
        let totals = self.totals(now, sampler);
        let interval = totals.since(&self.reported);
        self.reported = totals;
        let cost = interval.total().min(interval.cpu_time);
        (health.overhead, health.cpu_time) = (cost, interval.cpu_time);
        if interval.is_above(cost, HIGH_OVERHEAD_PERCENT) {
            let (percent, cost) = (share_of_time(cost, interval.cpu_time), Nanos(cost));
            let text = format!(
                "kernel probes took about {percent:.0}% of the target's CPU time ({cost}). {cure}"
            );
            health.warnings.push(Warning::new(WarningCode::HighOverhead, text));
        }
    }
}
