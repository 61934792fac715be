//! What probing costs the target, and keeping that within a limit.

use super::PerfRun;
use crate::analysis::Analysis;
use crate::engine::perf::PerfEngine;
use crate::model::kind::Kind;
use crate::model::phrases::some_of;
use crate::model::purpose::Purpose;
use crate::results::report::{Coverage, Unmeasured, share_of_time};
use crate::spec::View;
use flat::__private::Nanos;

/// A report warns when probing costs more than this.
const HIGH_OVERHEAD_PERCENT: f64 = 5.0;
/// A target that mostly sleeps spends much of its little CPU time in probes, and is no slower for
/// it. So a cost below this share of the elapsed time is never too high.
const HARMLESS_PERCENT: f64 = 1.0;
/// The time over which the overhead is judged against its limit.
const OVERHEAD_WINDOW: u64 = 200_000_000;

/// What the target had paid by some moment, in nanoseconds.
pub(super) struct OverheadTotals {
    time: u64,
    cpu_time: u64,
    /// For each probe.
    probes: Vec<u64>,
    /// The present engine's cost that belongs to no probe.
    pub beside_hits: u64,
}

impl OverheadTotals {
    pub fn nothing(time: u64, probes: usize) -> Self {
        Self { time, cpu_time: 0, probes: vec![0; probes], beside_hits: 0 }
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

impl<A: Analysis> PerfRun<A> {
    /// What the target has used since the start. Without a counter it is taken to fill one CPU.
    pub fn cpu_time(&self, now: u64) -> u64 {
        self.cpu_clock.as_ref().map_or(now.saturating_sub(self.start), |clock| clock.read().value)
    }

    fn paid(&self, time: u64) -> OverheadTotals {
        let beside_hits = self.engine.as_ref().map_or(0, PerfEngine::cost_beside_hits);
        OverheadTotals {
            time,
            cpu_time: self.cpu_time(time),
            probes: self.costs.clone(),
            beside_hits,
        }
    }

    pub(super) fn keep_overhead_in_limit(&mut self, now: u64) {
        let is_due = now.saturating_sub(self.judged.time) >= OVERHEAD_WINDOW;
        let Some(limit) = self.options.max_overhead.filter(|_| is_due) else { return };
        let paid = self.paid(now);
        let window = paid.since(&self.judged);
        self.judged = paid;
        let costs = &window.probes;
        // The others would be wrong without the probes that serve them, so those go only with all.
        let is_measured = |probe: &usize| self.plan.probes[*probe].purpose == Purpose::Measured;
        let mut probes: Vec<_> = (0..costs.len()).collect();
        probes.retain(|probe| !self.detached.contains(probe));
        probes.sort_by_key(|probe| (is_measured(probe), costs[*probe]));
        let mut kept_cost = window.beside_hits;
        let kept = probes.iter().take_while(|probe| {
            kept_cost += costs[**probe];
            !window.is_above(kept_cost, limit)
        });
        let mut hottest = probes.split_off(kept.count());
        if hottest.is_empty() {
            return;
        }
        let names = match probes.iter().any(is_measured)
            || hottest.iter().all(is_measured) && probes.is_empty()
        {
            true => some_of(&Vec::from_iter(
                hottest.iter().rev().map(|probe| &self.plan.probes[*probe].name),
            )),
            false => {
                hottest.append(&mut probes);
                "every probe".into()
            }
        };
        let percent = share_of_time(window.total(), window.cpu_time);
        self.unmeasured.push(Unmeasured {
            probes: self.names_of_measured(&hottest),
            reason: format!(
                "detached {names} when probing cost {percent:.0}%, above --max-overhead {limit}: later calls are not counted"
            ),
        });
        self.detach(&hottest, !probes.is_empty());
    }

    pub(super) fn report_overhead(&mut self, now: u64, coverage: &mut Coverage) {
        let paid = self.paid(now);
        let period = paid.since(&self.reported);
        self.reported = paid;
        let cost = period.total().min(period.cpu_time);
        let percent = coverage.add_overhead(cost, period.cpu_time);
        if period.is_above(cost, HIGH_OVERHEAD_PERCENT) {
            let could_record = self.options.view == View::Latency
                && self.options.beyond_recording().is_none()
                && self.measured().any(|(_, probe)| matches!(probe.kind, Kind::Uprobe | Kind::Sdt));
            let cure = match could_record {
                true => {
                    "Probe less, set --max-overhead, or use #[flat::probe], which costs a fiftieth in process"
                }
                false => "Probe less, or set --max-overhead",
            };
            coverage.warnings.push(format!(
                "kernel probes took about {percent:.0}% of the target's CPU time ({}). {cure}",
                Nanos(cost)
            ));
        }
    }
}
