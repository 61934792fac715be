//! Groups, slow calls and counts that are recorded in the target: who may have them, their limits,
//! and what is saved of them. The gauntlet judges their figures.

use crate::support::*;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

const ORDERS: [&str; 6] = ["--uprobe", "order", "--uprobe", "price", "--uprobe", "charge"];
const STRAYS: [&str; 6] = ["--engine", "patch", "--uprobe", "outer", "--uprobe", "inner"];

/// Each call's name without its path and its `id`, with the calls inside it in brackets.
fn outline(call: &Value) -> String {
    let name = call["name"].as_str().unwrap().rsplit("::").next().unwrap();
    let children = Vec::from_iter(call["children"].as_array().unwrap().iter().map(outline));
    let inside =
        if children.is_empty() { "".into() } else { format!(" [{}]", children.join(", ")) };
    format!("{name} {}{inside}", call["args"]["id"])
}

fn slowest<'a>(report: &'a Report, name: &str) -> &'a [Value] {
    report.probe(name)["slowest"].as_array().unwrap()
}

#[harness::test]
fn an_ordinary_user_finds_the_slow_order_and_its_slow_child() {
    needs!("root");
    let scratch = Scratch::new();
    let flat = scratch.copy(FLAT_PROBE, "flat-probe");
    let in_c = scratch.compile("orders.c", "orders", &["-g"]);
    let annotated = scratch.copy(&program("checkouts"), "checkouts");
    for (probes, target, engine, expected) in [
        (&ORDERS[..], &in_c, "patch", "order 4711 [price 4711, charge 4711]"),
        (
            &["checkout", "pay", "log"],
            &annotated,
            "in-process",
            "checkout 77 [log 77, pay 77 [log 77], log 77]",
        ),
    ] {
        let (saved, name) = (scratch.path(engine), expected.split(' ').next().unwrap());
        let options = ["--slowest", "3", "--show", "id", "--json", "-o", &saved, "--", target];
        succeed(&[&AS_NOBODY[..], &[&flat], probes, &options].concat());
        let report = Report::parse(&std::fs::read_to_string(&saved).unwrap());
        assert_eq!(report.probe(name)["engine"], engine);
        // An emulator may hold any call up for longer.
        let slow = slowest(&report, name).iter().take(if in_guest() { 3 } else { 1 });
        let slow = slow.into_iter().find(|call| outline(call) == expected).expect(expected);
        assert!(slow["children"][1]["self_ns"].as_u64() >= Some(199_000_000), "{slow}");
        let text = succeed(&[FLAT_PROBE, "report", &saved]);
        assert_mentions(&text, &["the slowest calls", &format!("id={}", slow["args"]["id"])]);
    }
}

#[harness::test]
fn an_async_calls_children_are_its_own_on_any_thread() {
    needs!("root");
    for engine in engines() {
        let options = ["checkout", "pay", "log", "--engine", engine];
        let (report, _) =
            measure(&[&options[..], &["--slowest", "100"]].concat(), &[&program("checkouts")]);
        assert_eq!(slowest(&report, "checkout").len(), 100);
        for call in slowest(&report, "checkout") {
            let expected = "checkout N [log N, pay N [log N], log N]";
            assert_eq!(
                outline(call),
                expected.replace('N', &call["args"]["id"].to_string()),
                "{engine}"
            );
        }
        let lines =
            trace(&[&options[..], &["--slower-than", "1ms"]].concat(), &[&program("checkouts")]);
        // One that takes over a second comes in parts.
        if !in_guest() {
            assert_eq!(
                lines.tree(),
                ["checkout", ".log", ".pay", "..log", ".log"].repeat(200),
                "{engine}"
            );
            for tree in lines.0.chunks(5) {
                assert!(
                    tree.iter().all(|line| line["args"] == tree[0]["args"]),
                    "{engine}: {tree:?}"
                );
            }
        }
    }
}

#[harness::test]
fn a_pointer_that_could_fault_is_left_to_the_kernel() {
    needs!("root");
    let scratch = Scratch::new();
    let in_c = scratch.compile("orders.c", "orders", &["-g"]);
    for (name, target, groups, reason) in [
        ("order", in_c, [("(unreadable)", 5000), ("rush", 5000)], "behind a pointer"),
        ("annotate", program("checkouts"), [("(unreadable)", 1), ("done", 1)], "could fault"),
    ] {
        let (report, finished) =
            measure(&[name, "--by", "note:str", "--buffer-size", "8M"], &[&target]);
        assert_eq!(report.groups(name), groups);
        assert_mentions(&finished.stderr, &["perf engine, because", reason]);
    }
}

#[harness::test]
fn keys_past_the_limit_share_a_group() {
    needs!("root");
    let scratch = Scratch::new();
    let in_c = scratch.compile("orders.c", "orders", &["-g"]);
    let annotated = [&*program("orders"), "1", "2", "1500"];
    for (target, engine, calls) in
        [(&[&*in_c][..], "patch", 10_000), (&annotated, "in-process", 3000)]
    {
        let (report, _) = measure(&["order", "--by", "id", "--engine", engine], target);
        let groups = report.groups("order");
        assert!(groups.len() <= 1026 && groups[0].0 == "(other)", "{engine}: {}", groups.len());
        assert!(groups[1..].iter().all(|(_, count)| *count == 1));
        assert_eq!(groups.iter().map(|(_, count)| count).sum::<u64>(), calls);
        assert!(report.warning_codes().contains(&"too-many-groups"), "{engine}");
    }
}

#[harness::test]
fn a_full_ring_is_counted_and_holds_nothing_up() {
    needs_host!();
    needs!("root");
    for (flag, engine) in [("--probe", "in-process"), ("--uprobe", "patch")] {
        let mut target = Running::start(&[&subject()]);
        let options = ["trace", flag, "work", "--slower-than", "1ns", "--buffer-size", "64K"];
        let tool = target.attach(&[&options[..], &["--engine", engine]].concat());
        target.ask("calls 1");
        tool.process.signal(Signal::SIGSTOP);
        eventually("the tool has stopped", || {
            std::fs::read_to_string(format!("/proc/{}/stat", tool.process.pid()))
                .unwrap()
                .contains(") T ")
        });
        target.ask("calls 20000");
        tool.process.signal(Signal::SIGCONT);
        let (losses, calls): (Vec<_>, Vec<_>) =
            tool.lines().0.into_iter().partition(|line| line["name"] == "(lost)");
        let lost: u64 = losses.iter().map(|line| line["args"]["events"].as_u64().unwrap()).sum();
        assert!(lost > 10_000, "{engine}");
        assert_eq!(calls.len() as u64 + lost, 20_001, "{engine}");
    }
}

#[harness::test]
fn the_kernels_events_fall_inside_calls_that_have_no_trap() {
    needs!("root");
    let target = [&*subject(), "requests 50"];
    for (kind, engine) in [("probe", "in-process"), ("uprobe", "patch")] {
        let (flag, gate) = (format!("--{kind}"), format!("{kind}:handle_request"));
        let lines = trace(&[&flag, "handle_request", "--syscall", "pwrite64"], &target);
        assert_eq!(lines.tree(), ["handle_request", ".pwrite64"].repeat(50), "{engine}");

        let (report, _) = measure(&[&flag, "handle_request", "--explain"], &target);
        let probe = report.probe("handle_request");
        assert_eq!(probe["engine"], engine);
        let mut calls = probe["explain"]["all"]["syscalls"].as_array().unwrap().iter();
        assert!(calls.any(|call| call["name"] == "pwrite64" && call["count"] == 1.0), "{probe}");

        let (report, finished) =
            measure(&["stat", "-v", "-e", "raw_syscalls:sys_enter", "--within", &gate], &target);
        // Each request writes once, and one of them also sleeps.
        assert_eq!(report.counted("raw_syscalls:sys_enter")[0], 51);
        assert_mentions(&finished.stderr, &[&format!("for the gate): {engine} engine")]);
    }
}

#[harness::test]
fn ids_in_a_container_are_those_of_the_host() {
    needs!("root");
    let scratch = Scratch::new();
    let (in_c, annotated) = (scratch.compile("orders.c", "orders", &["-g"]), program("orders"));
    for target in [&[&*in_c][..], &[&annotated, "1", "1", "2000"]] {
        let mut container = Running::start(&[&["unshare", "--pid", "--fork"], target].concat());
        let pid = container.only_child();
        let tool =
            Tool::start(&[FLAT_PROBE, "order", "--by", "process", "--slowest", "1", "-p", &pid]);
        container.finish();
        let report = tool.report();
        assert_ne!(report.probe("order")["engine"], "perf");
        assert_eq!(
            (report.groups("order")[0].0, slowest(&report, "order")[0]["pid"].to_string()),
            (&*pid, pid.clone())
        );
    }
}

#[harness::test]
fn a_patched_fork_has_its_own_id_however_it_was_made() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("strays.c", "strays", &[]);
    let (report, finished) =
        measure(&[&STRAYS[..], &["--by", "process"]].concat(), &[&program, "forks"]);
    let [parent, raw, threaded] =
        ["parent", "raw", "threaded"].map(|key| value(&finished.stdout, key).to_string());
    let mut expected = [(&*parent, 2), (&*raw, 1), (&*threaded, 2)];
    expected.sort_unstable();
    assert_eq!(report.groups("outer"), expected);
}

#[harness::test]
fn a_call_that_has_lost_its_thread_is_not_taken_for_a_slow_one() {
    needs_host!();
    let scratch = Scratch::new();
    let program = scratch.compile("strays.c", "strays", &[]);
    for kind in ["dies", "migrates"] {
        let lines = trace(&[&STRAYS[..], &["--slower-than", "500ms"]].concat(), &[&program, kind]);
        assert!(lines.0.is_empty(), "{kind}: {lines:?}");
    }
}

#[harness::test]
fn trees_go_on_after_a_jump_out_of_a_hook() {
    needs_host!();
    let scratch = Scratch::new();
    let program = scratch.compile("strays.c", "strays", &[]);
    let (report, _) = measure(
        &[&STRAYS[..], &["--slowest", "1", "--show", "arg0"]].concat(),
        &[&program, "jumps"],
    );
    assert_eq!(slowest(&report, "outer")[0]["children"][0]["args"], json!({"arg0": 300_000}));
}

#[harness::test]
fn no_id_is_read_through_a_thread_pointer_of_the_programs_own() {
    needs_x86!();
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let program =
        scratch.compile("strays.c", "strays", &["-DSETS_THREAD_POINTER", "-fno-stack-protector"]);
    let (report, finished) = measure(&["outer", "--by", "thread"], &[&program, "emulates"]);
    assert_eq!(report.fates("outer"), [1, 0, 0]);
    assert_mentions(&finished.stderr, &["perf engine", "its own thread pointers"]);
}

#[harness::test]
fn saved_runs_merge_their_slowest_calls() {
    let scratch = Scratch::new();
    let files = ["1", "2"].map(|seed| {
        let file = scratch.path(&format!("{seed}.json"));
        succeed(&[
            FLAT_PROBE,
            "--slowest",
            "4",
            "-o",
            &file,
            "--",
            &program("orders"),
            seed,
            "1",
            "100",
        ]);
        file
    });
    let reports =
        files.each_ref().map(|file| Report::parse(&std::fs::read_to_string(file).unwrap()));
    let summary = |call: &Value| {
        (call["duration_ns"].as_u64(), outline(call), call["start_time_ns"].as_u64())
    };
    let mut expected =
        Vec::from_iter(reports.iter().flat_map(|it| slowest(it, "order")).map(summary));
    expected.sort_by(|one, other| other.cmp(one));
    let merged = Report::parse(&succeed(&[FLAT_PROBE, "report", "--json", &files[0], &files[1]]));
    assert_eq!(Vec::from_iter(slowest(&merged, "order").iter().map(summary)), expected[..4]);
}

#[harness::test]
fn two_runs_keep_trees_in_different_files_of_one_process() {
    needs!("root");
    let mut target = Running::start(&[&subject()]);
    let tools = ["handle_request", "libc:pwrite64"]
        .map(|name| target.attach(&["--uprobe", name, "--slowest", "2"]));
    target.ask("requests 5");
    for report in tools.map(Tool::interrupt) {
        let probe = &report.list("probes")[0];
        assert_eq!((&probe["count"], probe["slowest"].as_array().unwrap().len()), (&json!(5), 2));
    }
}
