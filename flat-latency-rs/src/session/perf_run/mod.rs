//! The perf engine's share of a session: its events paired, gated, priced and handed to a view.

mod copies;
mod cost;
mod guard;
mod reach;
mod sharing;
mod warnings;

use super::Ending;
use super::period::warn_of_survivors;
use super::reader::{LONGEST_SLEEP, Waker};
use super::start::Parts;
use crate::analysis::{Analysis, CallMatcher, Gated, ProbeRules};
use crate::engine::perf::{Losses, Overhead, PerfEngine, Setup};
use crate::model::error::Result;
use crate::model::event::{Event, EventKind, Moment, Undecided};
use crate::model::kind::Kind;
use crate::model::phrases::some_of;
use crate::model::purpose::Purpose;
use crate::os::counters::TargetCounter;
use crate::os::sys::counter::Counter;
use crate::os::target::Scope;
use crate::os::{procfs, sys};
use crate::plan::{KernelEvent, Place, Plan, PlannedProbe};
use crate::results::report::{Coverage, Unmeasured};
use crate::spec::Options;
use crate::symbols::stacks::Stacks;
use cost::OverheadTotals;
use guard::FileGuards;
use reach::ReachTracker;
use sharing::Sharing;
use std::time::Duration;

/// What a view's analysis is made from.
pub(super) struct Start<'a> {
    pub plan: &'a Plan,
    pub rules: &'a [ProbeRules],
    /// With the code that the target has now, if the plan takes stacks.
    pub stacks: Box<Stacks>,
    /// When every probe was live.
    pub time: u64,
}

pub(super) struct PerfRun<A: Analysis> {
    /// `None` once every probe has been detached.
    engine: Option<PerfEngine>,
    pub plan: Plan,
    pub overheads: Vec<Overhead>,
    pub calls: CallMatcher<Gated<A>>,
    pub start: u64,
    /// For each probe, whether the kernel accepted it.
    is_live: Vec<bool>,
    scope: Scope,
    options: Options,
    waker: Waker,
    /// Present while some probe's calls may go on in another function.
    sharing: Option<Sharing>,
    /// The probes that were too costly.
    detached: Vec<usize>,
    /// The target's CPU time.
    cpu_clock: Option<TargetCounter>,
    /// What each probe's probes have cost.
    costs: Vec<u64>,
    /// What had been paid when the overhead was last judged.
    judged: OverheadTotals,
    /// The same at the last report.
    reported: OverheadTotals,
    lost_by_earlier_engines: Losses,
    reported_losses: Losses,
    /// What has been unseen since some moment, so that every later report says so.
    unmeasured: Vec<Unmeasured>,
    reach: ReachTracker,
    /// The CPUs that have been online ever since the present engine attached.
    online_cpus: Vec<u32>,
    /// Since the last report: how long writers of probed files waited, and the hits that a filter
    /// could not judge.
    pauses: Vec<Duration>,
    cut_strings: u64,
    unreadable_arguments: u64,
    /// Last, so that a file stays guarded until its probes are gone.
    guards: FileGuards,
}

impl<A: Analysis> PerfRun<A> {
    pub fn attach(parts: Parts, analysis: impl FnOnce(Start) -> A) -> Result<Self> {
        let Parts { mut plan, scope, options, waker, .. } = parts;
        let is_running =
            plan.stack_bytes > 0 && scope.follows().is_some() && !scope.is_before_exec();
        let has_kernel_stacks = plan
            .kernel_events
            .iter()
            .flat_map(KernelEvent::all_actions)
            .any(|action| action.stacks.kernel);
        let mut stacks = Stacks::prepared(
            &if is_running { scope.processes() } else { Vec::new() },
            has_kernel_stacks,
        );
        let mut sharing = Sharing::take_from(&mut plan);
        let mut guards = FileGuards::default();
        guards.add(plan.sites.iter().chain(sharing.iter().flat_map(Sharing::sites)));
        let online_cpus = procfs::online_cpus()?;
        let mut engine = attach_engine(&plan, scope, options, &waker)?;
        if let Some(sharing) = &mut sharing {
            sharing.attach(&mut engine, &plan.probes, scope, &waker)?;
        }
        let cpu_clock = TargetCounter::open(Counter::TASK_CLOCK, scope, waker.tid).ok();
        if let Some(clock) = cpu_clock.as_ref().filter(|_| !scope.is_before_exec()) {
            clock.enable()?;
        }
        engine.start_at(sys::now());
        plan.warnings.append(&mut engine.warnings);
        let mut reach = ReachTracker::new(&plan, scope.follows().is_some());
        if scope.follows().is_some() && !scope.is_before_exec() {
            scope.processes().into_iter().for_each(|pid| reach.examine(pid));
        }
        let (rules, start) = (ProbeRules::of(&plan.probes), engine.start());
        engine.tasks().iter().filter(|_| is_running).for_each(|task| stacks.load(task.pid));
        let analysis =
            analysis(Start { plan: &plan, rules: &rules, stacks: Box::new(stacks), time: start });
        let mut calls =
            CallMatcher::new(rules.clone(), Gated::new(&options.gate, &rules, analysis));
        for &task in engine.tasks() {
            let name = procfs::stat(task.tid).map(|stat| stat.name).unwrap_or_default();
            calls.accept(&Event {
                at: Moment { task, ..Moment::default() },
                kind: EventKind::Named(name.as_bytes()),
            });
        }
        let first_call =
            |probe: &&PlannedProbe| probe.purpose == Purpose::Outside && !scope.is_before_exec();
        let note = plan.probes.iter().find(first_call).map(|probe| {
            format!(
                "a thread that was already inside {} counts as outside it until that call ends",
                probe.name
            )
        });
        plan.warnings.extend(note);
        let probes = plan.probes.len();
        Ok(Self {
            overheads: engine.overheads.clone(),
            is_live: engine.live_probes().to_vec(),
            engine: Some(engine),
            plan,
            start,
            scope: scope.clone(),
            options: options.clone(),
            waker,
            calls,
            sharing,
            detached: Vec::new(),
            cpu_clock,
            costs: vec![0; probes],
            judged: OverheadTotals::nothing(start, probes),
            reported: OverheadTotals::nothing(start, probes),
            lost_by_earlier_engines: Losses::default(),
            reported_losses: Losses::default(),
            unmeasured: Vec::new(),
            reach,
            online_cpus,
            pauses: Vec::new(),
            cut_strings: 0,
            unreadable_arguments: 0,
            guards,
        })
    }

    pub fn analysis(&mut self) -> &mut A {
        &mut self.calls.analysis.inner
    }

    /// The probes that were asked for and are probed, each with its index.
    pub fn measured(&self) -> impl Iterator<Item = (usize, &PlannedProbe)> {
        self.plan
            .probes
            .iter()
            .enumerate()
            .filter(|(index, probe)| probe.purpose == Purpose::Measured && self.is_live[*index])
    }

    pub fn summary(&self) -> String {
        // The name that `*` gives a number is no system call that anyone knows.
        let probes = self
            .measured()
            .map(|(_, probe)| probe)
            .filter(|probe| !(probe.is_optional && probe.name.starts_with("syscall_")));
        let names = Vec::from_iter(probes.map(|probe| match probe.kind {
            Kind::Syscall | Kind::Kprobe if probe.instant.is_none() => {
                format!("{}:{}", probe.kind, probe.name)
            }
            _ => probe.name.clone(),
        }));
        let reason = self.measured().find_map(|(_, probe)| probe.engine_reason.as_ref());
        format!(
            "{} (perf engine{})",
            some_of(&names),
            reason.map(|reason| format!(", because {reason}")).unwrap_or_default()
        )
    }

    /// Returns how long it may be left alone.
    pub fn poll(&mut self) -> Duration {
        let now = sys::now();
        self.drain(now);
        self.reach.mend_copies(now);
        self.leave_overwritten_files(now);
        self.follow_cpus();
        self.keep_overhead_in_limit(now);
        self.tend_shared_marks(now);
        if self.sharing.is_some() { sharing::POLL_PERIOD } else { LONGEST_SLEEP }
    }

    fn drain(&mut self, until: u64) {
        let Some(engine) = &mut self.engine else { return };
        engine.drain(until, |event| {
            if let EventKind::Hit(hit) = &event.kind {
                self.costs[hit.probe] += hit.cost;
                match hit.undecided {
                    Some(Undecided::Cut) => self.cut_strings += 1,
                    Some(Undecided::Unreadable) => self.unreadable_arguments += 1,
                    None => {}
                }
            } else {
                self.reach.observe(event);
            }
            self.calls.accept(event);
        });
    }

    /// Events are opened on each CPU that is online, so one that comes later needs a new engine.
    fn follow_cpus(&mut self) {
        let Some(new) = self.note_new_cpus() else { return };
        if let Scope::Everything(cpus) = &mut self.scope {
            cpus.clone_from(&new);
        }
        self.online_cpus = new;
        self.detach(&[], true);
    }

    /// Returns the CPUs that are online, if the target may have run unseen on one of them.
    fn note_new_cpus(&mut self) -> Option<Vec<u32>> {
        let online = procfs::online_cpus().ok().filter(|_| self.engine.is_some())?;
        self.online_cpus.retain(|cpu| online.contains(cpu));
        let is_new = |cpu: &&u32| !self.online_cpus.contains(cpu) && self.scope.may_use(**cpu);
        let cpu = online.iter().find(is_new)?;
        let reason = format!(
            "CPU {cpu} came online during the run, and what ran there in its first moments is unmeasured"
        );
        let part = Unmeasured { probes: Vec::new(), reason };
        if !self.unmeasured.contains(&part) {
            self.unmeasured.push(part);
        }
        Some(online)
    }

    /// Whom to attach to, now that the target has run for a while.
    fn present_scope(&self) -> Scope {
        match self.scope {
            Scope::Held { .. } | Scope::Processes { .. } => {
                Scope::of_survivors(self.calls.processes(), self.scope.has_descendants())
            }
            _ => self.scope.clone(),
        }
    }

    /// For an [`Unmeasured`]. A probe that serves others affects them all, which no name stands for.
    fn names_of_measured(&self, probes: &[usize]) -> Vec<String> {
        let probes = probes.iter().map(|probe| &self.plan.probes[*probe]);
        let names =
            probes.map(|probe| (probe.purpose == Purpose::Measured).then(|| probe.name.clone()));
        names.collect::<Option<_>>().unwrap_or_default()
    }

    /// Sites cannot leave a trace event, so a new engine takes over with the rest. The two overlap,
    /// and the probes that stay miss nothing, unless they followed tail calls through the others.
    fn detach(&mut self, probes: &[usize], keeps_others: bool) {
        self.plan.detach(probes);
        self.detached.extend(probes);
        let scope = self.present_scope();
        let mut successor = None;
        if keeps_others && self.plan.needs_perf() {
            match attach_engine(&self.plan, &scope, &self.options, &self.waker) {
                Ok(engine) => successor = Some(engine),
                // With the target gone, nothing is missed.
                Err(_) if scope.follows().is_some() && scope.tasks().is_empty() => {}
                Err(error) => {
                    let reason = format!("the other probes were detached too: {error}");
                    self.unmeasured.push(Unmeasured { probes: Vec::new(), reason });
                }
            }
        }
        let handover = sys::now();
        self.drain(handover);
        self.calls.close(handover, |probe| successor.is_none() || probes.contains(&probe));
        successor.iter_mut().for_each(|engine| engine.start_at(handover + 1));
        self.lost_by_earlier_engines = self.losses();
        (self.calls.forgotten, self.engine) = (0, successor);
        (self.judged.beside_hits, self.reported.beside_hits) = (0, 0);
        self.give_up_shared_marks();
    }

    fn losses(&self) -> Losses {
        let forgotten = Losses { to_rings: self.calls.forgotten, ..Losses::default() };
        let all = self.engine.iter().map(PerfEngine::losses).chain([forgotten]);
        all.fold(self.lost_by_earlier_engines, |sum, losses| {
            sum.combine(losses, u64::saturating_add)
        })
    }

    /// Brings the analysis up to `now`, and says what its figures lack and what they cost.
    pub fn cover(&mut self, now: u64, ending: Ending, coverage: &mut Coverage) {
        self.drain(now);
        self.reach.mend_copies(now);
        self.note_new_cpus();
        self.reach.report(ending != Ending::Interval, coverage);
        self.pauses.drain(..).for_each(|pause| coverage.add_pause(pause));
        if ending != Ending::Interval {
            self.calls.close(now, |_| true);
        }
        coverage.warnings.extend_from_slice(&self.plan.warnings);
        for unmeasured in &self.unmeasured {
            coverage.add_unmeasured(unmeasured.clone());
        }
        for site in &self.plan.sites {
            if let Place::User { file, .. } = &site.place {
                coverage.add_file(file);
            }
        }
        self.plan
            .probes
            .iter()
            .flat_map(|probe| &probe.file)
            .for_each(|file| coverage.add_file(file));
        self.report_losses(coverage);
        self.report_overhead(now, coverage);
        self.report_stats(ending, coverage);
        if self.scope.follows().is_some() {
            warn_of_survivors(coverage, ending, self.calls.processes());
        }
    }
}

fn attach_engine(
    plan: &Plan,
    scope: &Scope,
    options: &Options,
    waker: &Waker,
) -> Result<PerfEngine> {
    let engine = PerfEngine::attach(
        plan,
        scope,
        Setup { buffer_size: options.buffer_size, reader: waker.tid, calibrates: true },
    )?;
    engine.wakers().try_for_each(|ring| waker.watch(ring))?;
    Ok(engine)
}
