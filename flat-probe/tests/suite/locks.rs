//! The `locks` view.

use crate::support::*;
use serde_json::Value;

fn user_locks(report: &Report) -> Vec<&Value> {
    report.list("locks").iter().filter(|lock| lock["kind"] == "futex").collect()
}

fn other_waits(report: &Report) -> std::collections::BTreeSet<&str> {
    report.list("other_waits").iter().map(|wait| wait["waiting"].as_str().unwrap()).collect()
}

#[harness::test]
fn the_contended_pthread_lock_comes_first_beside_a_pool_and_a_stranger() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("contention.c", "contention", &["-fomit-frame-pointer"]);
    let stranger = Running::start(&[&program, "for ever"]);
    let (report, finished) = measure(&["locks", "--stack", "2", "--by", "thread"], &[&program]);
    let first = user_locks(&report)[0];
    assert!(in_guest() || *first == report.list("locks")[0]);
    assert_eq!([&first["name"], &first["type"], &first["caller"]], ["hot", "mutex", "book"]);
    assert_eq!(
        (&first["callers"][0]["stack"], first["groups"].as_array().unwrap().len()),
        (&serde_json::json!(["book", "customer"]), 3)
    );
    assert_close(first["total_ns"].as_u64().unwrap(), value(&finished.stdout, "waited"), 10);
    assert!(
        report
            .list("locks")
            .iter()
            .all(|lock| lock["name"] != "calm" && lock["pid"] != stranger.process.0.id())
    );
    assert_eq!(other_waits(&report), ["condition", "join", "semaphore", "timed-out"].into());

    // Most machines lack the C library's debug symbols.
    let hide = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        "mount -t tmpfs none /usr/lib/debug || true; exec \"$@\"",
        "sh",
    ];
    let bare = Report::parse(&succeed(
        &[&hide[..], &[FLAT_PROBE, "locks", "--json", "--", &program]].concat(),
    ));
    assert_eq!(
        (&user_locks(&bare)[0]["name"], other_waits(&bare)),
        (&first["name"], other_waits(&report))
    );
}

#[harness::test]
fn so_does_rusts_and_a_lock_on_the_heap_has_its_callers_name() {
    needs!("root");
    let (report, finished) = measure(&["locks"], &[&program("contention")]);
    let locks = user_locks(&report);
    assert_eq!([&locks[0]["name"], &locks[0]["caller"]], ["contention::HOT", "contention::book"]);
    assert_close(locks[0]["total_ns"].as_u64().unwrap(), value(&finished.stdout, "waited"), 10);
    assert!(locks.iter().any(|lock| lock["name"] == "contention::read_prices"
        && lock["type"] == "rwlock"
        && lock["static"] == false));
    assert_eq!(other_waits(&report), ["condition", "join", "parked"].into());

    let (gated, _) = measure(&["locks", "--within", "read_prices"], &[&program("contention")]);
    assert_eq!(
        Vec::from_iter(user_locks(&gated).iter().map(|lock| &lock["name"])),
        ["contention::read_prices"]
    );
}

#[harness::test]
fn a_running_processs_locks_are_named_and_waits_under_way_are_shown() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("contention.c", "contention", &[]);
    let mut target = Running::start(&[&program, "for ever"]);
    let mut tool = target.attach(&["locks", "-i", "100ms"]);
    let mut intervals = std::iter::from_fn(|| tool.next()).take(600);
    let hot = |report: &Report, field: &str| {
        let lock = user_locks(report).into_iter().find(|lock| lock["name"] == "hot");
        lock.map_or(0, |lock| lock[field].as_u64().unwrap())
    };
    assert!(intervals.any(|report| hot(&report, "count") > 0));
    target.send("keep it");
    let is_stuck = |report: &Report| hot(report, "count") == 0 && hot(report, "unfinished") > 0;
    let stuck: Vec<_> = intervals.filter(is_stuck).take(2).collect();
    std::fs::write(scratch.path("stuck.json"), stuck[1].0.to_string()).unwrap();
    let text = succeed(&[FLAT_PROBE, "report", &scratch.path("stuck.json")]);
    assert_mentions(&text, &["total hot", "+ unfinished", "from book"]);
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
}

#[harness::test]
fn the_kernels_lock_on_an_address_space_has_its_type_and_caller() {
    needs!("root");
    let (report, _) = measure(&["locks"], &[&subject(), "mappers 4"]);
    if is_kernel_before(5, 19) {
        return assert_mentions(&report.warnings(), &["no contention tracepoints"]);
    }
    let is_it = |lock: &Value| {
        lock["kind"] == "kernel"
            && lock["type"] == "rwsem:write"
            && lock["caller"].as_str().unwrap().contains("map")
    };
    assert!(report.list("locks").iter().any(is_it), "{report:?}");
}

#[harness::test]
fn a_stripped_go_programs_idle_threads_are_no_contention() {
    needs_host!();
    needs!("root", "go");
    let scratch = Scratch::new();
    let program = scratch.path("stripped");
    build(
        command(&["go", "build", "-ldflags=-s", "-o", &program, &source("goroutines.go")])
            .env("GOCACHE", built("go-cache")),
    );
    assert!(other_waits(&measure(&["locks"], &[&program]).0).contains("parked"));
}

#[harness::test]
fn without_names_locks_are_told_from_idle_waits_by_their_behaviour() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let (rustc, program) =
        (text(std::path::Path::new(env!("CARGO")).with_file_name("rustc")), scratch.path("waits"));
    succeed(&[
        &rustc,
        "--edition=2021",
        "-O",
        "-Cstrip=symbols",
        &source("waits.rs"),
        "-o",
        &program,
    ]);
    let waits = |kind| measure(&["locks"], &[&program, kind]).0;
    for kind in ["mutex", "reader"] {
        let report = waits(kind);
        let count: u64 =
            user_locks(&report).iter().map(|lock| lock["count"].as_u64().unwrap()).sum();
        assert_eq!(count, 5, "{kind}: {report:?}");
    }
    for (kind, class) in [
        ("condvar", "condition"),
        ("barrier", "condition"),
        ("channel", "parked"),
        ("park", "parked"),
        // It waits on a counter, as for a condition, and then wakes it, as for a lock.
        ("writer", "unclassified"),
    ] {
        let report = waits(kind);
        assert!(other_waits(&report).contains(class), "{kind}: {report:?}");
        // A thread that is woken from a condition may then meet its mutex.
        let is_of_a_mutex =
            |lock: &&Value| lock["count"].as_u64() <= Some(5) && class == "condition";
        assert!(user_locks(&report).iter().all(is_of_a_mutex), "{kind}: {report:?}");
    }
}

#[harness::test]
fn a_latch_and_idle_openmp_workers_are_no_contention() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("waits.cpp", "waits", &["-std=c++20", "-fopenmp"]);
    let (report, _) = measure(&["locks"], &[&program]);
    let is_named_mutex = |lock: &&Value| lock["type"] == "mutex" || lock["type"] == "once";
    assert!(user_locks(&report).iter().all(is_named_mutex), "{report:?}");
    assert!(other_waits(&report).contains("condition"), "{report:?}");
}
