//! What the kernel could not deliver, and what a filter could not judge.

use crate::engine::Health;
use crate::engine::perf::sampler::{Losses, MAY_LOSE_UPROBES, PerfSampler};
use crate::model::event::{Hit, Undecided};
use crate::model::phrases::some_calls;
use crate::model::warning::{Warning, WarningCode};
use flat::__private::Count;

#[derive(Default)]
pub(super) struct LossLog {
    of_earlier_samplers: Losses,
    /// All losses up to the end of the last interval.
    reported: Losses,
    /// The hits of this interval that a filter could not judge.
    cut_strings: u64,
    unreadable_arguments: u64,
}

impl LossLog {
    #[inline]
    pub fn observe(&mut self, hit: &Hit) {
        match hit.undecided {
            Some(Undecided::Cut) => self.cut_strings += 1,
            Some(Undecided::Unreadable) => self.unreadable_arguments += 1,
            None => {}
        }
    }

    /// Keeps the losses of a sampler that is being replaced.
    pub fn retire(&mut self, sampler: &PerfSampler) {
        self.of_earlier_samplers =
            self.of_earlier_samplers.combine(sampler.losses(), u64::saturating_add);
    }

    /// `syscalls` are the names of the system calls that are measured.
    pub fn end_interval(
        &mut self,
        sampler: Option<&PerfSampler>,
        syscalls: Vec<String>,
        health: &mut Health,
    ) {
        let present = sampler.map(PerfSampler::losses).unwrap_or_default();
        let all = self.of_earlier_samplers.combine(present, u64::saturating_add);
        let new = all.combine(self.reported, u64::saturating_sub);
        self.reported = all;
        health.ring_overflows = new.to_rings;
        health.other_losses = new.to_kprobes;

        let mut warn = |warning| health.warnings.push(warning);
        if new.to_kprobes > 0 {
            warn(Warning::new(
                WarningCode::LostEvents,
                format!(
                    "the kernel missed {} hits of its probed functions, of any task: too many calls were inside one at once, or one probe interrupted another. Such calls are unfinished or uncounted: probe fewer functions",
                    Count(new.to_kprobes)
                ),
            ));
        }
        if self.unreadable_arguments > 0 {
            let calls = some_calls(std::mem::take(&mut self.unreadable_arguments));
            let text = format!(
                "--where left out {calls} whose argument could not be read, as when a pointer is null or its memory is paged out: `trace --show` shows which"
            );
            warn(Warning::new(WarningCode::UndecidedFilter, text));
        }
        if new.unnamed_descriptors > 0 {
            let calls = some_calls(new.unnamed_descriptors);
            let text = format!(
                ":fd is unreadable in {calls}, whose descriptors were closed before their names could be read"
            );
            warn(Warning::new(WarningCode::UnnamedDescriptors, text));
        }
        if all.compat_programs > 0 {
            let text = "the system calls of 32-bit programs are left out, since those number them otherwise";
            warn(Warning::unmeasured_in(syscalls, WarningCode::CompatSyscalls, text));
        }
        if sampler.is_some_and(PerfSampler::may_have_lost_probes) {
            warn(Warning::unmeasured(WarningCode::KernelLacksFeature, MAY_LOSE_UPROBES));
        }
        if sampler.is_some_and(PerfSampler::has_lost_counters) {
            let text = "something else took the CPU's counters, which stopped every event: these counts are too low. End the other profiler, or name no hardware counter";
            warn(Warning::unmeasured(WarningCode::CountersTaken, text));
        }
        if self.cut_strings > 0 {
            warn(Warning::unmeasured(
                WarningCode::UndecidedFilter,
                format!(
                    "--where left out {} that it could not judge, since the string is longer than the part that is copied: match only its start, as in 'arg0:str=select*'",
                    some_calls(std::mem::take(&mut self.cut_strings))
                ),
            ));
        }
    }
}
