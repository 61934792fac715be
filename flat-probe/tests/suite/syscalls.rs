//! System calls and tracepoints, which every kernel here has.

use crate::support::*;
use std::collections::BTreeMap;

const WORK: [&str; 5] = ["oddities", "requests 7", "forks 2 1", "phases 100", "exec requests 3"];

#[harness::test]
fn every_system_call_is_counted_as_strace_counts_it() {
    needs!("root", "strace");
    let (scratch, subject) = (Scratch::new(), subject());
    let target = [&[&*subject], &WORK[..]].concat();
    let report = measure_unchanged(&["--syscall", "*"], &target);
    succeed(
        &[&["strace", "-f", "-c", "-U", "name,calls", "-o", &scratch.path("counts")], &target[..]]
            .concat(),
    );
    let table = std::fs::read_to_string(scratch.path("counts")).unwrap();
    let rows = table
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter_map(|(name, calls)| Some((name, calls.trim().parse::<u64>().ok()?)));
    let mut expected = BTreeMap::from_iter(rows.filter(|(name, _)| *name != "total"));
    // The command's own exec is under way before it is watched.
    expected.entry("execve").and_modify(|calls| *calls -= 1);
    assert_eq!(
        BTreeMap::from_iter(report.counts().into_iter().filter(|(_, count)| *count > 0)),
        expected
    );
    assert_eq!(
        [report.fates("rt_sigreturn"), report.fates("execve"), report.fates("exit_group")],
        [[5, 0, 0], [1, 0, 0], [0, 0, 3]]
    );
}

#[harness::test]
fn system_calls_mix_with_user_probes_of_either_engine() {
    needs!("root");
    let options = ["--syscall", "pwrite64,fsync", "--probe", "handle_request", "--uprobe", "work"];
    let (report, _) = measure(&options, &[&subject(), "requests 6", "calls 2"]);
    assert_eq!(
        report.counts(),
        [
            ("fsync", 0),
            ("pwrite64", 6),
            ("subject::kernel::handle_request", 6),
            ("subject::work", 2)
        ]
    );
    assert_eq!(
        [&report.probe("pwrite64")["kind"], &report.probe("handle_request")["engine"]],
        ["syscall", "in-process"]
    );
    assert!(report.get("pwrite64", "floor_ns") > 0);
}

#[harness::test]
fn the_calls_that_are_not_wanted_are_in_the_cost() {
    needs_host!();
    needs!("root");
    let (report, _) = measure(&["--syscall", "fsync"], &[&subject(), "phases 2000"]);
    assert!(
        report.get("fsync", "count") == 0 && report.0["overhead_ns"].as_u64().unwrap() >= 10_000,
        "{report:?}"
    );
}

#[harness::test]
fn arguments_and_results_group_and_filter() {
    needs!("root");
    let target = [&*subject(), "requests 4", "oddities"];
    let groups = |options: &[&str], name| {
        let (report, _) = measure(&[&["--syscall", name], options].concat(), &target);
        Vec::from_iter(report.groups(name).into_iter().map(|(key, count)| format!("{key}x{count}")))
    };
    assert_eq!(groups(&["--by", "arg2", "--where", "arg2>=2"], "pwrite64"), ["2x1", "3x1"]);
    assert_eq!(groups(&["--by", "ret", "--where", "ret!=2"], "pwrite64"), ["0x1", "1x1", "3x1"]);
    assert_eq!(groups(&["--by", "arg0:int"], "fsync"), ["-1x3"]);
}

#[harness::test]
fn tracepoints_pair_by_thread_or_by_field_across_processes() {
    needs!("root");
    let (write, life) = (
        "syscalls:sys_enter_pwrite64,syscalls:sys_exit_pwrite64",
        "sched:sched_process_fork,syscalls:sys_enter_exit_group",
    );
    let options = [
        "--tracepoint",
        "syscalls:sys_enter_pwrite*,sys_exit_pwrite*",
        "--tracepoint",
        life,
        "--key",
        "child_pid,common_pid",
        "--by",
        "count",
    ];
    let (report, _) = measure(&options, &[&subject(), "requests 2", "forks 5 1"]);
    assert_eq!((report.groups(write), report.fates(life)), (vec![("0", 1), ("1", 1)], [5, 0, 0]));
    assert_eq!(
        [&report.probe(life)["kind"], &report.probe(life)["paired_by"]],
        ["tracepoint", "child_pid,common_pid"]
    );
    assert_mentions(&report.warnings(), &["has no count", "in the group (none)"]);
}

#[harness::test]
fn a_bare_name_is_the_first_kind_that_has_it() {
    needs!("root");
    let (report, _) = measure(
        &["handle_request", "fsync", "rt_sigreturn"],
        &[&subject(), "requests 2", "oddities"],
    );
    let found = ["handle_request", "fsync", "rt_sigreturn"]
        .map(|name| (report.probe(name)["kind"].as_str().unwrap(), report.get(name, "count")));
    assert_eq!(found, [("probe", 2), ("uprobe", 3), ("syscall", 5)]);
    assert_mentions(
        &report.warnings(),
        &["`fsync` was taken as --uprobe; with --syscall it also matches fsync"],
    );
}

#[harness::test]
fn a_32_bit_programs_calls_are_not_given_the_wrong_names() {
    needs_x86!();
    needs!("root");
    let scratch = Scratch::new();
    // Its getpid has the number of writev.
    std::fs::write(scratch.path("old.s"), ".globl _start\n_start: mov $20, %eax; int $0x80; mov $1, %eax; xor %ebx, %ebx; int $0x80\n").unwrap();
    let program = scratch.compile(&scratch.path("old.s"), "old", &["-m32", "-nostdlib", "-static"]);
    if command(&[&program]).status().is_err() {
        // Debian's kernels, in the guests, run it.
        needs_guest!();
    }
    let (report, _) = try_measure(&["--syscall", "writev"], &[&program]);
    assert_eq!(report.fates("writev"), [0, 0, 0]);
    assert_mentions(&report.warnings(), &["32-bit"]);
}

#[harness::test]
fn the_kernel_is_listed() {
    needs!("root");
    let listing =
        Report::parse(&succeed(&[FLAT_PROBE, "list", "--kernel", "--json", "--match", "*fsync"]));
    let kernel = Report(listing.0["in_kernel"].clone());
    assert_eq!(kernel.list("syscalls"), ["fsync"]);
    let entry = kernel
        .list("tracepoints")
        .iter()
        .find(|found| found["name"] == "syscalls:sys_enter_fsync")
        .unwrap();
    assert_eq!(entry["fields"], serde_json::json!([{ "name": "fd", "type": "unsigned int" }]));
    assert!(!in_guest() || kernel.list("functions").contains(&"vfs_fsync".into()));
    assert_mentions(
        &succeed(&[FLAT_PROBE, "list", "--kernel", "--match", "sched"]),
        &["tracepoint sched:sched_switch (prev_comm: char[16],"],
    );
}

#[harness::test]
fn what_the_kernel_lacks_is_named_with_what_to_use() {
    needs!("root");
    let mut cases = vec![
        (vec!["--syscall", "opnat"], "Did you mean `openat`"),
        (
            vec!["--tracepoint", "sched:sched_swich,sched:sched_wakeup"],
            "Did you mean `sched:sched_switch`",
        ),
        (
            vec!["--tracepoint", "irq:softirq_entry,softirq_exit", "--key", "id"],
            "has no id: it has vec",
        ),
        (vec!["--syscall", "openat", "--by", "arg1:str"], "read that with --uprobe"),
        (vec!["--syscall", "read", "--where", "arg0=stdin"], "`stdin` is not one"),
    ];
    if succeed(&[FLAT_PROBE, "list", "--kernel", "--match", "none"]).contains("no kprobes") {
        cases.push((vec!["-T", "vfs_read"], "no kprobes (CONFIG_KPROBE_EVENTS), so `vfs_read` cannot be probed. Time the system call with --syscall read"));
        cases.push((vec!["-T", "kmem_cache_free"], "kmem:kmem_cache_free"));
    }
    for (options, advice) in cases {
        let finished = flat_probe(&[&options[..], &["--", "echo", "ran"]].concat());
        assert_eq!((finished.code, &*finished.stdout), (1, ""));
        assert_mentions(&finished.stderr, &[advice]);
    }
}

#[harness::test]
fn the_system_calls_through_which_probes_are_entered_are_left_out() {
    needs!("root");
    const ENDS: [&str; 2] = ["raw_syscalls:sys_enter", "raw_syscalls:sys_exit"];
    let target = [&*subject(), "requests 5"];
    for gate in [
        &["--within", "probe:handle_request", "--engine", "perf"][..],
        &["--within", "uprobe:handle_request", "--return-probe", "trampoline"],
    ] {
        for events in [&ENDS[..1], &ENDS[1..], &ENDS] {
            let words = ["stat", "-e", &events.join(",")];
            let [gated, unprobed] =
                [gate, &[]].map(|gate| measure(&[&words[..], gate].concat(), &target).0);
            for event in events {
                assert_eq!(gated.counted(event), [5, unprobed.counted(event)[1]], "{gate:?}");
            }
        }
    }
    let tree = trace(&["handle_request", "--syscall", "*"], &target).tree();
    let first = tree.iter().position(|line| line == "handle_request").unwrap();
    assert_eq!(tree[first..first + 10], ["handle_request", ".pwrite64"].repeat(5));
}

#[harness::test]
fn an_interrupted_call_ends_in_eintr_and_execveat_ends() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("interrupted.c", "interrupted", &[]);
    let (report, _) =
        measure(&["--syscall", "clock_nanosleep,execveat", "--by", "ret"], &[&program]);
    assert_eq!(report.groups("clock_nanosleep"), [("-4", 1)]);
    assert_eq!(report.fates("execveat"), [1, 0, 0]);
}
