//! A thread that stays on one CPU, and spins when it is told to.

use super::spin::{SpinLimits, Spun, spin};
use crate::model::error::{Error, OrCannot, Result};
use crate::os::clock::{Clock, Instant, raw_nanos};
use crate::os::sys::{self, realtime};
use flat_recorder::layout::clock::{COUNTER, MONOTONIC};
use nix::sys::eventfd::EventFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

/// How soon a request to stop is noticed.
const CHECK_EVERY: u64 = 1_000_000;
/// More than the loop's frame, and than its code.
const NEARBY_BYTES: usize = 8192;

/// Times are on the perf engine's clock.
#[derive(Clone, Copy)]
pub(super) struct SpinOrder {
    pub clock: Clock,
    pub start: u64,
    pub width: u64,
    pub threshold: u64,
}

pub(super) struct Sampled {
    pub spun: Spun,
    /// The start and the end of each gap, in ticks.
    pub gaps: Vec<[u64; 2]>,
    pub is_full: bool,
    /// The perf engine's clock and the raw one, before and after.
    pub perf_times: [Instant; 2],
    pub raw_times: [Instant; 2],
    /// Whether something moved the thread.
    pub has_strayed: bool,
}

/// What all samplers share.
#[derive(Clone)]
pub(super) struct Shared {
    pub priority: Option<u8>,
    /// The most gaps in a window.
    pub room: usize,
    pub stop: Arc<AtomicBool>,
    /// Rung at the end of each window.
    pub bell: Arc<EventFd>,
}

pub(super) struct Sampler {
    pub cpu: u32,
    pub tid: u32,
    pub is_locked: bool,
    orders: Option<mpsc::Sender<SpinOrder>>,
    pub results: mpsc::Receiver<Sampled>,
    thread: Option<JoinHandle<()>>,
}

impl Sampler {
    pub fn start(cpu: u32, shared: Shared) -> Result<Self> {
        let ((orders, ordered), (report, results), (introduce, introduction)) =
            (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let work = move || {
            let settled = realtime::settle(cpu, shared.priority);
            // Made once it is on its CPU, so that the memory is that CPU's own.
            let mut gaps = vec![[1; 2]; shared.room];
            let regions = [
                (gaps.as_ptr().addr(), size_of_val(&gaps[..])),
                ((&raw const settled).addr() - NEARBY_BYTES, NEARBY_BYTES),
                ((sample as *const ()).addr(), NEARBY_BYTES),
            ];
            let locks = regions.map(|(start, length)| realtime::Locked::new(start, length));
            let is_locked = locks.iter().all(Option::is_some);
            // Unlocking these would undo a lock that the program has on them itself.
            let [_buffer, shared_pages @ ..] = locks;
            std::mem::forget(shared_pages);
            let _ = introduce.send(settled.map(|()| (sys::thread_id(), is_locked)));
            for order in ordered {
                let _ = report.send(sample(cpu, order, &shared.stop, &mut gaps));
                let _ = shared.bell.write(1);
            }
        };
        let thread = std::thread::Builder::new()
            .name(format!("flat-hwlat/{cpu}"))
            .spawn(work)
            .or_cannot("start a thread")?;
        let (tid, is_locked) = introduction.recv().map_err(|_| failed())??;
        Ok(Self { cpu, tid, is_locked, orders: Some(orders), results, thread: Some(thread) })
    }

    pub fn order(&self, order: SpinOrder) -> Result<()> {
        self.orders.as_ref().and_then(|orders| orders.send(order).ok()).ok_or_else(failed)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.orders = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

pub(super) fn failed() -> Error {
    Error::Unsupported("a sampling thread has failed; this is a bug in flat".into())
}

#[inline(never)]
fn sample(cpu: u32, order: SpinOrder, stop: &AtomicBool, gaps: &mut [[u64; 2]]) -> Sampled {
    let SpinOrder { clock, start, width, threshold } = order;
    std::thread::sleep(Duration::from_nanos(start.saturating_sub(sys::now())));
    let limits = SpinLimits {
        threshold: clock.ticks(threshold),
        width: clock.ticks(width),
        check_every: clock.ticks(CHECK_EVERY),
    };
    let (raw_before, perf_before) = (clock.beside(raw_nanos), clock.beside(sys::now));
    // Each clock gets a loop of its own, with no choice in it.
    let spun = if clock.is_counter() {
        spin(|| Clock { which: COUNTER, ..clock }.now(), limits, || stop.load(Relaxed), gaps)
    } else {
        spin(|| Clock { which: MONOTONIC, ..clock }.now(), limits, || stop.load(Relaxed), gaps)
    };
    Sampled {
        perf_times: [perf_before, clock.beside(sys::now)],
        raw_times: [raw_before, clock.beside(raw_nanos)],
        has_strayed: nix::sched::sched_getcpu() != Ok(cpu as usize),
        is_full: spun.gaps == gaps.len(),
        gaps: gaps[..spun.gaps].to_vec(),
        spun,
    }
}

impl Sampled {
    /// Whether the counter kept to its rate, within 0.2% and the error of reading two clocks.
    pub fn is_steady(&self, clock: Clock) -> bool {
        let [before, after] = self.raw_times;
        let (counted, true_time) =
            (clock.nanos(after.ticks.wrapping_sub(before.ticks)), after.nanos - before.nanos);
        !self.spun.went_backwards && counted.abs_diff(true_time) <= true_time / 500 + 50_000
    }

    /// A reading as a time on the perf engine's clock, which a time service may be slewing.
    pub fn time_of(&self, ticks: u64) -> u64 {
        let [before, after] = self.perf_times;
        let share =
            u128::from(ticks.saturating_sub(before.ticks)) * u128::from(after.nanos - before.nanos);
        before.nanos + (share / u128::from(after.ticks.saturating_sub(before.ticks).max(1))) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_at_five_gigahertz_maps_to_perf_time_and_a_drift_is_noticed() {
        const HOUR: u64 = 3_600_000_000_000;
        let times = |nanos| {
            [
                Instant { ticks: 1 << 62, nanos: 1000 },
                Instant { ticks: (1 << 62) + 5 * HOUR, nanos: 1000 + nanos },
            ]
        };
        let sampled = |raw| Sampled {
            spun: Spun::default(),
            gaps: Vec::new(),
            is_full: false,
            perf_times: times(HOUR + 3600),
            raw_times: times(raw),
            has_strayed: false,
        };
        assert_eq!(sampled(HOUR).time_of((1 << 62) + 5 * HOUR / 2), 1000 + HOUR / 2 + 1800);
        let clock = Clock::between(times(HOUR)[0], times(HOUR)[1]).unwrap();
        assert_eq!(
            [HOUR, HOUR + HOUR / 100].map(|raw| sampled(raw).is_steady(clock)),
            [true, false]
        );
    }
}
