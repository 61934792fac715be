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
