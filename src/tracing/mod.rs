//! The spans of the crate `tracing`, as probes.

#[cfg(flat_live)]
mod fields;
#[cfg(flat_live)]
mod spans;

use tracing_core::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

/// A layer that makes each span a probe of the span's name, with its fields as arguments.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(flat::tracing::layer()).init();
///
/// #[tracing::instrument]
/// fn query(table: &str) {}
///
/// let results = flat::measure("query", || query("orders"));
/// assert_eq!(results.get("query").unwrap().count(), 1);
/// ```
///
/// From outside, that is `flat-probe --probe query --by table -p PID`.
///
/// - A call runs from the span's creation until it closes, which is after its children have. It is
///   busy while it is entered, so it has a future's figures. Its creation counts as a poll.
/// - The arguments are the first 15 fields that have a value when the span is made. They are
///   formatted only while someone reads them.
/// - A span that closes during a panic is unwound. A cancelled future's span closes like any other.
/// - The layer enables spans only while someone listens, and never enables events. A filter on the
///   whole subscriber hides spans from this layer too, so give each other layer its own.
/// - The names are known only at run time, as for [`probed`](crate::ProbeFuture::probed).
pub fn layer<S>() -> impl Layer<S> + Send + Sync
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    #[cfg(flat_live)]
    return spans::layer();
    #[cfg(not(flat_live))]
    None::<tracing_subscriber::layer::Identity>
}
