//! The `latency` view, in which both engines may take part.

use super::too_many_keys;
use crate::analysis::explain::{Conditions, Explainer};
use crate::analysis::{Aggregator, Analysis, Latencies};
use crate::engine::in_process::Recorder;
use crate::model::error::Result;
use crate::model::kind::{Engine, Kind};
use crate::model::phrases::some_of;
use crate::os::sys;
use crate::results::report::{self, Coverage, Figures, ProbeReport, Report, Running};
use crate::session::cpu_pressure::CpuPressure;
use crate::session::perf_run::PerfRun;
use crate::session::period::{Period, warn_of_survivors};
use crate::session::reader::LONGEST_SLEEP;
use crate::session::start::Parts;
use crate::session::{Ending, Run};
use flat::__private::{Count, Nanos};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

struct Engines {
    /// First, so that it is switched off before the slow closing of perf events.
    recorder: Option<Recorder>,
    perf: Option<PerfRun<Latencies>>,
    limits: Option<CpuPressure>,
    period: Period,
    /// A random name for the run, and the number of its next report.
    run: String,
    interval: u64,
}

pub(in crate::session) fn build(mut parts: Parts) -> Result<Box<dyn Run<Report>>> {
    let (period, mut recorder, Parts { scope, options, .. }) =
        (Period::new(&mut parts), parts.recorder.take(), &parts);
    let (scope, options) = (*scope, *options);
    let perf = parts.plan.needs_perf().then(|| {
        PerfRun::attach(parts, |start| {
            let explainer = options
                .explains
                .then(|| Explainer::new(&start.plan.probes, start.stacks, start.time));
            Latencies::new(start.rules, options.by.clone(), explainer)
        })
    });
    let perf = perf.transpose()?;
    let period = period.starting(perf.as_ref().map_or_else(sys::now, |perf| perf.start));
    let limits = options.explains.then(CpuPressure::default);
    let run = format!("{:016x}", RandomState::new().hash_one(sys::now()));
    recorder.iter_mut().for_each(|recorder| recorder.switch_on(scope));
    Ok(Box::new(Engines { recorder, perf, limits, period, run, interval: 0 }))
}

impl Run<Report> for Engines {
    fn summary(&self) -> String {
        Vec::from_iter(
            self.recorder
                .iter()
                .map(Recorder::summary)
                .chain(self.perf.iter().map(PerfRun::summary)),
        )
        .join("; ")
    }

    fn poll(&mut self) -> Duration {
        let mut sleep = LONGEST_SLEEP;
        if let Some(perf) = &mut self.perf {
            sleep = perf.poll();
            let threads =
                || perf.calls.analysis.inner.explainer.iter().flat_map(Explainer::threads);
            self.limits
                .iter_mut()
                .for_each(|limits| limits.search(perf.calls.processes(), threads()));
        }
        self.recorder.as_mut().map_or(sleep, |recorder| recorder.poll().min(sleep))
    }

    fn report(&mut self, ending: Ending) -> Report {
        let is_final = ending != Ending::Interval;
        self.recorder.iter_mut().for_each(|recorder| recorder.collect(is_final));
        let now = sys::now();
        let throttled = self.limits.as_mut().map(CpuPressure::take).unwrap_or_default();
        let mut report = Report { throttled, ..Report::new(self.period.next(now), Vec::new()) };
        report.parts = report::Parts::one(self.run.clone(), self.interval);
        self.interval += 1;
        if self.limits.as_mut().is_some_and(CpuPressure::take_is_hidden) {
            report.coverage.warnings.push("the target's cgroup is outside this cgroup namespace, so throttling is not seen: run with --cgroupns=host".into());
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.report(is_final, &mut report);
            warn_of_survivors(&mut report.coverage, ending, recorder.processes());
        }
        if let Some(perf) = &mut self.perf {
            perf.cover(now, ending, &mut report.coverage);
            let queued = self.limits.as_mut().and_then(CpuPressure::take_queued);
            add_probes(
                perf,
                now,
                Conditions {
                    is_throttled: !report.throttled.is_empty(),
                    is_queued: queued.is_some(),
                    ..Conditions::default()
                },
                &mut report,
            );
            report.coverage.warnings.extend(queued.map(|queued| {
                format!("up to {} of the time that counts as blocked was spent waiting for a CPU, after wake-ups from outside the target: its CPUs are busy", Nanos(queued))
            }));
        }
        report.coverage.warnings.extend(report.throttled.iter().map(|limit| {
            format!(
                "the cgroup {} was throttled in {} periods, for {} in all: raise its CPU limit",
                limit.cgroup,
                Count(limit.periods),
                Nanos(limit.throttled_ns)
            )
        }));
        report
    }
}

fn add_probes(
    perf: &mut PerfRun<Latencies>,
    now: u64,
    conditions: Conditions,
    report: &mut Report,
) {
    let mut running = vec![None::<Running>; perf.plan.probes.len()];
    for (probe, start, _) in perf
        .calls
        .running()
        .filter(|(.., call)| call.inner().is_some_and(|call| call.group.is_some()))
    {
        let known = running[probe].get_or_insert(Running { running: 0, oldest_running_ns: 0 });
        (known.running, known.oldest_running_ns) =
            (known.running + 1, now.saturating_sub(start).max(known.oldest_running_ns));
    }
    let probes =
        probes(perf, &perf.calls.analysis.inner.aggregator, &running, &mut report.coverage);
    let Latencies { aggregator, explainer, .. } = perf.analysis();
    for (probe, mut entry) in probes {
        entry.explain = explainer.as_mut().and_then(|explainer| explainer.take(probe, conditions));
        report.probes.push(entry);
    }
    aggregator.probes.iter_mut().for_each(|groups| groups.clear());
}

/// The report of each probe that has calls to time, with its index.
pub(super) fn probes<A: Analysis>(
    perf: &PerfRun<A>,
    aggregator: &Aggregator,
    running: &[Option<Running>],
    coverage: &mut Coverage,
) -> Vec<(usize, ProbeReport)> {
    let (mut reports, mut blind) = (Vec::new(), Vec::new());
    for (index, probe) in perf.measured() {
        let (groups, running) = (&aggregator.probes[index], running.get(index).copied().flatten());
        let all = groups.merged();
        // A program makes few of the hundreds that `*` matches. One stays, so that no report is empty.
        if probe.kind == Kind::Syscall
            && probe.is_optional
            && all.is_empty()
            && running.is_none()
            && index > 0
        {
            continue;
        }
        let figures = Figures { running, ..Figures::of(&all, probe.is_future) };
        let entry = ProbeReport {
            file: probe.file.as_ref().map(|file| file.name()),
            paired_by: probe.key.clone(),
            engine_reason: probe.engine_reason.clone(),
            groups: if aggregator.grouping.by.is_some() {
                groups.report(probe.is_future)
            } else {
                Vec::new()
            },
            ..ProbeReport::new(
                &probe.name,
                probe.kind,
                Engine::Perf,
                perf.overheads[index].floor,
                figures,
            )
        };
        coverage.warnings.extend(groups.has_overflowed.then(|| too_many_keys(&probe.name)));
        // The run itself reports the calls that left by a tail call.
        if all.unfinished > 0 && !probe.may_jump {
            blind.extend(probe.missed_exit_reason.as_ref().map(|cause| (probe, cause)));
        }
        reports.push((index, entry));
    }
    if let Some(((first, cause), others)) = blind.split_first() {
        let others = Vec::from_iter(others.iter().map(|(probe, _)| &probe.name));
        let likewise = if others.is_empty() {
            String::new()
        } else {
            format!("; so can {}", some_of(&others))
        };
        coverage.warnings.push(format!(
            "{} can end unseen, because {cause}{likewise}. Such calls count as unfinished",
            first.name
        ));
    }
    reports
}
