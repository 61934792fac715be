//! A subscription that counts.

use super::dispatch::{Interest, unheard, write};
use super::{Event, EventKind, Results, Subscription, Threads};
use crate::figures::Tally;
use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};
use std::time::Instant;

/// Runs `work`, and gives the latencies of the annotated functions that `pattern` names, as called
/// on this thread. So tests that run in parallel each see their own calls.
///
/// ```
/// use std::time::Duration;
///
/// #[flat::probe]
/// fn parse(text: &str) -> usize {
///     text.len()
/// }
///
/// let workload = || (0..100).for_each(|_| drop(parse("GET /")));
/// flat::measure("parse", workload).assert_below(99.0, Duration::from_secs(1));
/// ```
///
/// `pattern` is as for [`subscribe`](crate::subscribe), whose limits apply.
pub fn measure<T>(pattern: &str, work: impl FnOnce() -> T) -> Results {
    let recording = record(pattern);
    work();
    recording.finish()
}

/// Starts recording the annotated functions that `pattern` names, on this thread and on those that
/// are added.
///
/// ```
/// #[flat::probe]
/// fn flush() {}
///
/// let recording = flat::record("flush");
/// let threads = recording.threads();
/// std::thread::spawn(move || {
///     flush(); // not yet heard
///     threads.include_current();
///     flush();
/// })
/// .join()
/// .unwrap();
/// flush();
/// assert_eq!(recording.finish().get("flush").unwrap().count(), 2);
/// ```
pub fn record(pattern: &str) -> Recording {
    let functions = Arc::<RwLock<BTreeMap<String, Calls>>>::default();
    // Before the hook is in place, where it would hear an annotated allocator.
    let (counted, owned_pattern) = (Arc::clone(&functions), pattern.to_owned());
    let subscription = Subscription::new(pattern, Interest::Calls, move |event| {
        let mut functions = write(&counted);
        match functions.get_mut(event.name) {
            Some(calls) => calls.count(event),
            None => functions.entry(event.name.to_owned()).or_default().count(event),
        }
    });
    Recording { pattern: owned_pattern, subscription, functions }
}

#[derive(Debug, Default)]
struct Calls {
    tally: Tally,
    open: BTreeMap<u64, Instant>,
}

impl Calls {
    fn count(&mut self, event: &Event) {
        let Some(duration) = event.duration else {
            self.open.insert(event.call, Instant::now());
            return;
        };
        self.open.remove(&event.call);
        let nanos = duration.as_nanos() as u64;
        if event.kind == EventKind::Unwind {
            return self.tally.add_unwound(Some(nanos));
        }
        self.tally.completed.record(nanos);
        self.tally.polls.merge(&event.polls);
    }
}

/// A recording under way. See [`record`].
#[derive(Debug)]
#[must_use = "the recording ends when this is dropped"]
pub struct Recording {
    pattern: String,
    subscription: Subscription,
    functions: Arc<RwLock<BTreeMap<String, Calls>>>,
}

impl Recording {
    /// A handle with which to record other threads too.
    pub fn threads(&self) -> Threads {
        self.subscription.threads()
    }

    /// Stops. Calls that are still under way count as unfinished.
    pub fn finish(self) -> Results {
        let is_inherited = self.subscription.is_inherited();
        drop(self.subscription);
        let functions = unheard(|| {
            // After a fork, the thread that holds the lock does not exist, and its update is half done.
            if is_inherited && self.functions.try_write().is_err() {
                return BTreeMap::new();
            }
            std::mem::take(&mut *write(&self.functions))
        });
        let tallies = functions.into_iter().map(|(name, Calls { mut tally, open })| {
            for start in open.values() {
                tally.add_unfinished(start.elapsed().as_nanos() as u64);
            }
            (name, tally)
        });
        Results::new(self.pattern, tallies)
    }
}
