//! Gates, and the `stat` view.

use crate::support::*;

const GETPPID: &str = "syscalls:sys_enter_getppid";

fn gated(gate: &[&str], target: &[&str]) -> [u64; 2] {
    measure(&[&["stat", "-e", GETPPID], gate].concat(), target).0.counted(GETPPID)
}

#[harness::test]
fn faults_and_time_inside_a_function_that_changes_cpu_beside_a_busy_thread() {
    needs!("root");
    for function in ["probe:parse", "uprobe:kernel::parse"] {
        let (report, finished) = measure(
            &["stat", "-e", "page-faults,task-clock", "--within", function],
            &[&subject(), "pages"],
        );
        let [inside, all] = report.counted("page-faults");
        assert!((1000..=1010).contains(&inside) && all >= 12_000, "{report:?}");
        assert_eq!(
            (&report.0["openings"], report.event("page-faults")["per_opening"].as_f64()),
            (&1.into(), Some(inside as f64))
        );
        let clock = report.event("task-clock");
        if clock["count"].is_null() {
            assert!(
                in_guest()
                    && clock["unavailable"].as_str().unwrap().contains("6.12")
                    && clock["total"].as_u64() > Some(0)
            );
            continue;
        }
        // The program's own clock leaves out what a hypervisor steals, and this one does not.
        let ([inside, all], own) = (report.counted("task-clock"), value(&finished.stdout, "cpu"));
        assert!(
            inside >= own * 9 / 10 && all - inside >= 450_000_000,
            "{inside} of {all}, against {own}"
        );
    }
}

#[harness::test]
fn a_clock_is_gated_on_every_kernel_for_named_threads() {
    needs!("root");
    let mut target = Running::start(&[&subject()]);
    let tool = Tool::start(&[
        FLAT_PROBE,
        "stat",
        "-e",
        "task-clock",
        "--outside",
        "probe:parse",
        "-t",
        &target.pid(),
    ]);
    let own = value(&target.ask("pages"), "cpu");
    let [outside, all] = tool.interrupt().counted("task-clock");
    assert!(
        all - outside >= own * 9 / 10 && outside >= 180_000_000,
        "{outside} of {all}, against {own}"
    );
}

#[harness::test]
fn malloc_between_two_markers() {
    needs!("root");
    let options =
        ["--uprobe", "libc:malloc", "--on", "sdt:subject:open", "--off", "sdt:subject:close"];
    assert_eq!(measure(&options, &[&subject(), "phases 50"]).0.fates("malloc"), [100, 0, 0]);
}

#[harness::test]
fn system_calls_outside_a_function_in_every_view() {
    needs!("root");
    let (target, gate) = ([&*subject(), "phases 10"], ["--outside", "kernel::flush"]);
    assert_eq!(gated(&gate, &target), [10, 50]);
    assert_eq!(
        measure(&[&["--syscall", "getppid"], &gate[..]].concat(), &target).0.fates("getppid"),
        [10, 0, 0]
    );
    assert_eq!(
        trace(&[&["--syscall", "getppid"], &gate[..]].concat(), &target).tree(),
        ["getppid"; 10]
    );
}

#[harness::test]
fn any_event_moves_a_gate_and_the_first_state_can_be_set() {
    needs!("root");
    let target = [&*subject(), "phases 10"];
    let (enter, leave) = ("uprobe:kernel::flush", "uretprobe:kernel::flush");
    assert_eq!(gated(&["--on", enter, "--off", leave], &target), [40, 50]);
    assert_eq!(gated(&["--on", leave, "--off", GETPPID, "--off", enter], &target), [0, 50]);
    assert_eq!(gated(&["--on", leave, "--off", "syscalls:sys_exit_getppid"], &target), [10, 50]);
    assert_eq!(
        gated(&["--on", "sdt:subject:asleep", "--off", leave, "--start", "on"], &target),
        [4, 50]
    );
    let (never, _) = measure(&["stat", "-e", GETPPID, "--on", "sdt:subject:asleep"], &target);
    assert_mentions(&never.warnings(), &["the gate never opened"]);
}

#[harness::test]
fn a_gate_closes_after_recursion_that_is_unwound() {
    needs!("root");
    for function in ["probe:plunge", "uprobe:plunge"] {
        assert_eq!(
            gated(&["--within", function], &[&subject(), "plunges 10"]),
            [30, 40],
            "{function}"
        );
    }
    let scratch = Scratch::new();
    let program = scratch.compile("landings.cpp", "landings", &[]);
    assert_eq!(
        [
            gated(&["--within", "thrower"], &[&program]),
            gated(&["--outside", "jumper"], &[&program])
        ],
        [[20, 60], [40, 60]]
    );
    assert_eq!(gated(&["--within", &format!("{program}:thrower")], &["env", &program]), [20, 60]);
}

#[harness::test]
fn a_gate_that_may_be_wrong_says_so() {
    needs!("root");
    let scratch = Scratch::new();
    let warnings = |gate: &[&str], target: &[&str]| {
        measure(&[&["stat", "-e", "cs"], gate].concat(), target).0.warnings()
    };
    let program = scratch.compile("tails.c", "tails", &["-fno-builtin"]);
    let tail_call = warnings(&["--within", &format!("{program}:compare")], &[&program, "sort"]);
    assert_mentions(&tail_call, &["compare can end unseen", "was taken to be inside them"]);
    assert_mentions(
        &warnings(&["--outside", "uprobe:processes::split"], &[&subject(), "forks 1 1"]),
        &["before a fork"],
    );
}

#[harness::test]
fn two_tasks_on_one_worker_are_not_charged_with_each_others_work() {
    needs!("root");
    assert_eq!(
        ["first", "second"]
            .map(|task| gated(&["--within", &format!("probe:{task}")], &[&program("neighbours")])),
        [[20, 50], [30, 50]]
    );
}

#[harness::test]
fn excluded_interrupts_leave_counts_and_durations() {
    needs!("root");
    let (excluded, target) = (["--exclude", "irq,softirq"], [&*subject(), "spins 1500"]);
    let (report, _) =
        measure(&[&["stat", "-e", "timer:hrtimer_expire_entry"], &excluded[..]].concat(), &target);
    let [counted, all] = report.counted("timer:hrtimer_expire_entry");
    assert!(counted == 0 && all > 0, "{report:?}");

    let lines = trace(&[&["--probe", "spin"], &excluded[..]].concat(), &target);
    let asked = |step: u64| (100 + step % 200) * 1000;
    let shortened = (0..)
        .zip(&lines.0)
        .filter(|(step, line)| line["duration_ns"].as_u64().unwrap() < asked(*step));
    assert!(
        shortened.count() > 0 || in_guest(),
        "no call that spins for a set time came out shorter than that"
    );
}

#[harness::test]
fn counts_split_and_filter_and_a_missing_counter_is_not_zero() {
    needs!("root");
    let (report, _) = measure(
        &[
            "stat",
            "-e",
            "sdt:subject:request,uprobe:handle_request",
            "--by",
            "arg0",
            "--where",
            "arg0<2",
        ],
        &[&subject(), "requests 4"],
    );
    for name in ["sdt:subject:request", "uprobe:subject::kernel::handle_request"] {
        assert_eq!(
            (report.counted(name), report.event(name)["groups"].as_array().unwrap().len()),
            ([2, 2], 2)
        );
    }
    let (report, _) = measure(&["stat", "-e", "cycles,minor-faults"], &[&subject(), "pages"]);
    let cycles = report.event("cycles");
    assert!(
        cycles["total"].as_u64() > Some(0)
            || cycles["count"].is_null() && cycles["unavailable"].is_string(),
        "{cycles}"
    );
    assert!(report.counted("minor-faults")[0] >= 12_000 && report.0.get("openings").is_none());
}

#[harness::test]
fn a_gate_that_cannot_work_is_a_mistake() {
    for (words, phrase) in [
        (&["stat", "-e", "cs", "--on", "cycles"][..], "cycles has no single events"),
        (&["stat", "-e", "cs", "--start", "off"], "needs an --on"),
        (&["stat", "-e", "malloc"], "is not an event"),
        (&["locks", "--by", "arg0"], "a wait has no arguments"),
        (
            &["stat", "-e", "task-clock", "--within", "f", "--engine", "patch"],
            "cannot read a counter",
        ),
    ] {
        let finished = flat_probe(&[words, &["--", "true"]].concat());
        assert_eq!(finished.code, 2, "{finished:?}");
        assert_mentions(&finished.stderr, &[phrase]);
    }
}
