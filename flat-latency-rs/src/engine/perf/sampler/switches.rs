//! What a context switch costs a thread that has perf events, whether or not any of them fires.

use super::calibration::median;
use super::rings::Rings;
use crate::os::sys;
use crate::os::sys::counter::Counter;
use crate::os::sys::perf::{Config, PerfEvent, PerfEventKind, Shape, Sideband, Subject};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use std::io::{self, Read, Write};

const ROUNDS: usize = 48;
/// It holds a copy of the stack for each round.
const RING_BYTES: usize = 1 << 20;

/// In nanoseconds, for leaving the CPU and coming back, perhaps with records of that and a sample.
/// It is 0 if it cannot be measured.
pub(super) fn overhead_of_switch(has_records: bool, sample: Option<Shape>) -> u64 {
    // The measurement gets a thread of its own, since it changes the affinity.
    let thread = std::thread::Builder::new().spawn(move || measure(has_records, sample));
    thread.ok().and_then(|thread| thread.join().ok()?.ok()).unwrap_or(0)
}

/// Two threads on one CPU pass a byte back and forth.
fn measure(has_records: bool, sample: Option<Shape>) -> io::Result<u64> {
    let mut cpus = CpuSet::new();
    cpus.set(sched_getcpu()?)?;
    sched_setaffinity(Pid::from_raw(0), &cpus)?;
    let ((mut questions, mut ask), (mut answers, mut answer)) = (io::pipe()?, io::pipe()?);
    let partner = std::thread::Builder::new().spawn(move || {
        while questions.read_exact(&mut [0]).is_ok() && answer.write_all(&[0]).is_ok() {}
    })?;
    let mut round_trip = || {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            let start = sys::now();
            ask.write_all(&[0])?;
            answers.read_exact(&mut [0])?;
            times.push(sys::now() - start);
        }
        io::Result::Ok(median(times).unwrap_or(0))
    };

    let unwatched = round_trip()?;
    let mut events = Vec::new();
    for counter in [Counter::TASK_CLOCK, Counter::SWITCHES, Counter::DUMMY] {
        let config = Config::plain(PerfEventKind::Count { counter, is_pinned: false });
        let event = PerfEvent::open(config, Subject::Thread(sys::thread_id()), None, None)?;
        event.enable()?;
        events.push(event);
    }
    let mut rings = None;
    if has_records || sample.is_some() {
        let source = PerfEventKind::Samples {
            counter: if sample.is_some() { Counter::SWITCHES } else { Counter::DUMMY },
            period: 1,
            shape: sample.unwrap_or_default(),
            sideband: Sideband { switches: has_records, ..Sideband::default() },
        };
        events.push(watch_this_thread(source, &mut rings)?);
    }
    let watched = round_trip()?;
    drop(ask);
    let _ = partner.join();
    Ok(watched.saturating_sub(unwatched))
}

/// The event writes to a new ring, which is left in `rings`.
pub(super) fn watch_this_thread(
    source: PerfEventKind,
    rings: &mut Option<Rings>,
) -> io::Result<PerfEvent> {
    let tid = sys::thread_id();
    let rings = rings.insert(Rings::open(tid, &[None], RING_BYTES, 0).map_err(io::Error::other)?);
    let event = PerfEvent::open(Config::plain(source), Subject::Thread(tid), None, None)?;
    event.redirect(&rings.rings[0].owner)?;
    event.enable()?;
    Ok(event)
}
