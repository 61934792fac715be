//! `latency --explain`.

use crate::machine::Cgroup;
use crate::support::*;
use serde_json::Value;

fn explained(function: &str, target: &[&str]) -> Value {
    measure(&["--probe", function, "--explain"], target).0.probe(function)["explain"].clone()
}

fn nanos(split: &Value, state: &str) -> u64 {
    split[format!("{state}_ns")].as_u64().unwrap()
}

/// A busy machine may make any call slow, so one of the slowest is enough. In a guest it often makes
/// all of them so.
#[track_caller]
fn assert_blames(explanation: &Value, cause: &str) {
    let causes = explanation["slowest"]
        .as_array()
        .unwrap()
        .iter()
        .map(|call| call["cause"].as_str().unwrap());
    assert!(
        in_guest()
            || causes.chain(explanation["verdict"].as_str()).any(|text| text.contains(cause)),
        "{explanation:#}"
    );
    for split in ["all", "typical", "slow"].map(|band| &explanation[band]) {
        let sum: u64 = ["running", "preempted", "blocked", "suspended"]
            .iter()
            .map(|state| nanos(split, state))
            .sum();
        assert!(sum.abs_diff(nanos(split, "mean")) <= 4, "{split}");
    }
}

#[track_caller]
fn assert_names_lock(explanation: &Value, name: &str) {
    let locks = explanation["all"]["locks"].as_array().unwrap();
    assert!(locks.iter().any(|lock| lock["name"] == name), "{explanation:#}");
}

#[harness::test]
fn a_sleep() {
    needs!("root");
    let explanation = explained("fetch", &[&program("slow_sleep")]);
    assert_blames(&explanation, "blocked, asleep in clock_nanosleep");
    assert_eq!(
        (&explanation["all"]["syscalls"][0]["count"], nanos(&explanation["typical"], "blocked")),
        (&0.01.into(), 0)
    );
    assert_eq!([&explanation["slow"]["calls"], &explanation["typical"]["calls"]], [20, 1000]);
}

#[harness::test]
fn a_lock() {
    // An emulator runs the other CPU at each spin, so the example's lock is free before it would sleep.
    needs_host!();
    needs!("root");
    let explanation = explained("price", &[&program("slow_lock")]);
    assert_blames(&explanation, "blocked on the mutex slow_lock::PRICES");
    assert_names_lock(&explanation, "mutex slow_lock::PRICES");
}

#[harness::test]
fn a_lock_is_named_by_its_variable_or_else_its_caller() {
    needs!("root");
    let (report, _) = measure(
        &["--uprobe", "contention::book", "--uprobe", "contention::read_prices", "--explain"],
        &[&program("contention")],
    );
    assert_names_lock(&report.probe("book")["explain"], "mutex contention::HOT");
    assert_names_lock(&report.probe("read_prices")["explain"], "rwlock in contention::read_prices");
}

#[harness::test]
fn computing() {
    // Alone, since a neighbour would make preemption the true cause.
    needs_tracefs_alone!();
    let explanation = explained("rank", &[&program("slow_compute")]);
    let slow = &explanation["slow"];
    assert!(
        nanos(slow, "blocked") == 0
            && nanos(slow, "running") > 20 * nanos(&explanation["typical"], "running"),
        "{slow}"
    );
    assert_blames(
        &explanation,
        if nanos(slow, "running") > nanos(slow, "preempted") {
            "running: computing"
        } else {
            "preempted by"
        },
    );
}

#[harness::test]
fn a_rival_on_the_same_cpu_is_named() {
    needs!("root");
    let scratch = Scratch::new();
    let [mut target, mut rival] =
        [subject(), scratch.copy(&subject(), "rival")].map(|file| Running::start(&[&file]));
    let tool = target.attach(&["--probe", "spin", "--explain"]);
    target.ask("cpu 0");
    rival.ask("cpu 0");
    rival.ask("busy 2");
    target.ask("spins 1000");
    rival.ask("stop");
    let report = tool.interrupt();
    let explanation = &report.probe("spin")["explain"];
    assert_blames(explanation, "preempted by");
    assert!(
        explanation["all"]["preempted_by"]
            .as_array()
            .unwrap()
            .iter()
            .any(|task| task["name"] == "rival"),
        "{explanation:#}"
    );
}

#[harness::test]
fn a_wait_for_a_cpu_after_a_sleep_is_not_passed_off_as_sleep() {
    needs_host!();
    needs!("root");
    let mut rival = Running::start(&[&subject(), "cpu 0", "busy 4"]);
    assert_eq!([rival.line(), rival.line()], ["done\n"; 2]);
    // An idle task never preempts another when it wakes.
    let (report, _) = measure(
        &["--probe", &format!("{}:nap", subject()), "--explain"],
        &["chrt", "--idle", "0", &subject(), "cpu 0", "naps 100"],
    );
    let is_preempted = report.probe("nap")["explain"]["reason"] == "preempted";
    assert!(
        is_preempted || report.warnings().contains("was spent waiting for a CPU"),
        "{report:?}"
    );
}

#[harness::test]
fn a_futures_waiting_and_a_functions_faults() {
    needs!("root");
    let request = explained("request", &[&program("tasks")]);
    assert!(
        nanos(&request["all"], "suspended") >= 20_000_000 && nanos(&request["all"], "running") > 0,
        "{request:#}"
    );
    let faults =
        explained("parse", &[&subject(), "pages"])["all"]["minor_faults"].as_f64().unwrap();
    assert!((1000.0..=1010.0).contains(&faults), "{faults}");
}

#[harness::test]
fn the_text_reads_in_80_columns() {
    // For the reason in `a_lock`.
    needs_host!();
    needs!("root");
    let text = succeed(&[FLAT_PROBE, "price", "--explain", "--", &program("slow_lock")]);
    assert_mentions(
        &text,
        &[
            "The slowest 1% take",
            "typical slowest 1%",
            "mutex slow_lock::PRICES",
            "The slowest calls:",
        ],
    );
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
}

#[harness::test]
fn a_throttled_cgroup_is_named() {
    needs_guest!();
    let cgroup = Cgroup::new("limited");
    std::fs::write(format!("{}/cpu.max", cgroup.0), "20000 100000").unwrap();
    let mut target = cgroup.start(&subject());
    let tool = target.attach(&["--probe", "spin", "--explain"]);
    target.ask("spins 600");
    let report = tool.interrupt();
    assert_eq!(report.list("throttled")[0]["cgroup"], cgroup.0);
    assert_mentions(
        report.probe("spin")["explain"]["slowest"][0]["cause"].as_str().unwrap(),
        &["CPU limit throttles"],
    );
}

#[harness::test]
fn from_another_cgroup_namespace_the_targets_cgroup_is_named_and_not_ours() {
    needs_guest!();
    let [theirs, ours] = ["theirs", "ours"].map(Cgroup::new);
    std::fs::write(format!("{}/cpu.max", theirs.0), "20000 100000").unwrap();
    let mut target = theirs.start(&subject());
    let script = "echo $$ >$0/cgroup.procs
        exec unshare -Cm sh -ec 'umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec \"$@\"' sh \"$@\"";
    let words = [FLAT_PROBE, "--probe", "spin", "--explain", "-p", &target.pid()];
    let tool = Tool::start(&[&["sh", "-ec", script, &ours.0], &words[..]].concat());
    target.ask("spins 600");
    let report = tool.interrupt();
    let throttled =
        Vec::from_iter(report.list("throttled").iter().map(|it| it["cgroup"].as_str().unwrap()));
    assert!(throttled.len() == 1 && throttled[0].ends_with(&theirs.0), "{throttled:?}");
}

#[harness::test]
fn a_goroutine_is_not_charged_with_what_its_thread_does_meanwhile() {
    needs_host!();
    needs!("root", "go");
    let scratch = Scratch::new();
    let program = scratch.path("parking");
    let mut go = command(&["go", "build", "-o", &program, &source("parking.go")]);
    build(go.env("GOCACHE", built("go-cache")));
    let (report, _) = measure(&["--uprobe", "main.doze", "--explain"], &[&program]);
    let all = &report.probe("main.doze")["explain"]["all"];
    assert_eq!(all["calls"], 20);
    assert!(all["suspended_ns"].as_u64().unwrap() > 0, "{all}");
    let syscalls = all["syscalls"].as_array().unwrap();
    assert!(syscalls.iter().all(|call| call["name"] != "getppid"), "{all}");
}
