//! The `locks` view.

use crate::analysis::locks::{MAX_LOCKS, Waits};
use crate::analysis::{self, CallOutcome, Grouping};
use crate::model::error::Result;
use crate::os::sys;
use crate::results::locks::Contention;
use crate::session::perf_run::PerfRun;
use crate::session::period::Period;
use crate::session::start::Parts;
use crate::session::{Ending, Run};
use flat::__private::Count;
use std::time::Duration;

struct Watcher {
    perf: PerfRun<Waits>,
    period: Period,
}

pub(in crate::session) fn build(mut parts: Parts) -> Result<Box<dyn Run<Contention>>> {
    let (period, options) = (Period::new(&mut parts), parts.options);
    let perf = PerfRun::attach(parts, |start| {
        Waits::new(start.rules, start.stacks, options.stack, Grouping::new(options.by.clone()))
    })?;
    Ok(Box::new(Watcher { period: period.starting(perf.start), perf }))
}

impl Run<Contention> for Watcher {
    fn summary(&self) -> String {
        "lock waits (perf engine)".into()
    }

    fn poll(&mut self) -> Duration {
        self.perf.poll()
    }

    fn report(&mut self, ending: Ending) -> Contention {
        let now = sys::now();
        let mut coverage = self.period.next(now);
        self.perf.cover(now, ending, &mut coverage);
        // A thread that is stuck must show in every interval.
        let running = self
            .perf
            .calls
            .running()
            .filter_map(|(probe, start, call)| Some((probe, start, call.inner()?.clone())));
        let (running, waits) = (Vec::from_iter(running), self.perf.analysis());
        for (probe, start, call) in running {
            let length = now.saturating_sub(start);
            waits.record(
                &call,
                &analysis::CallEnd {
                    probe,
                    outcome: CallOutcome::Unfinished,
                    start,
                    time: now,
                    length,
                    polls: Default::default(),
                    hit: None,
                },
            );
        }
        if std::mem::take(&mut waits.has_merged) {
            coverage.warnings.push(format!(
                "there were more than {} locks: the later ones are merged by caller",
                Count(MAX_LOCKS as u64)
            ));
        }
        let (locks, other_waits) =
            waits.take().into_iter().partition(|lock| lock.waiting.is_none());
        Contention { coverage, locks, other_waits }
    }
}
