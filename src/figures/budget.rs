//! Holding a tally to a limit.

use super::{Chart, Count, Nanos, Scale, Tally};
use std::fmt;
use std::time::Duration;

/// A tally in a line of figures and a histogram.
pub struct Summary<'a> {
    pub name: &'a str,
    pub tally: &'a Tally,
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { completed, unwound, unfinished, .. } = self.tally;
        let [p50, p99, max] =
            [50.0, 99.0, 100.0].map(|percent| Nanos(completed.percentile(percent)));
        let [count, unwound, unfinished] = [completed.count(), *unwound, *unfinished].map(Count);
        writeln!(
            out,
            "{}: {count} completed, {unwound} unwound, {unfinished} unfinished",
            self.name.escape_debug()
        )?;
        writeln!(out, "  p50 {p50}, p99 {p99}, max {max}")?;
        write!(
            out,
            "{}",
            Chart { buckets: &Vec::from_iter(completed.buckets()), scale: Scale::default() }
        )
    }
}

impl Summary<'_> {
    /// Why this percentile is not below `limit`, with the histogram. A call that ran past the limit
    /// and then never completed breaks it too: a timeout must not improve the figures.
    pub fn breach(&self, percent: f64, limit: Duration) -> Option<String> {
        let limit = u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX);
        let cause = match self.tally.completed.percentile(percent) {
            _ if !(0.0..=100.0).contains(&percent) => {
                format!("{percent} is not a percentile from 0 to 100")
            }
            _ if self.tally.completed.count() == 0 => "no call completed".into(),
            nanos if nanos >= limit => format!("p{percent} is {}", Nanos(nanos)),
            _ => self.tally.overrun(limit)?,
        };
        Some(format!("p{percent} must be below {}, but {cause}\n{self}", Nanos(limit)))
    }
}

impl Tally {
    /// Tells of a call that reached `limit` and never completed.
    pub fn overrun(&self, limit: u64) -> Option<String> {
        match (self.unwound_times.max(), self.oldest_unfinished) {
            (longest, _) if longest >= limit => {
                Some(format!("a call unwound after {}", Nanos(longest)))
            }
            (_, oldest) if oldest >= limit => {
                Some(format!("a call is unfinished after {}", Nanos(oldest)))
            }
            _ => None,
        }
    }
}
