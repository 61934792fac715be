//! `flat_latency`, as a test harness uses it.

use crate::support::*;
use flat_latency::{Engine, Latency, Probe, Target};
use std::process::Stdio;
use std::time::Duration;

#[flat::probe]
#[inline(never)]
fn in_the_test_itself(number: u32) -> u32 {
    std::hint::black_box(number)
}

#[harness::test]
fn the_calling_process_is_a_target() {
    needs_tracefs_alone!();
    let name = "in_the_test_itself";
    for latency in [
        Latency::new().probe(Probe::uprobe(name).unwrap()),
        Latency::new().probe(Probe::annotated(name).unwrap()).engine(Engine::Perf),
        Latency::new().probe(Probe::annotated(name).unwrap()).engine(Engine::InProcess),
    ] {
        let session = latency.start(Target::this_process().without_descendants()).unwrap();
        std::thread::spawn(|| (0..500).map(in_the_test_itself).sum::<u32>()).join().unwrap();
        assert_eq!(
            session.finish().unwrap().probe(name).unwrap().figures.times.count,
            500,
            "{latency:?}"
        );
    }
}

#[harness::test]
fn a_command_keeps_its_pipes_and_a_broken_limit_shows_the_histogram() {
    let mut naps = command(&[&subject(), "naps 5"]);
    naps.stdout(Stdio::piped());
    let mut session = Latency::new()
        .probe(Probe::annotated("nap").unwrap())
        .start(Target::command(naps))
        .unwrap();
    assert!(
        session
            .take_child()
            .unwrap()
            .wait_with_output()
            .unwrap()
            .stdout
            .starts_with(b"ready\np50=")
    );
    let report = session.finish().unwrap();

    report.assert_below(99.0, Duration::from_secs(600));
    let failure = std::panic::catch_unwind(|| report.assert_below(50.0, Duration::from_millis(1)))
        .unwrap_err();
    assert_mentions(
        failure.downcast_ref::<String>().unwrap(),
        &["p50 must be below 1.00 ms", "subject::nap: 5 completed", "█"],
    );
}
