//! Wherever a probe could not have fired, the result says so, and no budget passes.

use crate::support::*;

const BUDGET: [&str; 2] = ["--budget", "max<10s"];

#[harness::test]
fn a_file_that_is_rebuilt_during_the_run() {
    needs!("root");
    let scratch = Scratch::new();
    for engine in PLAIN_ENGINES {
        let program = scratch.compile("builds.c", "program", &[]);
        let later = scratch.compile("builds.c", "later", &["-DLATER"]);
        let (report, finished) = try_measure(
            &[&["--engine", engine, "--uprobe", &format!("{program}:price")], &BUDGET[..]].concat(),
            &["sh", "-c", "$0 && mv $1 $0 && $0", &program, &later],
        );
        assert_eq!((finished.code, report.fates("price")), (3, [1, 0, 0]));
        assert_mentions(&report.unmeasured(), &["another build of"]);
    }
}

#[harness::test]
fn another_copy_of_the_file_or_none() {
    needs!("root");
    let scratch = Scratch::new();
    let probed = scratch.compile("builds.c", "program", &[]);
    let other = scratch.copy(&probed, "elsewhere/program");
    for engine in PLAIN_ENGINES {
        let options = ["--engine", engine, "--uprobe", &format!("{probed}:price")];
        assert_mentions(&measure(&options, &[&other]).0.unmeasured(), &[&other, "has no probes"]);
        assert_mentions(&measure(&options, &["true"]).0.warnings(), &["never loaded"]);
        assert_eq!(measure(&options, &[&probed]).0.unmeasured(), "");
    }
}

#[harness::test]
fn code_that_was_moved_before_the_run() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("mover.c", "mover", &["-fno-toplevel-reorder"]);
    let mut target = Running::start(&[&program]);
    let tool = target.attach(&["--uprobe", "moved"]);
    assert_eq!(target.finish(), "result=4\n");
    assert_mentions(&tool.report().unmeasured(), &["anonymous memory"]);
}

#[harness::test]
fn a_probe_that_was_detached() {
    needs!("root");
    let mut target = Running::start(&[&subject()]);
    let options = ["--uprobe", "work", "--max-overhead", "5", "-i", "50ms"];
    let mut tool = target.attach(&[&options[..], &BUDGET].concat());
    target.ask("busy 1");
    while !tool.next().unwrap().unmeasured().contains("detached") {}
    target.ask("stop");
    target.finish();
    while tool.next().is_some() {}
    assert_eq!(tool.process.wait(), 3);
}

#[harness::test]
fn a_cpu_that_comes_online() {
    needs_guest!();
    const ONLINE: &str = "/sys/devices/system/cpu/cpu1/online";
    std::fs::write(ONLINE, "0").unwrap();
    let mut target = Running::start(&[&subject()]);
    let mut tool = target.attach(&["--engine", "perf", "--uprobe", "work", "-i", "100ms"]);
    std::fs::write(ONLINE, "1").unwrap();
    while !tool.next().unwrap().unmeasured().contains("CPU 1 came online") {}
    // The report may have seen it before the reader did.
    (0..20).for_each(|_| drop(tool.next()));
    succeed(&["taskset", "-pc", "1", &target.pid()]);
    target.ask("calls 10");
    target.finish();
    let counts = std::iter::from_fn(|| tool.next()).map(|report| report.get("work", "count"));
    assert_eq!(counts.sum::<u64>(), 10);
}

#[harness::test]
fn a_filter_that_needs_more_of_a_string_than_is_copied() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("strings.c", "strings", &[]);
    let filtered = |filter| measure(&["--uprobe", "greet", "--where", filter], &[&program]).0;
    let (by_start, by_end) = (filtered("arg0:str=aaa*"), filtered("arg0:str!=*z"));
    assert_eq!((by_start.get("greet", "count"), by_start.unmeasured()), (1, "".into()));
    assert_mentions(&by_start.warnings(), &["1 call whose argument could not be read"]);
    assert_eq!(by_end.get("greet", "count"), 4);
    assert_mentions(&by_end.unmeasured(), &["1 call that it could not judge"]);
}

#[harness::test]
fn a_process_that_gains_privilege_by_exec() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let privileged = scratch.copy(&subject(), "privileged");
    succeed(&["chmod", "4755", &privileged]);
    let script = "echo ready; read line; exec $0";
    let mut target = Running::start(&[&AS_NOBODY[..], &["sh", "-c", script, &privileged]].concat());
    let tool = target.attach(&["--syscall", "write"]);
    assert_eq!(target.ask("go"), "ready\n");
    assert_mentions(&tool.interrupt().unmeasured(), &[&target.pid(), "gained privilege"]);
}
