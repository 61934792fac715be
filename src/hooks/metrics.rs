//! Probes that a service keeps on, for its own endpoint.

use super::Results;
use super::counting::{self, Counter};
use super::listeners::{Listener, Reach, Role};
use crate::figures::prometheus::{Labels, Page, UnderWay};
use std::fmt;
use std::sync::Arc;

/// Times the probes that these patterns name, on every thread, until the result is dropped.
///
/// ```
/// #[flat::probe(err)]
/// fn parse(text: &str) -> Result<u32, std::num::ParseIntError> {
///     text.parse()
/// }
///
/// let metrics = flat::metrics(["parse", "db::*"]);
/// assert!(parse("7").is_ok() && parse("seven").is_err());
///
/// let snapshot = metrics.snapshot();
/// let parses = snapshot.get("parse").unwrap();
/// assert_eq!((parses.count(), parses.failed()), (1, 1));
/// assert!(metrics.prometheus().to_string().contains("flat_calls_failed_total{"));
/// ```
///
/// The patterns are as for [`subscribe`](crate::subscribe), whose limits apply. `flat-probe` can
/// attach at the same time.
pub fn metrics(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Metrics {
    let patterns = Vec::from_iter(patterns.into_iter().map(|pattern| pattern.as_ref().to_owned()));
    let make = || (patterns, Role::Counter(Counter::new()));
    Metrics { listener: Listener::add(Reach::AllThreads, make) }
}

/// Keeps probes on. See [`metrics`].
#[must_use = "the probes are switched off when this is dropped"]
pub struct Metrics {
    listener: Arc<Listener>,
}

impl Metrics {
    /// The figures since the start. Calls that are under way count as unfinished, in this snapshot only.
    pub fn snapshot(&self) -> Results {
        Results::new(&self.listener.patterns, counting::figures(&self.listener))
    }

    /// The same in Prometheus's text format, with the names and buckets of `flat-probe --prometheus`.
    pub fn prometheus(&self) -> impl fmt::Display + Send + Sync + use<> {
        let all = counting::figures(&self.listener);
        let labels = Vec::from_iter(all.keys().map(|name| {
            Labels::default().with("probe", name).with("kind", "probe").with("engine", "in-process")
        }));
        let series = Vec::from_iter(labels.iter().zip(all.values().map(|figures| &figures.heard)));
        let mut page = Page::default();
        page.add_ended(&series);
        page.add_under_way(&Vec::from_iter(series.iter().map(|(labels, tally)| {
            (*labels, UnderWay { calls: tally.unfinished, oldest: tally.oldest_unfinished })
        })));
        page.0
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        counting::close(&self.listener);
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Metrics").field("patterns", &self.listener.patterns).finish()
    }
}
