//! The perf engine at work for one session.

mod copies;
mod cost;
mod guard;
mod hotplug;
mod losses;
mod ration;
mod reach;
mod sharing;

use super::sampler::{Overhead, PerfSampler, Setup};
use crate::engine::{Attached, Health, LONGEST_SLEEP, LiveProbe, Output, Sink, Subplan, Waker};
use crate::model::error::Result;
use crate::model::event::{Event, EventKind, Moment};
use crate::model::kind::Kind;
use crate::model::purpose::Purpose;
use crate::model::warning::{Warning, WarningCode};
use crate::os::target::Scope;
use crate::os::{procfs, sys};
use crate::plan::{Place, Plan, PlannedProbe, Sampling, affected_names};
use crate::spec::Options;
use cost::OverheadMeter;
use guard::FileGuards;
use hotplug::OnlineCpus;
use losses::LossLog;
use ration::Ration;
use reach::ReachTracker;
use sharing::Sharing;
use std::time::Duration;

/// How long and how often it waits for the other engines. They may wait 1 s for a stopped thread.
const WAIT: Duration = Duration::from_millis(1);
const MOST_WAITS: usize = 3000;

pub(super) struct PerfRun {
    /// `None` once every probe has been detached.
    sampler: Option<PerfSampler>,
    /// It has only the places that are still attached.
    plan: Plan,
    /// This engine's probes that the kernel accepted.
    live: Vec<LiveProbe>,
    scope: Scope,
    options: Options,
    waker: Waker,
    /// Present while some probe's calls may go on in another function.
    sharing: Option<Sharing>,
    meter: OverheadMeter,
    /// Present if stacks are sampled.
    ration: Option<Ration>,
    losses: LossLog,
    reach: ReachTracker,
    cpus: OnlineCpus,
    /// These hold from some moment on, so every later interval repeats them.
    lasting_warnings: Vec<Warning>,
    /// This field is dropped last, so that a file stays guarded until its probes are gone.
    guards: FileGuards,
}

/// What becomes of the other probes when some are detached.
#[derive(Clone, Copy, PartialEq)]
enum Others {
    Stay,
    Go,
}

impl PerfRun {
    pub fn attach(
        mut subplan: Subplan,
        scope: &Scope,
        options: Options,
        waker: Waker,
    ) -> Result<Self> {
        let mut sharing = Sharing::take_from(&mut subplan.plan);
        let plan = &subplan.plan;
        let mut guards = FileGuards::default();
        guards.add(plan.sites.iter().chain(sharing.iter().flat_map(Sharing::sites)));
        let cpus = OnlineCpus::now()?;
        let mut sampler = attach_sampler(plan, scope, &options, &waker)?;
        if let Some(sharing) = &mut sharing {
            sharing.attach(&mut sampler, &plan.probes, scope, &waker)?;
        }
        let meter = OverheadMeter::open(&subplan, scope, &waker.readers)?;

        let Subplan { plan, probes, .. } = subplan;
        let site_warnings = probes.iter().flat_map(|index| &plan.probes[*index].site_warnings);
        let lasting_warnings = site_warnings.chain(&sampler.warnings).cloned().collect();
        let mut live = Vec::new();
        for index in probes.into_iter().filter(|index| sampler.live_probes()[*index]) {
            let Overhead { floor, .. } = sampler.overheads[index];
            live.push(LiveProbe { index, floor, output: Output::Events });
        }
        let rationed = plan.kernel_events.iter().filter(|it| it.sampling == Sampling::Rationed);
        let rationed =
            Vec::from_iter(rationed.flat_map(|it| &it.actions).map(|action| action.probe));
        Ok(Self {
            sampler: Some(sampler),
            ration: plan.budget_percent.map(|percent| Ration::new(rationed, percent)),
            reach: ReachTracker::new(&plan, scope.follows().is_some()),
            plan,
            live,
            scope: scope.clone(),
            options,
            waker,
            sharing,
            meter,
            losses: LossLog::default(),
            cpus,
            lasting_warnings,
            guards,
        })
    }

    fn measured(&self) -> impl Iterator<Item = &PlannedProbe> {
        let probes = self.live.iter().map(|live| &self.plan.probes[live.index]);
        probes.filter(|probe| probe.purpose == Purpose::Measured)
    }

    fn warn_from_now_on(&mut self, warning: Warning) {
        if !self.lasting_warnings.contains(&warning) {
            self.lasting_warnings.push(warning);
        }
    }

    /// It goes no further than the other engines have come.
    fn drain_in_step(&mut self, until: u64, sink: &Sink) {
        let horizon = sink.events().horizon();
        self.drain(horizon.map_or(until, |horizon| horizon.min(until)), sink);
    }

    /// Drains all the way, as must be done before events are closed. It waits for the other engines,
    /// whose calls would otherwise be paired and nested out of order.
    fn drain_fully(&mut self, until: u64, sink: &Sink) {
        for _ in 0..MOST_WAITS {
            let horizon = sink.events().horizon();
            match horizon.filter(|horizon| *horizon < until) {
                Some(horizon) => self.drain(horizon, sink),
                None => return self.drain(until, sink),
            }
            std::thread::sleep(WAIT);
        }
        let text = "the calls that were recorded in the target came too late to be put in order with the kernel's events, so some may be wrong: probe fewer functions, or use --engine perf";
        self.warn_from_now_on(Warning::unmeasured(WarningCode::LostEvents, text));
        self.drain(until, sink);
    }

    fn drain(&mut self, until: u64, sink: &Sink) {
        let mut events = sink.events();
        let Some(sampler) = &mut self.sampler else { return events.advance(until) };
        sampler.drain(until, |event| {
            if let EventKind::Hit(hit) = &event.kind {
                self.meter.charge(hit);
                self.losses.observe(hit);
            } else {
                self.reach.observe(event);
            }
            events.event(event);
        });
        events.advance(until);
    }

    fn leave_overwritten_files(&mut self, now: u64, sink: &Sink) {
        for breach in self.guards.take_breaches(now) {
            let probes = breach.probes_of(&self.plan);
            if !probes.is_empty() {
                let text = format!(
                    "{} was opened for writing, so its probes were detached, and later calls are not counted: start a new run after each build",
                    breach.file_name()
                );
                let names = affected_names(&self.plan.probes, &probes);
                self.warn_from_now_on(Warning::unmeasured_in(
                    names,
                    WarningCode::FileChanged,
                    text,
                ));
            }
            self.detach(&probes, Others::Stay, sink);
            self.guards.release(breach);
        }
    }

    /// Returns whether the target may have run unseen on a CPU that has come online.
    fn notice_new_cpu(&mut self) -> bool {
        if self.sampler.is_none() {
            return false;
        }
        let Some(cpu) = self.cpus.find_new(&self.scope) else { return false };
        self.warn_from_now_on(Warning::unmeasured(WarningCode::CpuCameOnline, format!(
            "CPU {cpu} came online during the run, and what ran there in its first moments is unmeasured"
        )));
        true
    }

    /// Events are opened on each CPU that is online, so one that comes later needs a new sampler.
    fn follow_cpus(&mut self, sink: &Sink) {
        if self.notice_new_cpu() {
            self.cpus.take_in(&mut self.scope);
            self.detach(&[], Others::Stay, sink);
        }
    }

    fn keep_overhead_in_limit(&mut self, now: u64, sink: &Sink) {
        let Some(limit) = self.options.detaches_above() else { return };
        let Some(excess) = self.meter.judge(now, limit, self.sampler.as_ref(), &self.plan.probes)
        else {
            return;
        };
        self.warn_from_now_on(excess.warning);
        self.detach(&excess.probes, excess.others, sink);
    }

    fn ration_stacks(&mut self, now: u64, sink: &Sink) {
        let (Some(ration), Some(sampler)) = (&mut self.ration, &self.sampler) else { return };
        if ration.is_income_due(now) {
            ration.add_income(self.meter.spending_without(&ration.probes, now, sampler));
        }
        let (spent, is_wanted) =
            (self.meter.cost_of(&ration.probes), sink.events().has_overdue_sleeper());
        if let Some(is_on) = ration.decide(now, spent, is_wanted) {
            let start = sys::now();
            sampler.switch_rationed(is_on);
            ration.hold(start, sys::now());
        }
    }

    /// Whom to attach to, now that the target has run for a while.
    fn present_scope(&self, sink: &Sink) -> Scope {
        match self.scope {
            Scope::Held { .. } | Scope::Processes { .. } => {
                let processes = sink.events().processes();
                Scope::of_survivors(processes, self.scope.has_descendants())
            }
            _ => self.scope.clone(),
        }
    }

    /// Sites cannot leave a trace event, so a new sampler takes over with the rest. The two overlap,
    /// and the probes that stay miss nothing, unless they followed tail calls through the others.
    fn detach(&mut self, probes: &[usize], others: Others, sink: &Sink) {
        self.plan.detach(probes);
        let mut successor = None;
        if others == Others::Stay && self.plan.has_places() {
            let scope = self.present_scope(sink);
            match attach_sampler(&self.plan, &scope, &self.options, &self.waker) {
                Ok(sampler) => successor = Some(sampler),
                // The target is gone, so nothing is missed.
                Err(_) if scope.follows().is_some() && scope.tasks().is_empty() => {}
                Err(error) => {
                    let text = format!("the other probes were detached too: {error}");
                    self.warn_from_now_on(Warning::unmeasured(WarningCode::Detached, text));
                }
            }
        }
        let handover = sys::now();
        self.drain_fully(handover, sink);
        match &mut successor {
            Some(successor) => {
                successor.start_at(handover + 1);
                sink.events().detached(handover, probes);
            }
            None => {
                let all = Vec::from_iter(self.live.iter().map(|live| live.index));
                sink.events().detached(handover, &all);
            }
        }
        if let Some(old) = std::mem::replace(&mut self.sampler, successor) {
            self.losses.retire(&old);
        }
        self.meter.replace_sampler(probes);
        self.give_up_shared_marks(sink);
    }
}

impl Attached for PerfRun {
    fn output(&self) -> Output {
        Output::Events
    }

    fn probes(&self) -> Vec<LiveProbe> {
        self.live.clone()
    }

    fn enable(&mut self, start: u64, sink: &mut Sink) -> Result<()> {
        sink.events().advance(0);
        let Some(sampler) = &mut self.sampler else { return Ok(()) };
        sampler.start_at(start);
        self.meter.start_at(start);
        if self.scope.follows().is_some() && !self.scope.is_before_exec() {
            for pid in self.scope.processes() {
                self.reach.examine(pid);
            }
        }
        // The threads that were there already had their names before any event could say so.
        for &task in sampler.tasks() {
            let name = procfs::stat(task.tid).map(|stat| stat.name).unwrap_or_default();
            let at = Moment { task, ..Moment::default() };
            sink.events().event(&Event { at, kind: EventKind::Named(name.as_bytes()) });
        }
        Ok(())
    }

    fn poll(&mut self, sink: &mut Sink) -> Duration {
        let now = sys::now();
        self.drain_in_step(now, sink);
        self.reach.mend_copies(now);
        self.leave_overwritten_files(now, sink);
        self.follow_cpus(sink);
        self.keep_overhead_in_limit(now, sink);
        self.tend_shared_marks(now, sink);
        sink.events().caught_up();
        self.ration_stacks(now, sink);
        if self.sampler.as_ref().is_some_and(PerfSampler::names_descriptors) {
            // The sooner a name is read, the likelier its descriptor is still open.
            Duration::from_millis(1)
        } else if sink.events().horizon().is_some() || self.ration.is_some() {
            // The events of other engines wait for these, and a sleeper must be read before it wakes.
            Duration::from_millis(2)
        } else if self.sharing.is_some() {
            sharing::POLL_PERIOD
        } else {
            LONGEST_SLEEP
        }
    }

    fn flush(&mut self, now: u64, is_final: bool, sink: &mut Sink) -> Health {
        self.drain_in_step(now, sink);
        self.reach.mend_copies(now);
        self.notice_new_cpu();

        let mut health = Health {
            warnings: self.reach.warnings(is_final),
            longest_pause: self.guards.longest_pause.take(),
            ..Health::default()
        };
        health.warnings.extend_from_slice(&self.lasting_warnings);
        for site in &self.plan.sites {
            if let Place::User { file, .. } = &site.place
                && health.files.iter().all(|known| known.id != file.id)
            {
                health.files.push(file.clone());
            }
        }
        health
            .files
            .extend(self.live.iter().filter_map(|live| self.plan.probes[live.index].file.clone()));

        let syscalls = self.measured().filter(|probe| probe.kind == Kind::Syscall);
        let syscalls = syscalls.map(|probe| probe.name.clone()).collect();
        self.losses.end_interval(self.sampler.as_ref(), syscalls, &mut health);
        let could_be_annotated = self.scope.follows().is_some()
            && self.measured().any(|probe| matches!(probe.kind, Kind::Uprobe | Kind::Sdt));
        let cure = if self.ration.is_some() {
            "Each switch of a thread costs some, however seldom stacks are sampled, and so does each wait for work where no function is named"
        } else if could_be_annotated {
            "Probe less, set --max-overhead, or use #[flat::probe], which costs a fiftieth in process"
        } else {
            "Probe less, or set --max-overhead"
        };
        self.meter.end_interval(now, self.sampler.as_ref(), cure, &mut health);
        health
    }
}

fn attach_sampler(
    plan: &Plan,
    scope: &Scope,
    options: &Options,
    waker: &Waker,
) -> Result<PerfSampler> {
    let setup =
        Setup { buffer_size: options.buffer_size, readers: &waker.readers, calibrates: true };
    let sampler = PerfSampler::attach(plan, scope, setup)?;
    sampler.wakers().try_for_each(|ring| waker.watch(ring))?;
    Ok(sampler)
}
