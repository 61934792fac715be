//! What a recorder does with its calls in one run, and what it cannot do at all.

use crate::engine::Job;
use crate::os::target::Scope;
use crate::spec::{By, Point, PointKind, ViewKind};
use flat_recorder::script::layout::{LONGEST_LIST, LONGEST_TEXT};

const MAX_THREADS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum Mode {
    /// One histogram for each function. Only this needs no program.
    Plain,
    /// Histograms of the calls that pass the filters, by group.
    Sums,
    /// The same, without the clock.
    Counts,
    /// Histograms, and the slow calls with those inside them.
    Trees,
    /// Each hit goes to the tool, which pairs it and puts it in order with the kernel's events.
    Events,
}

impl Mode {
    /// A tree in the target can hold only the calls of one recorder, so it must be alone for that.
    pub fn of(job: Job, is_alone: bool) -> Self {
        let options = job.options;
        let keeps_few = options.slowest > 0 || options.slower_than.is_some();
        let is_picky = options.by().is_some()
            || !options.filters.is_empty()
            || matches!(job.scope, Scope::Threads(_));
        match options.view {
            _ if options.explains || !options.gate.is_always_open() => Self::Events,
            ViewKind::Count => Self::Counts,
            _ if keeps_few && is_alone => Self::Trees,
            ViewKind::Latency if !keeps_few && is_picky => Self::Sums,
            ViewKind::Latency if !keeps_few => Self::Plain,
            _ => Self::Events,
        }
    }
}

/// What of the job no recorder can do. It continues "the engine cannot".
pub(in crate::engine) fn beyond_reach(job: Job) -> Option<String> {
    let options = job.options;
    let is_continuous = |Point(kind): &Point| matches!(kind, PointKind::Counter(counter, _) if !counter.is_discrete());
    Some(if job.scope.wide_subject().is_some() {
        "follow a cgroup or CPUs".into()
    } else if options.view == ViewKind::Trace && options.stack > 0 {
        "copy stacks (--stack)".into()
    } else if !options.gate.is_always_open() && options.events.iter().any(is_continuous) {
        "read a counter as a gate opens".into()
    } else if options.by() == Some(By::Cpu) && cfg!(target_arch = "aarch64") {
        "tell which CPU a call is on".into()
    } else if options.arguments().count() > LONGEST_LIST {
        format!("read more than {LONGEST_LIST} arguments")
    } else if options.filters.iter().any(|filter| filter.value.len() > LONGEST_TEXT) {
        format!("compare with more than {LONGEST_TEXT} bytes")
    } else if matches!(job.scope, Scope::Threads(tasks) if tasks.len() > MAX_THREADS) {
        format!("pick more than {MAX_THREADS} threads")
    } else {
        return None;
    })
}
