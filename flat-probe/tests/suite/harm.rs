//! Targets that a careless tool would kill, corrupt or change.

use crate::support::*;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

#[harness::test]
fn no_probe_is_on_an_instruction_that_the_kernel_gets_wrong() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("instructions.c", "instructions", &[]);
    let report = measure_unchanged(&["--engine", "perf", "--uprobe", "odd_*"], &[&program]);
    for name in ["flags", "repeat", "exchange", "nop", "long_nop", "counter"] {
        let name = format!("odd_{name}");
        if report.counts().iter().any(|(known, _)| *known == name) {
            assert_eq!(report.fates(&name), [10, 0, 0], "{name}");
        } else {
            assert_mentions(&report.warnings(), &["skipped", &name, "first instruction"]);
        }
    }
}

#[harness::test]
fn a_started_command_keeps_the_signals_that_were_ignored() {
    needs!("root");
    let show = ["grep", "SigIgn", "/proc/self/status"];
    for signals in ["INT QUIT PIPE TERM XFSZ HUP CHLD", "USR1"] {
        let script = format!("trap '' {signals}; exec \"$@\"");
        let ignoring =
            |words: &[&str]| succeed(&[&["bash", "-c", &script, "bash"], words].concat());
        let probed = [&[FLAT_PROBE, "--syscall", "read", "-o", "/dev/null", "--"], &show[..]];
        assert_eq!(ignoring(&probed.concat()), ignoring(&show));
    }
}

#[harness::test]
fn breakpoints_are_taken_out_of_copied_code() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("mover.c", "mover", &["-fno-toplevel-reorder"]);
    let words = [
        FLAT_PROBE, "--engine", "perf", "--uprobe", "moved", "-i", "50ms", "--json", "--", &program,
    ];
    let mut tool = command(&words)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let reports = BufReader::new(tool.stdout.take().unwrap()).lines();
    let mut reports = reports.map(|line| Report::parse(&line.unwrap()));
    assert!(reports.any(|report| report.unmeasured().contains("anonymous memory")));
    // Its input stays open for a few more polls, in case the copying was still under way.
    reports.nth(10);
    drop(tool.stdin.take());
    reports.for_each(drop);
    assert_eq!(Process(tool).wait(), 0);
}

#[harness::test]
fn a_command_that_is_known_to_copy_its_code_is_refused() {
    needs!("root");
    let scratch = Scratch::new();
    let node = scratch.compile("builds.c", "node", &[]);
    let refused =
        flat_probe(&["--engine", "perf", "--uprobe", "price", "--", &node, "--use-largepages=on"]);
    assert_eq!((refused.code, &*refused.stdout), (1, ""));
    assert_mentions(&refused.stderr, &["copies its own code", "run it without that"]);
    measure(&["--uprobe", "libc:malloc"], &[&node, "--use-largepages=on"]);
}

#[harness::test]
fn a_file_that_is_overwritten_in_place_loses_its_probes_first() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("builds.c", "program", &[]);
    let later = scratch.compile("builds.c", "later", &["-DLATER"]);
    // A program's file stays busy for as long as the kernel is still probing its last process.
    let script = "$0 && until cat $1 >$0; do sleep 0.1; done && $0";
    for (engine, reason) in [("perf", "opened for writing"), ("patch", "another build")] {
        let file = scratch.copy(&program, engine);
        let options = ["--engine", engine, "--uprobe", &format!("{file}:price")];
        let (report, finished) = measure(&options, &["sh", "-c", script, &file, &later]);
        assert_eq!(finished.stdout, format!("2\n{}", succeed(&[&later])));
        assert_eq!(report.fates("price"), [1, 0, 0]);
        assert_mentions(&report.unmeasured(), &[reason]);
        assert!(report.0["longest_pause_ns"].is_u64());
    }
}

#[harness::test]
fn patches_work_in_copied_code() {
    needs!("sh");
    let scratch = Scratch::new();
    let program = scratch.compile("mover.c", "mover", &["-fno-toplevel-reorder"]);
    let report = measure_unchanged(&["--engine", "patch", "--uprobe", "moved"], &[&program]);
    assert_eq!(report.fates("moved"), [1, 0, 0]);
}

#[harness::test]
fn a_library_may_come_and_go_while_runs_attach() {
    needs_host!();
    let scratch = Scratch::new();
    let (host, plugin) =
        (scratch.compile("reloader.c", "reloader", &[]), program("examples/libplugin.so"));
    let mut target = Running::start(&[&host, &plugin]);
    let options = ["--engine", "in-process", "--probe", "outer"];
    target.ask("0");
    let tool = target.attach(&options);
    let mut size_after = |loads| {
        target.ask(loads);
        kibibytes(&target.pid(), "VmSize")
    };
    assert_eq!(size_after("10"), size_after("290"));
    assert_eq!(tool.interrupt().fates("outer"), [300, 0, 0]);

    // A run attaches only if it finds the library loaded. The target checks its buffers meanwhile.
    let (pid, mut attached) = (target.pid(), 0);
    let run = [&options[..], &["-i", "10ms", "-d", "30ms", "-p", &pid]].concat();
    eventually("ten runs have attached", || {
        target.send("300");
        attached += u32::from(flat_probe(&run).code == 0);
        assert_eq!(target.line().trim(), "done");
        attached == 10
    });
}

#[harness::test]
fn a_started_command_maps_the_arena_once_however_often_it_loads_a_library() {
    needs_host!();
    let scratch = Scratch::new();
    let (host, plugin) =
        (scratch.compile("reloader.c", "reloader", &[]), program("examples/libplugin.so"));
    let script = "ulimit -v 500000; echo 100 | $0 $1";
    let (report, _) = measure(&["--probe", "outer"], &["sh", "-c", script, &host, &plugin]);
    assert_eq!(report.fates("outer"), [100, 0, 0]);
}

#[harness::test]
fn a_private_mount_of_tracefs_leaves_the_machines_options_alone() {
    needs_guest!();
    let script = format!(
        "mount -t tracefs -o gid=1234,mode=750 none /sys/kernel/tracing; grep tracefs /proc/mounts
         {FLAT_PROBE} --syscall write -o /dev/null -- true; grep tracefs /proc/mounts
         mount -o remount,bind,ro /sys/kernel/tracing
         {FLAT_PROBE} --syscall write -o /dev/null -- true
         mount -o remount,bind,rw /sys/kernel/tracing; grep tracefs /proc/mounts
         mount -o remount,gid=0,mode=700 /sys/kernel/tracing"
    );
    let output = succeed(&["unshare", "--mount", "sh", "-ec", &script]);
    let lines = Vec::from_iter(output.lines());
    assert!(lines.len() == 3 && lines.iter().all(|line| line.contains("gid=1234")), "{output}");
}

#[harness::test]
fn the_child_of_a_fork_can_subscribe_whatever_other_threads_were_doing() {
    needs_host!();
    succeed(&[&subject(), "forked-hooks 300"]);
}
