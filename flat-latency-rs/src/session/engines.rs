//! The engines of one session, and their joint report.

use super::perf_run::PerfRun;
use crate::in_process::Recorder;
use crate::report::{Header, Report};
use crate::{procfs, sys};
use std::time::{Duration, SystemTime};

pub(super) const LONGEST_SLEEP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Interval,
    Detached,
    TargetExited,
}

pub(super) struct Engines {
    /// First, so that it is switched off before the slow closing of perf events.
    pub recorder: Option<Recorder>,
    pub perf: Option<PerfRun>,
    pub by: Option<String>,
    pub warnings: Vec<String>,
    /// When the present interval began.
    pub since: u64,
}

impl Engines {
    pub fn summary(&self) -> String {
        let parts = self
            .recorder
            .iter()
            .map(Recorder::summary)
            .chain(self.perf.iter().map(PerfRun::summary));
        Vec::from_iter(parts).join("; ")
    }

    /// Returns how long it may be left alone.
    pub fn poll(&mut self) -> Duration {
        self.perf.iter_mut().for_each(PerfRun::poll);
        self.recorder.as_mut().map_or(LONGEST_SLEEP, |recorder| recorder.poll().min(LONGEST_SLEEP))
    }

    pub fn report(&mut self, ending: Ending) -> Report {
        let now = sys::now();
        let duration_ns = now - std::mem::replace(&mut self.since, now);
        let mut report = Report {
            header: Header::new("latency", SystemTime::now() - Duration::from_nanos(duration_ns)),
            duration_ns,
            lost_events: 0,
            overhead_ns: 0,
            overhead_percent: 0.0,
            by: self.by.clone(),
            warnings: self.warnings.clone(),
            files: Vec::new(),
            probes: Vec::new(),
        };
        let is_final = ending != Ending::Interval;
        let mut processes = Vec::new();
        if let Some(recorder) = &mut self.recorder {
            recorder.report(is_final, &mut report);
            processes.extend(recorder.processes());
        }
        if let Some(perf) = &mut self.perf {
            perf.report(now, is_final, &mut report);
            processes.extend(perf.processes());
        }
        if ending == Ending::TargetExited && processes.into_iter().any(procfs::is_alive) {
            report.warnings.push("the target has exited, and its descendants that are still running are measured no further".into());
        }
        report
    }
}
