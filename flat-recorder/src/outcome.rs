//! How a timed call has ended.

/// Each has a histogram of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Completed,
    /// It has returned an error, and its probe tells those apart.
    Failed,
    /// It was left by a panic, an exception, `longjmp` or cancellation.
    Unwound,
}
