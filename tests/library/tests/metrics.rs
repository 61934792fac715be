//! Probes that a service keeps on.

use crate::fates;
use std::sync::Barrier;
use std::thread;

#[flat::probe(err)]
fn serve(request: u32, work: impl FnOnce()) -> Result<(), ()> {
    work();
    if request.is_multiple_of(10) { Err(()) } else { Ok(()) }
}

#[test]
fn every_thread_counts_and_no_snapshot_goes_back() {
    let metrics = flat::metrics(["metrics::serve", "nothing::*"]);
    let calls = || metrics.snapshot().get("serve").map_or(0, |it| it.count() + it.failed());
    thread::scope(|scope| {
        // Each thread hands its figures over as it ends, while the snapshots are taken.
        let server = scope.spawn(|| {
            for request in 0..2000 {
                thread::spawn(move || serve(request, || ())).join().unwrap().ok();
            }
        });
        let mut before = 0;
        while !server.is_finished() {
            let now = calls();
            assert!(std::mem::replace(&mut before, now) <= now);
        }
    });
    assert_eq!(fates(&metrics.snapshot()), [("metrics::serve", [1800, 200, 0])]);

    let (inside, seen) = (Barrier::new(2), Barrier::new(2));
    let page = thread::scope(|scope| {
        scope.spawn(|| serve(1, || _ = (inside.wait(), seen.wait())));
        inside.wait();
        let page = metrics.prometheus().to_string();
        seen.wait();
        page
    });
    let labels = r#"{probe="library::metrics::serve",kind="probe",engine="in-process"}"#;
    for (name, value) in [
        ("flat_call_duration_seconds_count", 1800),
        ("flat_failed_call_duration_seconds_count", 200),
        ("flat_calls_failed_total", 200),
        ("flat_calls_running", 1),
    ] {
        assert!(page.contains(&format!("\n{name}{labels} {value}\n")), "{name} in {page}");
    }
    assert_eq!(metrics.snapshot().get("serve").unwrap().unfinished(), 0);
}
