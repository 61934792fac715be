//! Many runs on one busy target, some of which are killed.

use super::*;
use crate::gauntlet::Random;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

const PROBES: [&str; 6] = ["--engine", "patch", "--uprobe", "asked", "--uprobe", "busy_*"];

fn start_tool(patient: &Patient) -> Process {
    let mut tool =
        command(&[&[FLAT_PROBE, "-d", "10ms", "-p", &patient.pid()], &PROBES[..]].concat());
    Process(tool.process_group(0).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap())
}

fn id_of(process: &Process) -> Pid {
    Pid::from_raw(process.0.id() as i32)
}

fn attach_and_kill(cycles: u32) {
    // A guest with so many busy threads is too slow to catch a write as it begins.
    let activities = ["idle", "calls", "calls", "signalling", "brief_epoll", "writing", "reading"];
    let mut patient = Patient::start(&activities[..if in_guest() { 5 } else { 7 }]);
    let (mut random, mut whole_run) = (Random::new(1), Duration::ZERO);
    for cycle in 0..cycles {
        let (start, mut tool) = (Instant::now(), start_tool(&patient));
        if cycle % 2 == 0 {
            let remarks = std::io::read_to_string(tool.0.stderr.take().unwrap()).unwrap();
            assert_eq!(tool.wait(), 0, "cycle {cycle}: {remarks}");
            whole_run = start.elapsed();
        } else {
            std::thread::sleep(whole_run * random.below(1000) as u32 / 1000);
            killpg(id_of(&tool), Signal::SIGKILL).unwrap();
        }
        patient.running.ask("call 10");
    }
    patient.measure(&PROBES);
    patient.finish();
}

#[harness::test]
fn a_tool_that_is_killed_at_any_moment_leaves_the_target_right() {
    needs_alone!("sh");
    attach_and_kill(if in_guest() { 10 } else { 60 });
}

#[harness::test(slow)]
fn two_thousand_cycles() {
    needs_alone!("sh");
    attach_and_kill(2000);
}

/// The task that stops the target outlives the tool, unless it is killed too, as with a whole cgroup.
#[harness::test]
fn a_borrowed_thread_recovers_by_itself() {
    needs_alone!("sh");
    let mut patient = Patient::start(&["computing"]);
    let status = format!("/proc/{}/status", patient.pid());
    let descriptors =
        |patient: &Patient| fs::read_dir(format!("/proc/{}/fd", patient.pid())).unwrap().count();
    let (before, mut random, mut kills) = (descriptors(&patient), Random::new(2), 0);
    let mask = || {
        fs::read_to_string(&status)
            .unwrap()
            .lines()
            .find(|it| it.starts_with("SigBlk"))
            .map(String::from)
    };
    let own_mask = mask();
    for _ in 0..2000 {
        let mut tool = start_tool(&patient);
        while tool.0.try_wait().unwrap().is_none() {
            // A thread has every signal blocked for as long as it is borrowed.
            let status = fs::read_to_string(&status).unwrap().replace(":\t", "=");
            if status.contains("SigBlk=fff") && value(&status, "TracerPid") != 0 {
                std::thread::sleep(Duration::from_micros(random.below(if in_guest() {
                    20_000
                } else {
                    500
                }) as u64));
                tool.signal(Signal::SIGKILL);
                kills += u32::from(
                    kill(Pid::from_raw(value(&status, "TracerPid") as i32), Signal::SIGKILL)
                        .is_ok(),
                );
                break;
            }
        }
        tool.wait();
        patient.running.ask("call 10");
        eventually("the thread is its own again", || mask() == own_mask);
        assert_eq!(descriptors(&patient), before);
        if kills == if in_guest() { 5 } else { 30 } {
            patient.measure(&PROBES);
            return patient.finish();
        }
    }
    panic!("only {kills} runs were caught with a thread borrowed");
}

#[harness::test]
fn recording_stops_by_itself_and_the_next_run_cleans_up() {
    needs!("sh");
    let mut patient = Patient::start(&["calls"]);
    let pid = patient.pid();
    drop(patient.running.attach(&PROBES));
    assert!(patient.code.changed_in(&pid).contains(&&*patient.file));
    // Whether calls are recorded is the first word that is shared.
    let home =
        mappings(&pid).into_iter().find(|it| it.path.contains("home")).unwrap().addresses.start;
    assert_ne!(read_memory(&pid, home..home + 8).unwrap(), [0; 8]);
    eventually("recording has stopped", || read_memory(&pid, home..home + 8).unwrap() == [0; 8]);
    patient.measure(&PROBES);
    patient.finish();
}

#[harness::test]
fn repeated_runs_do_not_grow_the_target() {
    needs!("sh");
    let mut patient = Patient::start(&[]);
    let mut size_after = |runs| {
        for _ in 0..runs {
            patient.measure(&PROBES);
        }
        (kibibytes(&patient.pid(), "VmSize"), mappings(&patient.pid()).len())
    };
    let (first, later) = (size_after(2), size_after(6));
    assert_eq!(first, later);
    patient.finish();
}
