//! The `trace` view.

use super::latency::probes;
use crate::analysis::tree::{MAX_ENTRIES, Trees};
use crate::analysis::{Aggregator, Grouping};
use crate::model::error::Result;
use crate::os::sys;
use crate::results::report::{Coverage, Header, Report};
use crate::results::trace::{Batch, Entry};
use crate::session::perf_run::PerfRun;
use crate::session::period::Period;
use crate::session::start::Parts;
use crate::session::{Ending, Run};
use flat::__private::Count;
use std::time::Duration;

struct Tracer {
    perf: PerfRun<Trees>,
    period: Period,
    /// The first batch's, since entries count their time from there.
    header: Option<Header>,
    /// Of the earlier batches.
    lost_events: u64,
    overhead_ns: u64,
}

pub(in crate::session) fn build(mut parts: Parts) -> Result<Box<dyn Run<Batch>>> {
    let (period, options) = (Period::new(&mut parts), parts.options);
    let perf = PerfRun::attach(parts, |start| {
        let aggregator = Aggregator::new(start.rules.len(), Grouping::new(options.by.clone()));
        let threshold = options.slower_than.map(|threshold| threshold.as_nanos() as u64);
        Trees::new(
            &start.plan.probes,
            aggregator,
            threshold,
            (options.stack > 0).then_some((start.stacks, options.stack)),
            start.time,
        )
    })?;
    Ok(Box::new(Tracer {
        period: period.starting(perf.start),
        perf,
        header: None,
        lost_events: 0,
        overhead_ns: 0,
    }))
}

impl Run<Batch> for Tracer {
    fn summary(&self) -> String {
        self.perf.summary()
    }

    fn poll(&mut self) -> Duration {
        self.perf.poll()
    }

    fn report(&mut self, ending: Ending) -> Batch {
        let now = sys::now();
        let mut coverage = self.period.next(now);
        coverage.header = self.header.get_or_insert(coverage.header).clone();
        self.perf.cover(now, ending, &mut coverage);
        let trees = self.perf.analysis();
        trees.release_old(now);
        let (mut entries, dropped) =
            (std::mem::take(&mut trees.ready), std::mem::take(&mut trees.dropped));
        if dropped > 0 {
            coverage.lost_events += dropped;
            coverage.warnings.push(format!(
                "{} entries were dropped, since more than {} were waiting: write to a file, trace less, or use --slower-than",
                Count(dropped),
                Count(MAX_ENTRIES as u64)
            ));
        }
        entries.extend(
            (coverage.lost_events > 0)
                .then(|| Entry::of_loss(now - self.perf.start, coverage.lost_events)),
        );
        self.lost_events += coverage.lost_events;
        self.overhead_ns += coverage.overhead_ns;
        let totals = (ending != Ending::Interval && coverage.by.is_some())
            .then(|| self.totals(&coverage, now));
        Batch { coverage, entries, totals }
    }
}

impl Tracer {
    fn totals(&self, last: &Coverage, now: u64) -> Report {
        let (duration_ns, lost_events) = (now - self.perf.start, self.lost_events);
        let mut coverage = Coverage {
            duration_ns,
            lost_events,
            overhead_ns: 0,
            overhead_percent: 0.0,
            warnings: Vec::new(),
            ..last.clone()
        };
        coverage.add_overhead(self.overhead_ns, self.perf.cpu_time(now));
        let mut probes =
            probes(&self.perf, &self.perf.calls.analysis.inner.aggregator, &[], &mut coverage);
        probes.retain(|(_, entry)| !entry.groups.is_empty());
        Report::new(coverage, probes.into_iter().map(|(_, entry)| entry).collect())
    }
}
