//! What a target pays for being watched, beside the hits themselves.

use super::stream::{Stream, trace_event};
use super::switches::overhead_of_switch;
use super::{CalibrationCase, Setup};
use crate::model::error::Result;
use crate::os::counters::TargetCounter;
use crate::os::kernel::{Tracefs, syscalls};
use crate::os::sys;
use crate::os::sys::counter::Counter;
use crate::os::sys::perf::Sideband;
use crate::os::target::Scope;

/// Counting system calls costs more than the tracepoint of another call does. Within a budget they are
/// therefore counted for only this long, and then not for this long.
const COUNTING_NANOS: u64 = 15_000_000;
const PAUSE_NANOS: u64 = 185_000_000;

/// The count of system calls, from their rate in short windows.
#[derive(Default)]
struct Extrapolation {
    /// What a call pays while the tracepoint of another is in use.
    nanos_per_syscall: u64,
    /// When the present window has begun, or the next begins.
    window: u64,
    is_paused: bool,
    /// The end of the last window, and the counter's value then.
    reached: u64,
    counted: u64,
    estimate: u64,
}

/// A counter that cannot be opened is left out, and its cost with it.
#[derive(Default)]
pub(super) struct SideCosts {
    /// Counts every system call, where the kernel filters some out.
    syscalls: Option<TargetCounter>,
    /// Counts the context switches of threads that have events.
    switches: Option<TargetCounter>,
    nanos_per_switch: u64,
    extrapolation: Option<Extrapolation>,
}

impl SideCosts {
    pub fn open(streams: &[Stream], sideband: Sideband, scope: &Scope, setup: Setup) -> Self {
        let mut costs = Self::default();
        let of_syscalls = Vec::from_iter(streams.iter().filter(|stream| stream.is_of_syscalls()));
        let samples_all =
            !of_syscalls.is_empty() && of_syscalls.iter().all(|stream| stream.filter.is_none());
        if !samples_all && streams.iter().any(Stream::burdens_other_syscalls) {
            costs.syscalls = count_syscalls(scope, setup).ok();
        }
        if setup.calibrates && scope.follows().is_some() {
            costs.switches = TargetCounter::open(Counter::SWITCHES, scope, setup.readers).ok();
        }
        if costs.switches.is_some() {
            costs.nanos_per_switch = overhead_of_switch(sideband.switches, None);
        }
        costs
    }

    /// From now on, system calls are counted only now and then. `unprobed` is what a trivial one took
    /// before any tracepoint was in use.
    pub fn economise(&mut self, unprobed: u64) {
        let (nanos_per_syscall, now) =
            (CalibrationCase::Tracepoint.time().saturating_sub(unprobed), sys::now());
        self.extrapolation = Some(Extrapolation {
            nanos_per_syscall,
            window: now,
            reached: now,
            ..Default::default()
        });
    }

    pub fn tend(&mut self, now: u64) {
        let (Some(counter), Some(state)) = (&self.syscalls, &mut self.extrapolation) else {
            return;
        };
        if state.is_paused && now >= state.window {
            (state.window, state.is_paused) = (now, counter.enable().is_err());
        } else if !state.is_paused && now >= state.window + COUNTING_NANOS {
            counter.disable();
            let counted = counter.read().value;
            let rate = counted.saturating_sub(state.counted) as f64 / (now - state.window) as f64;
            state.estimate += (rate * (now - state.reached) as f64) as u64;
            (state.reached, state.counted, state.window, state.is_paused) =
                (now, counted, now + PAUSE_NANOS, true);
        }
    }

    pub fn enable(&self) -> Result<()> {
        self.syscalls.iter().chain(&self.switches).try_for_each(TargetCounter::enable)
    }

    /// Returns how many nanoseconds the target has paid so far.
    pub fn total(&self, nanos_per_syscall: u64) -> u64 {
        let count =
            |counter: &Option<TargetCounter>| counter.as_ref().map_or(0, |it| it.read().value);
        let for_syscalls = match &self.extrapolation {
            Some(state) => state.estimate * state.nanos_per_syscall,
            None => count(&self.syscalls) * nanos_per_syscall,
        };
        for_syscalls + count(&self.switches) * self.nanos_per_switch
    }
}

fn count_syscalls(scope: &Scope, setup: Setup) -> Result<TargetCounter> {
    let format = Tracefs::open()?.format(syscalls::TRACEPOINTS[0])?;
    TargetCounter::open(trace_event(&format), scope, setup.readers)
}
