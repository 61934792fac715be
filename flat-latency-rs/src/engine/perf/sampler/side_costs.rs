//! What a target pays for being watched, beside the hits themselves.

use super::Setup;
use super::stream::{Stream, trace_event};
use super::switches::overhead_of_switch;
use crate::model::error::Result;
use crate::os::counters::TargetCounter;
use crate::os::kernel::{Tracefs, syscalls};
use crate::os::sys::counter::Counter;
use crate::os::target::Scope;

/// A counter that cannot be opened is left out, and its cost with it.
#[derive(Default)]
pub(super) struct SideCosts {
    /// Counts every system call, where the kernel filters some out.
    syscalls: Option<TargetCounter>,
    /// Counts the context switches of threads that have events.
    switches: Option<TargetCounter>,
    nanos_per_switch: u64,
}

impl SideCosts {
    pub fn open(streams: &[Stream], scope: &Scope, setup: Setup) -> Self {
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
            costs.nanos_per_switch = overhead_of_switch();
        }
        costs
    }

    pub fn enable(&self) -> Result<()> {
        self.syscalls.iter().chain(&self.switches).try_for_each(TargetCounter::enable)
    }

    /// Returns how many nanoseconds the target has paid so far.
    pub fn total(&self, nanos_per_syscall: u64) -> u64 {
        let count =
            |counter: &Option<TargetCounter>| counter.as_ref().map_or(0, |it| it.read().value);
        count(&self.syscalls) * nanos_per_syscall + count(&self.switches) * self.nanos_per_switch
    }
}

fn count_syscalls(scope: &Scope, setup: Setup) -> Result<TargetCounter> {
    let format = Tracefs::open()?.format(syscalls::TRACEPOINTS[0])?;
    TargetCounter::open(trace_event(&format), scope, setup.readers)
}
