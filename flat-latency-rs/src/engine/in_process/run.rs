//! The in-process engine as a session sees it: each interval's totals, and what they lack.

use super::recording::Recording;
use super::unmeasured::UnmeasuredProcesses;
use crate::engine::recorder::reader::{Reader, SlowestOf};
use crate::engine::recorder::snapshot::ArenaSnapshot;
use crate::engine::{Attached, Health, LiveProbe, Output, Prepared, Sink, Totals, Waker};
use crate::model::error::Result;
use crate::model::kind::Engine;
use crate::model::warning::{Warning, WarningCode};
use crate::os::target::Scope;
use flat::__private::Count;
use flat_recorder::layout::RUNS;
use std::time::Duration;

pub(super) struct InProcessRun {
    recording: Recording,
    /// The indices of its probes in the plan.
    indices: Vec<usize>,
    /// Set from attaching until recording starts.
    scope: Option<Scope>,
    /// Present if the run has a program.
    reader: Option<Reader>,
    interval_start: u64,
    reported: Reported,
}

/// The counts that only grow, as of the last interval.
#[derive(Default)]
struct Reported {
    lost: u64,
    heartbeat_timeouts: u64,
    clean_exits: u64,
}

impl InProcessRun {
    pub fn new(recording: Recording, indices: Vec<usize>) -> Self {
        let (program, overhead) = (recording.probes.program.clone(), recording.probes.calibration);
        let reader = program.map(|program| Reader::new(program, Engine::InProcess, overhead));
        Self {
            recording,
            indices,
            scope: None,
            reader,
            interval_start: 0,
            reported: Reported::default(),
        }
    }

    fn check_arenas(&mut self, all: &ArenaSnapshot, is_final: bool, health: &mut Health) {
        let Recording { probes, processes, follows_exec, .. } = &self.recording;
        let mut warn = |warning| health.warnings.push(warning);
        if all.heartbeat_timeouts > self.reported.heartbeat_timeouts {
            warn(Warning::unmeasured(
                WarningCode::ToolStopped,
                "flat-probe was stopped for seconds, so the target stopped recording: calls in that time are unmeasured",
            ));
        }
        let has_joined = all.joins > 0 || !all.functions.is_empty() || processes.has_ever_connected;
        if is_final && *follows_exec && !has_joined && !self.indices.is_empty() {
            warn(Warning::unmeasured(
                WarningCode::MissedProcess,
                "no program was seen to join the run, so its calls are unmeasured. One that is setuid ignores the environment: attach to it with -p, as root",
            ));
        }
        let lost = all.lost.saturating_sub(self.reported.lost);
        if lost > 0 {
            warn(Warning::new(
                WarningCode::LostEvents,
                format!(
                    "{} calls were lost, since the recorder's memory is full. It is smaller in a process that is already running: name fewer functions, or start the target with `-- CMD`",
                    Count(lost)
                ),
            ));
        }
        if all.has_turned_away {
            warn(Warning::unmeasured(
                WarningCode::MissedProcess,
                format!(
                    "a program is unmeasured: it could not map the recorder's memory, or {RUNS} runs were recording it already"
                ),
            ));
        }
        if all.is_damaged {
            warn(Warning::unmeasured(
                WarningCode::RecorderDamaged,
                "the target or another run has overwritten the recorder's memory: these figures cannot be trusted. Repeat the run, and if it happens again, look for a stray write in the target",
            ));
        }
        if is_final {
            for pattern in &probes.unmatched {
                warn(Warning::new(
                    WarningCode::NameNeverRan,
                    format!(
                        "no probe named `{pattern}` ran in the target, or in what it started with its environment. For any other function, use --uprobe FILE:FUNC"
                    ),
                ));
            }
        }
        health.other_losses = lost;
        self.reported.lost = all.lost;
        self.reported.heartbeat_timeouts = all.heartbeat_timeouts;
    }

    /// The processes that may have been missed, less those whose ends are accounted for.
    fn take_unmeasured(&mut self, clean_exits: u64) -> UnmeasuredProcesses {
        let mut unmeasured = std::mem::take(&mut self.recording.processes.unmeasured);
        let vanished = unmeasured.vanished.len() as u64;
        let explained = clean_exits.saturating_sub(self.reported.clean_exits).min(vanished);
        self.reported.clean_exits += explained;
        if explained == vanished || self.recording.follows_exec {
            unmeasured.vanished.clear();
        }
        if self.recording.follows_exec {
            unmeasured.executed.clear();
        }
        if self.recording.follows_exec || !self.recording.settings.has_descendants() {
            unmeasured.has_reaped_children = false;
            unmeasured.with_private_forks.clear();
        }
        unmeasured
    }
}

impl Prepared for InProcessRun {
    fn attach(mut self: Box<Self>, scope: &Scope, _: Waker) -> Result<Box<dyn Attached>> {
        self.scope = Some(Scope::of_survivors(scope.roots(), scope.has_descendants()));
        Ok(self)
    }
}

impl Attached for InProcessRun {
    fn output(&self) -> Output {
        if self.reader.as_ref().is_some_and(Reader::has_events) {
            Output::Events
        } else {
            Output::Totals
        }
    }

    fn probes(&self) -> Vec<LiveProbe> {
        let floor = self.recording.probes.calibration.floor;
        self.indices
            .iter()
            .map(|&index| LiveProbe { index, floor, output: self.output() })
            .collect()
    }

    fn enable(&mut self, start: u64, sink: &mut Sink) -> Result<()> {
        self.reader.iter_mut().for_each(|reader| reader.enable(sink));
        self.interval_start = start;
        if let Some(scope) = self.scope.take() {
            self.recording.start(scope);
        }
        Ok(())
    }

    fn poll(&mut self, sink: &mut Sink) -> Duration {
        let rest = self.recording.poll();
        let Some(reader) = &mut self.reader else { return rest };
        rest.min(reader.poll(&mut self.recording.processes.handles.scripted(), true, sink))
    }

    fn read_totals(&mut self, is_final: bool) {
        if let Some(reader) = self.reader.as_mut().filter(|_| is_final) {
            reader.stop();
        }
        self.recording.read_all(is_final);
    }

    fn flush(&mut self, now: u64, is_final: bool, sink: &mut Sink) -> Health {
        let has_totals = self.output() == Output::Totals;
        let Recording { probes, processes, settings, longest_pause, .. } = &mut self.recording;
        if let Some(reader) = &mut self.reader {
            reader.flush(&mut processes.handles.scripted(), is_final, sink);
        }
        let all = processes.handles.total();
        if !is_final {
            processes.handles.forget_extremes();
        }
        let mut interval = probes.end_interval(&all, settings);
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.interval_start, now));
        let mut health = Health {
            warnings: interval.warnings,
            overhead: interval.timed_calls.saturating_mul(probes.calibration.cost),
            // The target's CPU time is not known, so each CPU that made a call counts as busy.
            cpu_time: elapsed.saturating_mul(interval.shards.max(1) as u64),
            longest_pause: longest_pause.take(),
            files: probes.files().chain(&processes.finder.files).cloned().collect(),
            processes: processes.pids().collect(),
            ..Health::default()
        };
        for SlowestOf { subject, calls } in self.reader.iter_mut().flat_map(Reader::take_slowest) {
            if let Some(totals) = interval.totals.get_mut(&*subject.name) {
                totals.slowest = calls;
            }
        }
        for totals in interval.totals.into_values().filter(|_| has_totals) {
            sink.add_totals(Totals::Calls(Box::new(totals)));
        }
        self.check_arenas(&all, is_final, &mut health);
        if let Some(reader) = &mut self.reader {
            reader.end_interval(self.recording.probes.calibration.cost, &mut health);
        }
        health.warnings.extend(self.take_unmeasured(all.clean_exits).warnings());
        health
    }
}
