//! Annotated futures on tokio, under both engines.

use crate::support::*;

#[harness::test]
fn interleaved_futures_have_their_own_wall_and_busy_time() {
    needs!("root");
    for engine in engines() {
        let (report, finished) = measure(&["--engine", engine], &[&program("tasks")]);
        let own = |key| value(&finished.stdout, key);
        assert_eq!(
            (report.fates("request"), report.get("request", "polls")),
            ([20, 0, 0], 60),
            "{engine}"
        );
        assert_close(report.get("request", "total_ns"), own("wall"), 5);
        // A poll holds the computing and a wake-up, at which the thread may be preempted.
        let (busy, waits) = (report.get("request", "busy_ns"), 20 * 20_000_000);
        assert!(
            busy >= own("busy") && busy < report.get("request", "total_ns") - waits / 2,
            "{report:?}"
        );
        assert!(report.get("request", "longest_poll_ns") >= 2_000_000);

        assert_eq!(report.fates("stuck"), [0, 1, 0]);
        let cancelled = report.probe("stuck")["unwound_times"]["max_ns"].as_u64().unwrap();
        let least = if in_guest() { 1 } else { own("cancelled") / 2 };
        assert!((least..=own("cancelled")).contains(&cancelled), "{cancelled}");

        for name in [
            "probed_then_traced",
            "traced_then_probed",
            "<tasks::Inside as tasks::Service>::serve",
            "<tasks::Outside as tasks::Service>::serve",
        ] {
            assert_eq!(
                (report.fates(name), report.get(name, "polls")),
                ([1, 0, 0], 2),
                "{name} with {engine}"
            );
            assert!(report.get(name, "min_ns") >= 10_000_000);
        }
        assert_mentions(
            &report.warnings(),
            &["tasks::deferred returns a future", "not running it"],
        );
    }
}

#[harness::test]
fn a_uprobe_on_an_async_fn_says_that_it_is_one() {
    needs!("root");
    let finished = flat_probe(&["--uprobe", "tasks::plain", "--", &program("tasks")]);
    let said = finished.stdout + &finished.stderr;
    assert!(
        said.contains("tasks::plain returns a future") || said.contains("tasks::plain is async"),
        "{said}"
    );
}
