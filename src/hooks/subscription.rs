//! Callbacks, and the threads that they hear.

use super::callbacks::Hook;
use super::listeners::{Listener, Reach, Role};
use crate::Event;
use std::fmt;
use std::sync::Arc;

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
    let make = || (vec![pattern.to_owned()], Role::Hook(Hook::new(hook)));
    Subscription { threads: Threads(Listener::add(Reach::ThisThread, make)) }
}

/// Keeps a hook in place.
#[derive(Debug)]
#[must_use = "the hook is removed when this is dropped"]
pub struct Subscription {
    threads: Threads,
}

impl Subscription {
    /// A handle with which to let the hook hear other threads.
    pub fn threads(&self) -> Threads {
        self.threads.clone()
    }

    /// Whether the hook has panicked, and so has been switched off.
    pub fn has_panicked(&self) -> bool {
        Hook::of(&self.threads.0).is_some_and(Hook::has_panicked)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let listener = &self.threads.0;
        listener.remove();
        if let Some(hook) = Hook::of(listener).filter(|_| !listener.is_inherited()) {
            hook.discard();
        }
    }
}

/// The threads that a [`Subscription`] or a [`Recording`](crate::Recording) hears. A call belongs
/// to the thread on which it began.
#[derive(Clone)]
pub struct Threads(pub(super) Arc<Listener>);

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
