//! flat-sdt as a service and its tests use it. The tests run in parallel, as users' do.

mod attribute;
mod guards;
mod metrics;
mod spans;

use flat::{EventKind, Results};
use std::panic::{UnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

/// Each function's name without the crate's, and its completed, failed and unwound calls.
fn fates(results: &Results) -> Vec<(&str, [u64; 3])> {
    let all = results.iter().map(|stats| {
        let name = stats.name().strip_prefix("library::").unwrap_or(stats.name());
        (name, [stats.count(), stats.failed(), stats.unwound()])
    });
    all.collect()
}

/// The arguments of each call that `work` makes.
fn arguments(pattern: &str, work: impl FnOnce()) -> Vec<String> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let written = Arc::clone(&seen);
    let _hook = flat::subscribe(pattern, move |event| {
        if event.kind == EventKind::Entry {
            written.lock().unwrap().push(format!("{:?}", event.args));
        }
    });
    work();
    seen.lock().unwrap().clone()
}

#[track_caller]
fn failure_of(assertion: impl FnOnce() + UnwindSafe) -> String {
    *catch_unwind(assertion).unwrap_err().downcast::<String>().unwrap()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}
