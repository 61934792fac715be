//! Callbacks, and the threads that they hear.

use super::dispatch::{self, Interest, Subscriber};
use crate::Value;
use crate::figures::Polls;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// What a hook is told.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// What happened.
    pub kind: EventKind,
    /// The function's full path, or the marker's `PROVIDER:NAME`.
    pub name: &'a str,
    /// The `args` of an entry, the `ret` of a return, or a marker's arguments.
    pub args: &'a [Value<'a>],
    /// The same in a call's entry and end, and in no other call under way. 0 for a marker.
    pub call: u64,
    /// At a call's end, how long it took.
    pub duration: Option<Duration>,
    pub(super) polls: Polls,
}

/// The kinds of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A call begins; for a future, at its first poll.
    Entry,
    /// A call returns.
    Return,
    /// A call ends in a panic, or a future is dropped.
    Unwind,
    /// A [`mark_lazy!`](crate::mark_lazy) fires.
    Marker,
}

/// Calls `hook` for the annotated functions and lazy markers that `pattern` names, on this thread,
/// until the guard is dropped.
///
/// `pattern` is a glob. It names a function by any tail of its path, and a marker as `NAME` or
/// `PROVIDER:NAME`.
///
/// ```
/// use flat::{EventKind, Value};
///
/// #[flat::probe(args(item), ret)]
/// fn price(item: &str) -> usize {
///     item.len() * 10
/// }
///
/// let (sender, prices) = std::sync::mpsc::channel();
/// let subscription = flat::subscribe("price", move |event| {
///     if let (EventKind::Return, [Value::Unsigned(price)]) = (event.kind, event.args) {
///         sender.send(*price).unwrap();
///     }
/// });
/// price("tea");
/// drop(subscription);
/// price("coffee");
/// assert_eq!(Vec::from_iter(prices), [30]);
/// ```
///
/// Annotated code that the hook itself calls reaches no hook. A hook that panics is not called
/// again, and the program goes on. Hooks lock and allocate, so do not name a function that runs in
/// a signal handler or under an allocator's lock. The child of a `fork` starts with no hooks.
pub fn subscribe(pattern: &str, hook: impl Fn(&Event) + Send + Sync + 'static) -> Subscription {
    Subscription::new(pattern, Interest::CallsAndMarkers, hook)
}

/// Keeps a hook in place.
#[derive(Debug)]
#[must_use = "the hook is removed when this is dropped"]
pub struct Subscription {
    threads: Threads,
}

impl Subscription {
    pub(super) fn new(
        pattern: &str,
        interest: Interest,
        hook: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Self {
        let threads = Threads(dispatch::add(pattern, interest, Box::new(hook)));
        threads.include_current();
        Self { threads }
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.threads.0.is_inherited()
    }

    /// A handle with which to let the hook hear other threads.
    pub fn threads(&self) -> Threads {
        self.threads.clone()
    }

    /// Whether the hook has panicked, and so has been switched off.
    pub fn has_panicked(&self) -> bool {
        self.threads.0.has_panicked()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        dispatch::remove(&self.threads.0);
    }
}

/// The threads that a [`Subscription`] or a [`Recording`](crate::Recording) hears. A call belongs
/// to the thread on which it began.
#[derive(Clone)]
pub struct Threads(Arc<Subscriber>);

impl Threads {
    /// Adds the calling thread.
    pub fn include_current(&self) {
        self.0.include_current_thread();
    }

    /// Adds every thread of the process, those of other tests too.
    pub fn include_all(&self) {
        self.0.include_all_threads();
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Threads").finish_non_exhaustive()
    }
}
