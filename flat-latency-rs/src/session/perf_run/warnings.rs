//! What a run's figures lack, or may have wrong.

use super::{Ending, PerfRun};
use crate::analysis::{Analysis, MAX_OPEN_CALLS, PairingStats};
use crate::engine::perf::{MAY_LOSE_UPROBES, PerfEngine};
use crate::model::kind::Kind;
use crate::model::phrases::{some_calls, some_of};
use crate::model::purpose::Purpose;
use crate::plan::PlannedProbe;
use crate::results::report::{Coverage, Unmeasured};
use crate::spec::View;
use flat::__private::Count;

impl<A: Analysis> PerfRun<A> {
    /// Of what may have been put inside the wrong call, on the wrong side of the gate, or down to the
    /// program when it is the probes'.
    pub(super) fn report_stats(&mut self, ending: Ending, coverage: &mut Coverage) {
        let gate = &self.calls.analysis;
        if ending != Ending::Interval && gate.openings == 0 && !gate.starts_open() {
            coverage.warnings.push(
                "the gate never opened. A call that began before the run does not open it".into(),
            );
        }
        let [mut unseen, mut begun_unseen, mut inflated] = [const { Vec::new() }; 3];
        let (mut migrated, mut blind, mut blind_calls) = (Vec::new(), Vec::new(), 0);
        for (index, probe) in self.plan.probes.iter().enumerate() {
            let PairingStats {
                displaced,
                orphans,
                unseen: lost_sight_of,
                outlived,
                ended,
                burdened,
            } = std::mem::take(&mut self.calls.stats[index]);
            let is_timed = probe.purpose == Purpose::Measured;
            inflated.extend((is_timed && 2 * burdened > ended).then_some(&probe.name));
            let is_gate = matches!(probe.purpose, Purpose::Within | Purpose::Outside);
            let encloses = probe.instant.is_none()
                && probe.key.is_none()
                && self.options.encloses(probe.purpose);
            unseen.extend((encloses && displaced > 0).then_some(&probe.name));
            begun_unseen.extend((is_gate && orphans > 0).then_some(&probe.name));
            if outlived > 0 {
                migrated.push(index);
            }
            if lost_sight_of > 0 {
                blind.push(index);
                blind_calls += lost_sight_of;
            }
        }
        if !migrated.is_empty() {
            let reason = format!(
                "calls of {} outlived the thread on which they began, as a coroutine's may. They count as unfinished",
                self.names(&migrated)
            );
            coverage
                .add_unmeasured(Unmeasured { probes: self.names_of_measured(&migrated), reason });
        }
        if !blind.is_empty() {
            coverage.add_unmeasured(self.unseen_ends(&blind, blind_calls));
        }
        let warnings = [
            (!unseen.is_empty()).then(|| format!("calls of {} ended unseen, so what came after them was taken to be inside them", some_of(&unseen))),
            (!begun_unseen.is_empty()).then(|| format!("calls of {} ended that began before the run, or before a fork. The gate did not know of them", some_of(&begun_unseen))),
            (!inflated.is_empty()).then(|| format!("most calls of {} spend over a third of their time in the probes inside them, which is not subtracted. For a true figure, probe nothing inside; and where they end in a tail call, probe its callee instead", some_of(&inflated))),
        ];
        coverage.warnings.extend(warnings.into_iter().flatten());
    }

    fn unseen_ends(&self, probes: &[usize], calls: u64) -> Unmeasured {
        let names = self.names(probes);
        let first = &self.plan.probes[probes[0]];
        let cause = first.missed_exit_reason.as_deref().unwrap_or("it ends in a tail call");
        let reason = format!(
            "the end of {} of {names} was not seen. Such a call counts as unfinished. {} can end unseen, because {cause}. Where nothing unwinds, --return-probe trampoline sees every return",
            some_calls(calls),
            first.name
        );
        Unmeasured { probes: self.names_of_measured(probes), reason }
    }

    pub(super) fn report_losses(&mut self, coverage: &mut Coverage) {
        let all = self.losses();
        let new =
            all.combine(std::mem::replace(&mut self.reported_losses, all), u64::saturating_sub);
        coverage.lost_events += new.to_rings + new.to_kprobes;
        let mut warn =
            |applies: bool, warning: String| coverage.warnings.extend(applies.then_some(warning));
        let gates = if self.options.gate.is_always_open() {
            ""
        } else {
            ". Each loss also puts every gate back in its first state"
        };
        let effect = match self.options.view {
            View::Stat => "They are in no count",
            _ => {
                "Their calls, and those under way then, are in no figure, which favours short calls"
            }
        };
        warn(
            new.to_rings > 0,
            format!(
                "{} events were lost to a full ring. {effect}: raise --buffer-size, or probe less{gates}",
                Count(new.to_rings)
            ),
        );
        warn(
            new.to_kprobes > 0,
            format!(
                "the kernel missed {} hits of its probed functions, of any task: too many calls were inside one at once, or one probe interrupted another. Such calls are unfinished or uncounted: probe fewer functions",
                Count(new.to_kprobes)
            ),
        );
        let unreadable = std::mem::take(&mut self.unreadable_arguments);
        warn(
            unreadable > 0,
            format!("--where left out {} whose argument could not be read", some_calls(unreadable)),
        );
        warn(
            std::mem::take(&mut self.calls.has_shed),
            format!(
                "more than {} calls were open at once: the oldest were given up as unfinished",
                Count(MAX_OPEN_CALLS as u64)
            ),
        );

        let mut unmeasured = Vec::new();
        if all.narrow_programs > 0 {
            let is_syscall = |(_, probe): &(usize, &PlannedProbe)| probe.kind == Kind::Syscall;
            coverage.add_unmeasured(Unmeasured {
                probes: self.measured().filter(is_syscall).map(|(_, probe)| probe.name.clone()).collect(),
                reason: "the system calls of 32-bit programs are left out, since those number them otherwise".into(),
            });
        }
        if self.engine.as_ref().is_some_and(PerfEngine::may_have_lost_probes) {
            unmeasured.push(MAY_LOSE_UPROBES.into());
        }
        if self.engine.as_ref().is_some_and(PerfEngine::has_lost_counters) {
            unmeasured.push("something else took the CPU's counters, which stopped every event: these counts are too low".into());
        }
        if let cut @ 1.. = std::mem::take(&mut self.cut_strings) {
            unmeasured.push(format!(
                "--where left out {} that it could not judge, since the string is longer than the part that is copied: match only its start, as in 'arg0:str=select*'",
                some_calls(cut)
            ));
        }
        unmeasured.into_iter().for_each(|reason| coverage.add_unmeasured_anywhere(reason));
    }
}
