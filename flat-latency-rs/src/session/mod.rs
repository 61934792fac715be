//! A measurement from start to finish.
//!
//! [`start`] resolves the probes and attaches the engines. A [`Poller`](poller::Poller) keeps each
//! engine drained into one [`Collector`](collector::Collector), which pairs events into calls for a
//! [`View`](views::View). A [`Run`] ends each interval, and has the view make its result.

mod collector;
mod cpu_pressure;
mod description;
mod measurement;
mod pairing_warnings;
mod poller;
mod probes;
mod run;
mod start;
#[cfg(test)]
mod tests;
mod timeline;
mod views;

pub use measurement::{CallCount, Latency, Locks, Measurement, Stat, Trace};

use crate::model::error::Result;
use crate::os::target::ExitWatcher;
use crate::results::report::Report;
use description::Description;
use run::Run;
use std::process::Child;
use std::time::Duration;

/// Why an interval ends.
#[derive(Clone, Copy, PartialEq)]
enum IntervalEnd {
    /// Another follows.
    Scheduled,
    Detached,
    TargetExited,
}

impl IntervalEnd {
    fn is_final(self) -> bool {
        self != Self::Scheduled
    }
}

/// A measurement under way, whose results are of type `R`. Threads of its own collect them.
///
/// Dropping it detaches. A started command runs on.
pub struct Session<R: 'static = Report> {
    run: Run<R>,
    exits: ExitWatcher,
    child: Option<Child>,
    description: Description,
}

impl<R> Session<R> {
    /// One line that says what was attached to what, with which engine.
    pub fn summary(&self) -> &str {
        &self.description.summary
    }

    /// Lines that say what each name was resolved to, which engine took it, and why. They are for
    /// people, and their wording may change.
    pub fn details(&self) -> &[String] {
        &self.description.details
    }

    /// The started command, for its pipes and its exit status. The session does not reap it.
    pub fn take_child(&mut self) -> Option<Child> {
        self.child.take()
    }

    /// Waits for at most `timeout`, and returns whether the target is gone: every named process or
    /// thread has exited, or the cgroup has been removed.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        self.exits.wait(timeout)
    }

    /// What has ended since the start or the last interval.
    pub fn interval(&mut self) -> Result<R> {
        self.run.end_interval(IntervalEnd::Scheduled)
    }

    /// Detaches, and reports on the time since the start or the last interval.
    pub fn finish(mut self) -> Result<R> {
        let has_exited = self.exits.wait(Duration::ZERO)?;
        self.run.end_interval(if has_exited {
            IntervalEnd::TargetExited
        } else {
            IntervalEnd::Detached
        })
    }
}
