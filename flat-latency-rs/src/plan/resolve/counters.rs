//! Counters as events.
//!
//! A counter is only read, unless a gate or `--by` must split it. Then each step of a discrete one
//! is a sample, which stays right when a thread changes CPU. The others are read at every sample,
//! and a thread is sampled whenever it leaves a CPU.

use super::Resolver;
use super::arguments::ArgumentSource;
use super::builder::add_once;
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::purpose::{Duty, Purpose};
use crate::model::step::Step;
use crate::os::counters::{why_unavailable, why_unreadable};
use crate::os::sys::counter::Counter;
use crate::os::sys::perf::Inherit;
use crate::plan::{Counting, KernelEventSource, Pairing, PlannedCounter, PlannedProbe};
use crate::spec::ViewKind;

impl Resolver<'_> {
    pub(super) fn add_counter(&mut self, duty: Duty, counter: Counter, name: &str) -> Result<()> {
        let options = self.request.options;
        let is_counted = options.view == ViewKind::Stat && duty.purpose == Purpose::Measured;
        if !is_counted && !counter.is_discrete() {
            return Err(Error::Usage(format!(
                "{name} has no single events: only `stat -e` can count it"
            )));
        }
        let probes_before = self.builder.plan.probes.len();
        let probe =
            self.builder.probe(duty, PlannedProbe::without_file(name.into(), Kind::Counter))?;
        if probe < probes_before {
            return Ok(());
        }
        let is_split = options.by().is_some() || !options.gate.is_always_open();
        let unavailable = if is_counted { why_unavailable(counter) } else { None };
        let counting = match unavailable {
            Some(reason) => Counting::Unavailable(reason),
            None if is_counted && !is_split => Counting::Total,
            None if counter.is_discrete() => return self.sample_counter(counter, probe, name),
            None => Counting::AtSamples,
        };
        self.builder.plan.probes[probe].counter = Some(PlannedCounter { counter, counting });
        Ok(())
    }

    pub(super) fn sample_counter(
        &mut self,
        counter: Counter,
        probe: usize,
        name: &str,
    ) -> Result<()> {
        let source =
            ArgumentSource::of_kernel(name, &|_| Err("has no arguments".into()), Vec::new());
        let action = self.action(probe, Step::Point, Pairing::Thread, &source);
        add_once(
            &mut self.builder.kernel_event(KernelEventSource::Counter(counter), None)?.actions,
            action,
        );
        Ok(())
    }

    /// Adds the samples at which counters are read, or falls back on their totals.
    pub(super) fn add_readings(&mut self) -> Result<()> {
        let counters = self.builder.plan.counters();
        if counters.is_empty() {
            return Ok(());
        }
        if let Some(reason) =
            why_unreadable(&counters, self.request.inherit.unwrap_or(Inherit::Nothing))
        {
            for probe in &mut self.builder.plan.probes {
                if let Some(counter) = probe.sampled_counter() {
                    probe.counter =
                        Some(PlannedCounter { counter, counting: Counting::Unsplit(reason) });
                }
            }
            return Ok(());
        }
        // Some kernels detach a thread's events before their tracepoint for its exit.
        let exits =
            ["syscalls:sys_enter_exit", "syscalls:sys_enter_exit_group", "signal:signal_deliver"]
                .map(|name| self.tracepoint(name));
        let mut sources = vec![
            KernelEventSource::Counter(Counter::SWITCHES),
            KernelEventSource::Counter(Counter::CPU_CLOCK),
        ];
        for exit in exits {
            sources.push(exit?.source());
        }
        for source in sources {
            self.builder.kernel_event(source, None)?;
        }
        Ok(())
    }
}
