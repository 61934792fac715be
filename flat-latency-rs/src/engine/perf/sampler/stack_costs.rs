//! What a sample with stacks costs on this machine, and how often the timer may therefore take one.

use super::calibration::median;
use super::record::Record;
use super::stream::Stream;
use super::switches::{overhead_of_switch, watch_this_thread};
use crate::os::sys;
use crate::os::sys::counter::Counter;
use crate::os::sys::perf::{PerfEventKind, Shape, Sideband};
use crate::plan::Sampling;

/// The timer's part of the budget.
const TIMER_SHARE: f64 = 0.3;
const SHORTEST_PERIOD: u64 = 250_000;
const LONGEST_PERIOD: u64 = 20_000_000;
/// A timer's samples are few, so it can afford a deeper copy.
const TIMER_STACK_BYTES: u32 = 16 << 10;
const TRIAL_PERIOD: u64 = 500_000;
const TRIAL_NANOS: u64 = 12 * TRIAL_PERIOD;
/// A step of the clock that is longer than this was an interrupt.
const SHORTEST_GAP: u64 = 500;
/// A timer's interrupt in a virtual machine takes about this long.
const LIKELY_COST: u64 = 10_000;

/// Prices the streams that copy stacks, and gives the timer its period.
pub(super) fn fit_to_budget(streams: &mut [Stream], percent: f64) {
    let mut of_copy = None;
    for stream in streams {
        match stream.sampling {
            Sampling::Timer => {
                stream.shape.stack_bytes = stream.shape.stack_bytes.max(TIMER_STACK_BYTES);
                stream.surcharge = cost_of_timer(stream.shape).unwrap_or(LIKELY_COST);
                let period = (stream.surcharge as f64 * 100.0 / (TIMER_SHARE * percent)) as u64;
                // A round period could keep in step with the target's own.
                stream.sampling =
                    Sampling::OneIn(period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD) + 1777);
            }
            Sampling::Rationed => {
                stream.surcharge = *of_copy.get_or_insert_with(|| cost_of_copy(stream.shape));
            }
            Sampling::All | Sampling::OneIn(_) => {}
        }
    }
}

fn cost_of_copy(shape: Shape) -> u64 {
    let [plain, with_stacks] = [Shape::default(), Shape { raw: false, ..shape }]
        .map(|shape| overhead_of_switch(false, Some(shape)));
    with_stacks.saturating_sub(plain)
}

/// This thread reads the clock without pause, and sees how much time each sample takes from it.
fn cost_of_timer(shape: Shape) -> Option<u64> {
    let (counter, sideband) = (Counter::CPU_CLOCK, Sideband::default());
    let (mut rings, mut gaps) = (None, Vec::new());
    let source = PerfEventKind::Samples { counter, period: TRIAL_PERIOD, shape, sideband };
    let event = watch_this_thread(source, &mut rings).ok()?;
    let start = sys::now();
    let mut last = start;
    while last < start + TRIAL_NANOS {
        let now = sys::now();
        if now - last > SHORTEST_GAP {
            gaps.push(last..now);
        }
        last = now;
    }
    drop(event);

    let mut costs = Vec::new();
    rings?.drain(last, |entry| {
        if let Record::Sample { .. } = entry.record {
            costs.extend(
                gaps.iter().find(|gap| gap.contains(&entry.time)).map(|it| it.end - it.start),
            );
        }
    });
    median(costs)
}
