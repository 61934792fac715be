//! What the recorder itself measures and costs, for a tool to report.

use super::clock::to_nanos;
use super::control::Control;
use super::layout::{arena, control, slot};
use super::timing::{Arenas, Timing};
use crate::figures::Histogram;
use crate::marker::function::Function;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

impl<'a> Arenas<'a> for &'a [AtomicU64] {
    fn current(self, _: usize) -> Option<Self> {
        Some(self)
    }
}

/// Records an empty function under this arena header. Returns the arena, which shows what it
/// measures, and the nanoseconds that each call costs.
pub fn calibrate(header: &[u64; arena::HEADER_WORDS]) -> (Vec<u64>, u64) {
    const CALLS: u64 = 200;
    let zeroes = core::iter::repeat_n(&0, 2 * arena::FIRST_BLOCK);
    let words: Vec<_> = header.iter().chain(zeroes).map(|word| AtomicU64::new(*word)).collect();
    let block = core::array::from_fn(|_| AtomicU64::new(0));
    let control = Control(&block);
    block[control::CLOCK].store(header[arena::CLOCK], Relaxed);
    control.slot(0, slot::EPOCH).store(1, Relaxed);
    control.slot(0, slot::RUN).store(header[arena::RUN], Relaxed);
    control.slot(0, slot::FLAGS).store(header[arena::FLAGS], Relaxed);
    control.set_gate(0, true);

    let function = Function::new("empty", 0, || "empty");
    let call = || {
        let mut timing = Timing::default();
        timing.begin(control, &words[..], &function);
        core::hint::black_box(&mut timing).end(control, &words[..], false, false);
    };
    let mut costs = Histogram::default();
    for _ in 0..15 {
        let start = control.now();
        (0..CALLS).for_each(|_| call());
        costs.record(to_nanos(control.now().saturating_sub(start), header[arena::TICK]) / CALLS);
    }
    (Vec::from_iter(words.into_iter().map(AtomicU64::into_inner)), costs.percentile(50.0))
}
