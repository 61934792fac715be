//! Pieces of messages.

use flat::__private::Count;

/// `1 call`, `2,000 calls`.
pub(crate) fn some_calls(count: u64) -> String {
    format!("{} call{}", Count(count), if count == 1 { "" } else { "s" })
}

/// Up to three names, and how many more there are.
pub(crate) fn some_of<T: AsRef<str>>(names: &[T]) -> String {
    let shown = names.iter().take(3).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(3) {
        0 => shown,
        more => format!("{shown} and {} more", Count(more as u64)),
    }
}

pub(crate) fn makes_future(function: &str) -> String {
    format!(
        "{function} returns a future: its times cover making the future, not running it. Put #[flat::probe] on an `async fn` to time that"
    )
}

/// `cost` in percent of `time`.
pub(crate) fn share_of_time(cost: u64, time: u64) -> f64 {
    (100.0 * cost as f64 / time.max(1) as f64).min(100.0)
}
