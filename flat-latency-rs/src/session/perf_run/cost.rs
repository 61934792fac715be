//! What probing costs the target, and keeping that within a limit.

use super::PerfRun;
use crate::analysis::Analysis;
use crate::perf::PerfEngine;
use crate::plan::Purpose;
use crate::report::{Coverage, Kind, Unmeasured, share_of_time};
use crate::resolve::some_of;
use crate::spec::View;
use flat::__private::Nanos;

/// A report warns when probing costs more than this.
const HIGH_OVERHEAD_PERCENT: f64 = 5.0;
/// The time over which the overhead is judged against its limit.
const OVERHEAD_WINDOW: u64 = 200_000_000;

/// What the target had paid for at some moment.
pub(super) struct Paid {
    /// For each row.
    hits: Vec<u64>,
    /// The present engine's cost that belongs to no row.
    pub filtering: u64,
}

impl Paid {
    pub fn of(hits: &[u64]) -> Self {
        Self { hits: hits.into(), filtering: 0 }
    }
}

impl<A: Analysis> PerfRun<A> {
    fn paid(&self) -> Paid {
        let filtering = self.engine.as_ref().map_or(0, PerfEngine::cost_of_filtering);
        Paid { filtering, ..Paid::of(&self.hits) }
    }

    /// Each row's cost from one moment to the other, and that of none.
    fn costs(&self, earlier: &Paid, now: &Paid) -> (Vec<u64>, u64) {
        let rows = now.hits.iter().zip(&earlier.hits).zip(&self.prices);
        (
            rows.map(|((now, earlier), price)| (now - earlier) * price.hit).collect(),
            now.filtering.saturating_sub(earlier.filtering),
        )
    }

    fn percent(&self, cost: u64, duration: u64) -> f64 {
        share_of_time(cost, duration, self.busy_threads.len())
    }

    pub(super) fn keep_overhead_in_limit(&mut self, now: u64) {
        let duration = now - self.judged.0;
        let Some(limit) = self.options.max_overhead.filter(|_| duration >= OVERHEAD_WINDOW) else {
            return;
        };
        let paid = self.paid();
        let (costs, shared) = self.costs(&self.judged.1, &paid);
        self.judged = (now, paid);
        // The others would be wrong without the rows that serve them, so those go only with all.
        let is_measured = |row: &usize| self.plan.rows[*row].purpose == Purpose::Measured;
        let mut rows: Vec<_> = (0..costs.len()).collect();
        rows.sort_by_key(|row| (is_measured(row), costs[*row]));
        let mut kept_cost = shared;
        let kept = rows.iter().take_while(|row| {
            kept_cost += costs[**row];
            self.percent(kept_cost, duration) <= limit
        });
        let mut hottest = rows.split_off(kept.count());
        if hottest.is_empty() {
            return;
        }
        let names = match rows.iter().any(is_measured)
            || hottest.iter().all(is_measured) && rows.is_empty()
        {
            true => {
                some_of(&Vec::from_iter(hottest.iter().rev().map(|row| &self.plan.rows[*row].name)))
            }
            false => {
                hottest.append(&mut rows);
                "every probe".into()
            }
        };
        let percent = self.percent(shared + costs.iter().sum::<u64>(), duration);
        self.unmeasured.push(Unmeasured {
            probes: hottest.iter().map(|row| self.plan.rows[*row].name.clone()).collect(),
            reason: format!(
                "detached {names} when probing cost {percent:.0}%, above --max-overhead {limit}: later calls are not counted"
            ),
        });
        self.detach(&hottest, !rows.is_empty());
    }

    pub(super) fn report_overhead(&mut self, coverage: &mut Coverage) {
        let paid = self.paid();
        let (costs, shared) = self.costs(&self.reported, &paid);
        self.reported = paid;
        let cost = shared + costs.iter().sum::<u64>();
        let percent = coverage.add_overhead(cost, std::mem::take(&mut self.busy_threads).len());
        if percent > HIGH_OVERHEAD_PERCENT {
            let could_record = self.options.view == View::Latency
                && self.options.beyond_recording().is_none()
                && self.measured().any(|(_, row)| matches!(row.kind, Kind::Uprobe | Kind::Sdt));
            let cure = match could_record {
                true => {
                    "Probe less, set --max-overhead, or use #[flat::probe], which costs a fiftieth in process"
                }
                false => "Probe less, or set --max-overhead",
            };
            coverage.warnings.push(format!(
                "kernel probes took about {percent:.0}% of the target's time ({}). {cure}",
                Nanos(cost)
            ));
        }
    }
}
