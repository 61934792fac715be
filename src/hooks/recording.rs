//! Counting a test's own calls.

use super::counting::{self, Counter};
use super::listeners::{Listener, Reach, Role, ThreadId};
use super::{Results, Threads};
use std::future::poll_fn;
use std::pin::pin;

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
/// let workload = || (0..1000).for_each(|_| drop(parse("GET /")));
/// flat::measure("parse", workload).assert_below(99.0, Duration::from_secs(1));
/// ```
///
/// Calls on other threads, such as a pool's workers, are [unheard](Results::unheard). For a future,
/// use [`measure_async`]. `pattern` is as for [`subscribe`](crate::subscribe), whose limits apply.
pub fn measure<T>(pattern: &str, work: impl FnOnce() -> T) -> Results {
    // Tasks that were spawned by one thread all run on its behalf.
    let id = if ThreadId::is_standing_in() { ThreadId::branch() } else { ThreadId::current() };
    id.stand_in(|| {
        let recording = record(pattern);
        work();
        recording.finish()
    })
}

/// As [`measure`], for a future. It hears the future on whichever thread polls it, and the tasks that
/// it spawns [`in_current_call`](crate::ProbeFuture::in_current_call). Other futures on the same
/// threads are unheard.
///
/// ```
/// #[flat::probe]
/// async fn fetch() {}
///
/// # let test = async {
/// let results = flat::measure_async("fetch", async { fetch().await }).await;
/// assert_eq!(results.get("fetch").unwrap().count(), 1);
/// # };
/// # let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
/// # assert!(std::pin::pin!(test).poll(context).is_ready());
/// ```
pub async fn measure_async(pattern: &str, work: impl IntoFuture) -> Results {
    let task = ThreadId::branch();
    let recording = task.stand_in(|| record(pattern));
    let mut work = pin!(work.into_future());
    poll_fn(|context| task.stand_in(|| work.as_mut().poll(context))).await;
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
    let make = || (vec![pattern.to_owned()], Role::Counter(Counter::new()));
    Recording { threads: Threads(Listener::add(Reach::ThisThread, make)) }
}

/// A recording under way. See [`record`].
#[derive(Debug)]
#[must_use = "the recording ends when this is dropped"]
pub struct Recording {
    threads: Threads,
}

impl Recording {
    /// A handle with which to record other threads too.
    pub fn threads(&self) -> Threads {
        self.threads.clone()
    }

    /// Stops. Calls that are still under way count as unfinished.
    pub fn finish(self) -> Results {
        let listener = &self.threads.0;
        listener.remove();
        Results::new(&listener.patterns, counting::figures(listener))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        counting::close(&self.threads.0);
    }
}
