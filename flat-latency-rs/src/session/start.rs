//! Resolving the probes and attaching the engines, to a command or to what is running.

use super::Session;
use super::collector::BuildCollector;
use super::description::{self, Description};
use super::poller::Poller;
use super::probes::{Assignment, Probes};
use super::run::{Run, RunningEngine};
use super::views::ViewSetup;
use crate::engine::select::{Selection, Selector};
use crate::engine::{Backend, Job, Sink};
use crate::model::error::{Error, Result};
use crate::model::kind::{Engine, Kind};
use crate::model::purpose::Purpose;
use crate::model::warning::{Warning, WarningCode};
use crate::os::kernel::cgroup::Cgroup;
use crate::os::procfs;
use crate::os::sys::{self, launch};
use crate::os::target::{ExitWatcher, Scope, Target, TargetKind, exited_early};
use crate::plan::resolve::{Request, needs_binaries, resolve};
use crate::plan::{KernelEvent, Plan};
use crate::spec::Options;
use crate::symbols::binaries::{Binaries, variable};
use crate::symbols::stacks::Stacks;
use std::process::Command;
use std::sync::Arc;

const TUNABLES: &str = "GLIBC_TUNABLES";

/// What a measurement starts from.
pub(super) struct Starter<'a, R> {
    pub options: &'a Options,
    pub build: BuildCollector<R>,
    pub backends: fn() -> Vec<Box<dyn Backend>>,
    /// Every result has it.
    pub warning: Option<Warning>,
}

/// A plan whose engines are chosen and prepared, each with a thread that will poll it.
struct Planned {
    plan: Plan,
    selection: Selection,
    pollers: Vec<Poller>,
}

impl<R> Starter<'_, R> {
    pub fn start(&self, target: Target) -> Result<Session<R>> {
        self.options.check()?;
        procfs::check_namespace()?;
        let scope = match target.kind {
            TargetKind::Command(command) => {
                return self.start_command(*command, target.descendants);
            }
            TargetKind::Processes(pids) if pids.is_empty() => {
                return Err(Error::NotFound("the target has no process".into()));
            }
            TargetKind::Processes(pids) => Scope::of_processes(&pids, target.descendants)?,
            TargetKind::Threads(tids) => Scope::of_threads(&tids)?,
            _ if !target.descendants => {
                return Err(Error::Usage("--no-inherit applies to -p and to a command: a cgroup or a CPU has no descendants to leave out".into()));
            }
            TargetKind::Cgroup(name) => Scope::Cgroup(Arc::new(Cgroup::find(&name)?)),
            TargetKind::Cpus(cpus) => Scope::of_cpus(cpus)?,
        };
        let exits = ExitWatcher::new(&scope)?;
        let attached = self.attach_to_running(&scope);
        // Whatever went wrong, an exit is the likelier cause.
        if exits.is_incomplete() {
            return Err(exited_early());
        }
        let (run, description) = attached?;
        Ok(Session { run, exits, child: None, description })
    }

    fn attach_to_running(&self, scope: &Scope) -> Result<(Run<R>, Description)> {
        let binaries = match scope {
            Scope::Cpus(_) | Scope::Everything(_) => Binaries::none(),
            _ if !needs_binaries(self.options) => Binaries::none(),
            _ => Binaries::of_processes(&scope.roots(), &scope.processes())?,
        };
        let has_shadow_stack = scope.processes().into_iter().any(procfs::has_shadow_stack);
        let planned = self.plan(binaries, scope, has_shadow_stack, None)?;
        self.attach(planned, scope)
    }

    fn start_command(&self, mut command: Command, descendants: bool) -> Result<Session<R>> {
        let binaries = if needs_binaries(self.options) {
            Binaries::of_command(&command)?
        } else {
            Binaries::none()
        };
        // The C library turns shadow stacks on only when this asks for them.
        let tunables = variable(&command, TUNABLES).unwrap_or_default();
        let has_shadow_stack =
            ["SHSTK", "aarch64_gcs"].iter().any(|name| tunables.to_string_lossy().contains(name));
        launch::keep_ignored_signals(&mut command);
        let unborn = Scope::Held { pid: 0, descendants };
        let planned = self.plan(binaries, &unborn, has_shadow_stack, Some(&mut command))?;

        let engines = planned.selection.engines.iter();
        let conditions = Vec::from_iter(engines.filter_map(|it| it.prepared.loading_condition()));
        let attach = |scope: Scope| Ok((ExitWatcher::new(&scope)?, self.attach(planned, &scope)?));
        let (child, (exits, (run, description))) = if conditions.is_empty() {
            launch::spawn_held(command, |pid| attach(Scope::Held { pid, descendants }))?
        } else {
            let is_loaded = |pid| conditions.iter().all(|is_met| is_met(pid));
            launch::spawn_loaded(command, is_loaded, |pid| {
                attach(Scope::of_survivors([pid], descendants))
            })?
        };
        Ok(Session { run, exits, child: Some(child), description })
    }

    fn plan(
        &self,
        binaries: Binaries,
        scope: &Scope,
        has_shadow_stack: bool,
        command: Option<&mut Command>,
    ) -> Result<Planned> {
        let backends = (self.backends)();
        let mut hidden_code = Vec::new();
        if needs_binaries(self.options) {
            hidden_code.extend(backends.iter().flat_map(|backend| backend.clean_up(scope)));
        }
        let job = Job { options: self.options, scope, hidden_code: &hidden_code };
        let selector = Selector::new(backends, job)?;
        let loaded_in = match &command {
            None if needs_binaries(self.options) && scope.follows().is_some() => scope.processes(),
            // This variable changes which implementations the C library picks.
            Some(command) if variable(command, TUNABLES) == std::env::var_os(TUNABLES) => {
                vec![std::process::id()]
            }
            _ => Vec::new(),
        };
        let request = Request {
            offer_functions: &|plan, files| selector.offer_functions(plan, files),
            allows_plain_code: selector.allows_plain_code(),
            allows_later_programs: selector.allows_later_programs(),
            options: self.options,
            before_exec: scope.is_before_exec(),
            inherit: scope.follows(),
            has_shadow_stack,
            loaded_in: &loaded_in,
            is_hidden: &|file, offset| hidden_code.iter().any(|code| code.hides(file, offset)),
        };
        let plan = resolve(&request, &binaries)?;
        drop(binaries);
        let selection = selector.prepare(&plan, command)?;
        let pollers = selection.engines.iter().map(|_| Poller::spawn()).collect::<Result<_>>()?;
        Ok(Planned { plan, selection, pollers })
    }

    fn attach(&self, planned: Planned, scope: &Scope) -> Result<(Run<R>, Description)> {
        let Planned { plan, selection: Selection { engines, choices, warnings }, pollers } =
            planned;
        let options = self.options;
        let details = description::details(&plan, &choices, options);
        let warnings = [
            Vec::from_iter(self.warning.clone()),
            plan.warnings.clone(),
            warnings,
            gate_warnings(&plan, scope),
        ]
        .concat();
        let has_running_stacks =
            plan.stack_bytes > 0 && scope.follows().is_some() && !scope.is_before_exec();
        let with_stacks = || if has_running_stacks { scope.processes() } else { Vec::new() };
        let mut actions = plan.kernel_events.iter().flat_map(KernelEvent::all_actions);
        let mut stacks =
            Stacks::prepared(&with_stacks(), actions.any(|action| action.stacks.kernel));
        drop(actions);

        let tids = Vec::from_iter(pollers.iter().map(|poller| poller.tid));
        let names = Vec::from_iter(engines.iter().map(|it| it.engine));
        let mut attached = Vec::new();
        for (engine, poller) in engines.into_iter().zip(&pollers) {
            attached.push(engine.prepared.attach(scope, poller.waker(&tids))?);
        }
        let start = sys::now();
        for pid in with_stacks() {
            stacks.load(pid);
        }

        let mut assignments = vec![None; plan.probes.len()];
        for (attached, &engine) in attached.iter().zip(&names) {
            for live in attached.probes() {
                let kind = plan.probes[live.index].kind;
                let has_choice =
                    engine == Engine::Perf && (kind == Kind::Probe || kind.is_in_plain_code());
                let engine_reason = if has_choice { choices[live.index].reason() } else { None };
                assignments[live.index] = Some(Assignment {
                    engine,
                    output: live.output,
                    floor: live.floor,
                    engine_reason,
                });
            }
        }
        let probes = Probes { planned: plan.probes, assignments };
        let summary = description::summary(options.view, &names, &probes, &plan.name_patterns);
        let collector =
            (self.build)(probes, ViewSetup { options, stacks: Box::new(stacks), start }, scope);

        // No event is analysed before it is known which engines have any.
        let mut sinks = Vec::from_iter(attached.iter().map(|_| Sink::new(collector.clone())));
        for (attached, sink) in attached.iter_mut().zip(&mut sinks) {
            attached.enable(start, sink)?;
        }
        let mut running = Vec::new();
        for (((attached, sink), poller), engine) in
            attached.into_iter().zip(sinks).zip(pollers).zip(names)
        {
            let output = attached.output();
            poller.begin(attached, sink);
            running.push(RunningEngine { engine, output, poller });
        }
        Ok((
            Run::new(running, collector, options, warnings, plan.late_warnings, start),
            Description { summary, details },
        ))
    }
}

/// The calls that began before the run are not seen.
fn gate_warnings(plan: &Plan, scope: &Scope) -> Vec<Warning> {
    match plan.probes.iter().find(|probe| probe.purpose == Purpose::Outside) {
        Some(probe) if !scope.is_before_exec() => {
            let text = format!(
                "a thread that was already inside {} counts as outside it until that call ends",
                probe.name
            );
            vec![Warning::new(WarningCode::GateMissedCalls, text)]
        }
        _ => Vec::new(),
    }
}
