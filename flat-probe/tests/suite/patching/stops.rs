//! A process must not notice that it is stopped for patching.

use super::*;
use nix::sys::signal::Signal;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

fn state(pid: &str) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.chars().next().unwrap()
}

#[harness::test]
fn no_timed_wait_fails_or_starts_again() {
    needs_alone!("sh");
    // The first three keep their deadlines, and the thread that waits is the one that is borrowed.
    for waits in [
        &["sleeping"][..],
        &["polling"],
        &["selecting"],
        &["idle", "epoll", "sigwaiting", "endless_epoll"],
        // A socket's timeout is coarse, so beside the others it would drift until no moment suits all.
        &["idle", "receiving"],
    ] {
        let mut patient = Patient::start(waits);
        sleep(Duration::from_millis(400));
        let tool = patient.running.attach(&ASKED);
        patient.running.ask("call 1000");
        sleep(Duration::from_millis(400));
        let report = tool.interrupt();
        assert_eq!((report.fates("asked"), report.warnings()), ([1000, 0, 0], "".into()));
        assert!(report.0["longest_pause_ns"].is_u64());
        sleep(Duration::from_millis(1300));
        patient.finish();
    }
}

#[harness::test]
fn a_wait_that_a_stop_would_spoil_leaves_the_function_to_uprobes() {
    needs!("root");
    for (waits, harm) in [
        (&["idle", "long_epoll"][..], "start its timeout again"),
        (&["idle", "stuck_writing", "late_reading"], "cut it short"),
        (&["idle", "awaiting_bytes"], "might interrupt it"),
    ] {
        let mut patient = Patient::start(waits);
        sleep(Duration::from_millis(200));
        patient.refuses(&["is waiting in", harm]);
        let report = patient.measure(&["--uprobe", "asked"]);
        assert_eq!(report.probe("asked")["engine"], "perf");
        assert_mentions(&report.0.to_string(), &[harm]);
        patient.running.ask("resume");
        sleep(Duration::from_millis(200));
        patient.finish();
    }
}

#[harness::test]
fn no_write_is_short_and_no_signal_is_lost() {
    needs!("sh");
    // Beside a busy thread, a guest is too slow to catch a write as it begins.
    let activities = ["idle", "writing", "reading", "brief_epoll", "signalling"];
    let mut patient = Patient::start(&activities[..if in_guest() { 4 } else { 5 }]);
    for _ in 0..if in_guest() { 4 } else { 15 } {
        patient.measure(&[&ASKED[..], &["--uprobe", "busy_*"]].concat());
    }
    patient.finish();
}

#[harness::test]
fn a_thread_that_is_borrowed_while_it_computes_keeps_its_registers() {
    needs!("sh");
    let mut patient = Patient::start(&["computing"]);
    for _ in 0..5 {
        patient.measure(&ASKED);
    }
    patient.finish();
}

#[harness::test]
fn a_borrowed_thread_aborts_its_restartable_sequence() {
    needs_x86!();
    if is_kernel_before(5, 13) {
        skip("this kernel does not show restartable sequences");
    }
    needs_alone!("sh");
    let mut patient = Patient::start_under(&["taskset", "1"], &["counting"; 3]);
    for _ in 0..if in_guest() { 3 } else { 15 } {
        patient.measure(&ASKED);
    }
    patient.finish();
}

#[harness::test]
fn a_stopped_process_is_patched_and_stays_stopped() {
    needs!("sh");
    let mut patient = Patient::start(&["calls"]);
    let pid = patient.pid();
    let stop = |patient: &Patient| {
        patient.running.process.signal(Signal::SIGSTOP);
        eventually("it has stopped", || state(&pid) == 'T');
    };
    let stays_stopped = || {
        sleep(Duration::from_millis(100));
        assert_eq!(state(&pid), 'T');
    };
    stop(&patient);
    let tool = patient.running.attach(&ASKED);
    stays_stopped();
    patient.running.process.signal(Signal::SIGCONT);
    patient.running.ask("call 1000");
    stop(&patient);
    assert_eq!(tool.interrupt().fates("asked"), [1000, 0, 0]);
    stays_stopped();
    patient.running.process.signal(Signal::SIGCONT);
    patient.finish();
}

#[harness::test]
fn a_storm_of_stops_and_continuations_does_no_harm() {
    needs!("sh");
    let mut patient = Patient::start(&["calls", "computing", "signalling"]);
    let (pid, is_over) = (patient.pid(), AtomicBool::new(false));
    let storm = || {
        while !is_over.load(Relaxed) {
            for signal in [Signal::SIGSTOP, Signal::SIGCONT] {
                nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.parse().unwrap()), signal)
                    .unwrap();
                sleep(Duration::from_micros(if in_guest() { 20_000 } else { 300 }));
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(storm);
        let runs = std::panic::AssertUnwindSafe(|| {
            for _ in 0..if in_guest() { 3 } else { 10 } {
                patient.measure(&[&ASKED[..], &["--uprobe", "busy_*"]].concat());
            }
        });
        let outcome = std::panic::catch_unwind(runs);
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    patient.finish();
}

#[harness::test]
fn an_ignored_signal_interrupts_no_thread_while_another_loads_a_library() {
    needs_alone!("sh");
    let mut patient = Patient::start(&["idle", "endless_epoll", "sending_ignored"]);
    let plugin = patient.plugin("plugin.so", 3);
    let tool =
        patient.running.attach(&[&PATCH[..], &["--uprobe", &format!("{plugin}:plugged")]].concat());
    for _ in 0..10 {
        for line in [&*format!("load {plugin}"), "plugin 1", "unload"] {
            patient.running.ask(line);
        }
    }
    assert_eq!(tool.interrupt().fates("plugged"), [10, 0, 0]);
    patient.finish();
}

#[harness::test]
fn a_child_that_borrows_its_parents_memory_is_not_patched_alone() {
    needs!("sh");
    let mut patient = Patient::start(&["idle", "calls", "vforking"]);
    for _ in 0..if in_guest() { 3 } else { 20 } {
        let finished = flat_probe(
            &[&PATCH[..], &["--uprobe", "busy_*", "-d", "10ms", "-p", &patient.pid()]].concat(),
        );
        assert!(
            finished.code == 0 || finished.stderr.contains("busy in the kernel"),
            "{finished:#?}"
        );
    }
    assert_eq!(patient.running.finish(), "errors=0\n");
}

#[harness::test]
fn a_thread_may_run_exec_while_the_others_are_being_seized() {
    needs_host!();
    needs!("sh");
    for _ in 0..10 {
        let mut patient = Patient::start_under(
            &["prlimit", "--stack=262144"],
            &["threads=300", "idle", "fleeing"],
        );
        let finished = run(&[
            &["timeout", "-sKILL", "30", FLAT_PROBE, "-d", "10ms", "-p", &patient.pid()],
            &ASKED[..],
        ]
        .concat());
        assert!(finished.code <= 1, "{finished:#?}");
        assert_eq!(patient.running.line(), "errors=0\n");
    }
}
