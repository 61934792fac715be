//! Other tools on the same code, before or after this one.

use super::*;

const PERF: [&str; 4] = ["--engine", "perf", "--uprobe", "asked"];

/// A uprobe of a tool that knows nothing of patches, in a file that only this patient runs.
fn foreign_uprobe(patient: &Patient) -> Running {
    let script = format!(
        "BEGIN {{ printf(\"ready\\n\"); }} uprobe:{}:asked {{ @calls = count(); }}",
        patient.file
    );
    Running::start(
        &[&WITH_TRACEFS[..], &["bpftrace", "-q", "-p", &patient.pid(), "-e", &script]].concat(),
    )
}

#[harness::test]
fn a_uprobe_that_arrives_on_patched_bytes_does_no_harm() {
    needs!("root", "bpftrace");
    let mut patient = Patient::start(&[]);
    let tool = patient.running.attach(&ASKED);
    let other = foreign_uprobe(&patient);
    patient.running.ask("call 100");
    // It is killed, since it can miss a SIGINT that comes so soon.
    drop(other);
    patient.running.ask("call 100");
    assert_eq!(tool.interrupt().fates("asked"), [200, 0, 0]);
    patient.running.ask("call 100");
    patient.finish();
}

#[harness::test]
fn a_uprobe_that_was_there_first_keeps_its_place() {
    needs!("root");
    let mut patient = Patient::start(&[]);
    let first = patient.running.attach(&PERF);
    patient.refuses(&["a uprobe, a debugger or the program itself has changed"]);
    assert_eq!(patient.measure(&["--uprobe", "asked"]).probe("asked")["engine"], "perf");
    assert_eq!(first.interrupt().fates("asked"), [1010, 0, 0]);
    patient.finish();
}

#[harness::test]
fn a_second_run_on_a_patched_function_is_refused() {
    needs!("root");
    let mut patient = Patient::start(&[]);
    let first = patient.running.attach(&ASKED);
    patient.refuses(&["another run of flat"]);
    for options in [&PERF[..], &["--uprobe", "asked"]] {
        let refused = flat_probe(&[options, &["-d", "10ms", "-p", &patient.pid()]].concat());
        assert_eq!(refused.code, 1, "{refused:#?}");
        assert_mentions(&refused.stderr, &["another run"]);
    }
    assert_eq!(first.interrupt().fates("asked"), [10, 0, 0]);
    patient.measure(&PERF);
    patient.finish();
}

#[harness::test]
fn two_runs_patch_different_files_of_one_process() {
    needs!("sh");
    let mut patient = Patient::start(&[]);
    let plugin = patient.plugin("plugin.so", 3);
    patient.running.ask(&format!("load {plugin}"));
    let first = patient.running.attach(&[&PATCH[..], &["--uprobe", "plugged"]].concat());
    patient.running.ask("plugin 5");
    patient.measure(&ASKED);
    patient.running.ask("plugin 5");
    assert_eq!(first.interrupt().fates("plugged"), [10, 0, 0]);
    patient.finish();
}

#[harness::test]
fn a_debugger_is_named_and_sees_through_patches() {
    needs!("root", "gdb", "strace");
    let mut patient = Patient::start(&[]);
    let pid = patient.pid();
    let is_traced =
        || !fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("TracerPid:\t0");
    let debugger = Process(command(&["strace", "-qo", "/dev/null", "-p", &pid]).spawn().unwrap());
    eventually("strace has attached", is_traced);
    patient.refuses(&["a debugger, process", &debugger.pid()]);
    drop(debugger);

    let tool = patient.running.attach(&[&ASKED[..], &["--uprobe", "libc:poll"]].concat());
    patient.running.ask("call 10");
    let stack = succeed(&["gdb", "-nx", "-batch", "-p", &pid, "-ex", "backtrace"]);
    assert_mentions(&stack, &["poll", "in main ()"]);
    assert_eq!(tool.interrupt().fates("asked"), [10, 0, 0]);
    patient.finish();
}
