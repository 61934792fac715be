//! The time that each of a run's reports covers.
//!
//! Samples carry their time, and are cut to the period. The recorder and counters have only totals,
//! so a period starts before they are switched on and ends after they are read. Otherwise a tool that
//! has to wait for a CPU would overstate every rate.

use super::Ending;
use super::start::Parts;
use crate::os::{procfs, sys};
use crate::results::report::{Coverage, Header};
use crate::spec::{By, View};
use std::time::{Duration, SystemTime};

pub(super) struct Period {
    view: View,
    by: Option<String>,
    warnings: Vec<String>,
    /// When the present interval began.
    pub since: u64,
}

impl Period {
    /// Takes the plan's warnings.
    pub fn new(parts: &mut Parts) -> Self {
        let (view, by) = (parts.options.view, parts.options.by.as_ref().map(By::to_string));
        Self { view, by, warnings: std::mem::take(&mut parts.plan.warnings), since: 0 }
    }

    pub fn starting(self, since: u64) -> Self {
        Self { since, ..self }
    }

    /// Ends the present interval at `now`.
    pub fn next(&mut self, now: u64) -> Coverage {
        let since = std::mem::replace(&mut self.since, now);
        let start = SystemTime::now() - Duration::from_nanos(sys::now() - since);
        Coverage {
            by: self.by.clone(),
            warnings: self.warnings.clone(),
            ..Coverage::new(Header::new(self.view.name(), start), now - since)
        }
    }
}

/// `processes` are those that an engine has seen.
pub(super) fn warn_of_survivors(
    coverage: &mut Coverage,
    ending: Ending,
    mut processes: impl Iterator<Item = u32>,
) {
    let warning =
        "the target has exited, and its descendants that are still running are measured no further";
    if ending == Ending::TargetExited
        && !coverage.warnings.iter().any(|known| known == warning)
        && processes.any(procfs::is_alive)
    {
        coverage.warnings.push(warning.into());
    }
}
