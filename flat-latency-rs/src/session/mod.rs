//! A measurement from start to finish.

mod copied_text;
mod cpu_pressure;
mod measurement;
mod perf_run;
mod period;
mod reader;
mod start;
mod views;

pub use measurement::{Latency, Locks, Measurement, Stat, Trace};

use crate::model::error::Result;
use crate::os::target::ExitWatcher;
use crate::results::report::Report;
use reader::Reader;
use std::process::Child;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Interval,
    Detached,
    TargetExited,
}

/// The engines of one view, as the reader's thread sees them.
trait Run<R>: Send {
    fn summary(&self) -> String;

    /// Returns how long it may be left alone.
    fn poll(&mut self) -> Duration;

    fn report(&mut self, ending: Ending) -> R;
}

/// A measurement under way, whose results are of type `R`. A thread of its own collects them.
///
/// Dropping it detaches. A started command runs on.
pub struct Session<R: 'static = Report> {
    reader: Reader<R>,
    watch: ExitWatcher,
    child: Option<Child>,
    summary: String,
}

impl<R> Session<R> {
    /// One line that says what was attached to what, with which engine.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// The started command, for its pipes and its exit status. The session does not reap it.
    pub fn take_child(&mut self) -> Option<Child> {
        self.child.take()
    }

    /// Waits for at most `timeout`, and returns whether the target is gone: every named process or
    /// thread has exited, or the cgroup has been removed.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        self.watch.wait(timeout)
    }

    /// What has ended since the start or the last interval.
    pub fn interval(&mut self) -> Result<R> {
        self.reader.report(Ending::Interval)
    }

    /// Detaches, and reports on the time since the start or the last interval.
    pub fn finish(mut self) -> Result<R> {
        let ending =
            if self.watch.wait(Duration::ZERO)? { Ending::TargetExited } else { Ending::Detached };
        self.reader.report(ending)
    }
}
