//! Resolving the probes and attaching the engines, to a command or to what is running.

use super::copied_text::refuse_copied_text;
use super::reader::{Reader, Waker};
use super::{Run, Session};
use crate::engine::in_process::Recorder;
use crate::engine::perf;
use crate::model::error::{Error, Result};
use crate::model::kind::Engine;
use crate::model::mapping::Mapping;
use crate::os::kernel::cgroup::Cgroup;
use crate::os::procfs;
use crate::os::sys::launch;
use crate::os::target::{ExitWatcher, Scope, Target, TargetKind, exited_early};
use crate::plan::resolve::{Recording, Request, needs_binaries, resolve};
use crate::plan::{LateSemaphore, Plan};
use crate::spec::{Options, View};
use crate::symbols::binaries::{Binaries, Binary, variable};
use std::process::{Child, Command};
use std::sync::Arc;

/// What a view attaches from.
pub(super) struct Parts<'a> {
    pub plan: Plan,
    pub recorder: Option<Recorder>,
    pub scope: &'a Scope,
    pub options: &'a Options,
    pub waker: Waker,
}

pub(super) type Build<R> = fn(Parts) -> Result<Box<dyn Run<R>>>;

pub(super) fn start<R>(options: &Options, build: Build<R>, target: Target) -> Result<Session<R>> {
    options.check()?;
    procfs::check_namespace()?;
    // Started first, so that it inherits no event when the target is this process.
    let starter = Starter { options, build, reader: Reader::start()? };
    match target.kind {
        TargetKind::Command(command) => starter.command(*command, target.descendants),
        TargetKind::Processes(pids) if pids.is_empty() => Err(Error::NotFound("the target has no process".into())),
        TargetKind::Processes(pids) => starter.running(&Scope::of_processes(&pids, target.descendants)?),
        TargetKind::Threads(tids) => starter.running(&Scope::of_threads(&tids)?),
        _ if !target.descendants => Err(Error::Usage("--no-inherit applies to -p and to a command: a cgroup or a CPU has no descendants to leave out".into())),
        TargetKind::Cgroup(name) => starter.running(&Scope::Cgroup(Arc::new(Cgroup::find(&name)?))),
        TargetKind::Cpus(cpus) => starter.running(&Scope::of_cpus(cpus)?),
    }
}

struct Starter<'a, R: 'static> {
    options: &'a Options,
    build: Build<R>,
    reader: Reader<R>,
}

impl<R> Starter<'_, R> {
    fn running(self, scope: &Scope) -> Result<Session<R>> {
        let watch = ExitWatcher::new(scope)?;
        let binaries = match scope {
            Scope::Cpus(_) | Scope::Everything(_) => Ok(Binaries::none()),
            _ if !needs_binaries(self.options) => Ok(Binaries::none()),
            _ => Binaries::of_processes(&scope.roots(), &scope.processes()),
        };
        let run = binaries.and_then(|binaries| {
            let has_shadow_stack = scope.processes().into_iter().any(procfs::has_shadow_stack);
            let planner =
                Planner { options: self.options, binaries: &binaries, scope, has_shadow_stack };
            let (plan, recorder) = planner.plan(|plan| Recorder::attach(plan, scope))?;
            (self.build)(Parts {
                plan,
                recorder,
                scope,
                options: self.options,
                waker: self.reader.waker(),
            })
        });
        if watch.is_incomplete() {
            return Err(exited_early());
        }
        Ok(self.begin(run?, watch, None))
    }

    fn command(self, mut command: Command, descendants: bool) -> Result<Session<R>> {
        let (options, build, waker) = (self.options, self.build, self.reader.waker());
        let binaries = if needs_binaries(options) {
            Binaries::of_command(&command)?
        } else {
            Binaries::none()
        };
        // The C library turns shadow stacks on only when this asks for them.
        let tunables = variable(&command, "GLIBC_TUNABLES").unwrap_or_default();
        let has_shadow_stack =
            ["SHSTK", "aarch64_gcs"].iter().any(|name| tunables.to_string_lossy().contains(name));
        let scope = &Scope::Held { pid: 0, descendants };
        let planner = Planner { options, binaries: &binaries, scope, has_shadow_stack };
        launch::keep_ignored_signals(&mut command);
        let (plan, recorder) =
            planner.plan(|plan| Recorder::for_command(plan, &mut command, descendants))?;
        let mut late = plan.late_semaphores.clone();
        late.retain(|it| binaries.loaded.iter().any(|binary| binary.open.id == it.file.id));
        refuse_copied_text(&command, &plan, &binaries)?;
        drop(binaries);

        let prepare = |scope| {
            Ok((
                ExitWatcher::new(&scope)?,
                build(Parts { plan, recorder, scope: &scope, options, waker })?,
            ))
        };
        let (child, (watch, run)) = if late.is_empty() {
            launch::spawn_held(command, |pid| prepare(Scope::Held { pid, descendants }))?
        } else {
            let is_loaded = |pid| has_one_writable_copy(pid, &late);
            launch::spawn_loaded(command, is_loaded, |pid| {
                prepare(Scope::of_survivors([pid], descendants))
            })?
        };
        Ok(self.begin(run, watch, Some(child)))
    }

    fn begin(self, run: Box<dyn Run<R>>, watch: ExitWatcher, child: Option<Child>) -> Session<R> {
        let summary = run.summary();
        self.reader.begin(run);
        Session { reader: self.reader, watch, child, summary }
    }
}

/// Shares the probes out among the engines.
struct Planner<'a> {
    options: &'a Options,
    binaries: &'a Binaries,
    scope: &'a Scope,
    has_shadow_stack: bool,
}

impl Planner<'_> {
    /// Resolves the probes and starts the recorder. If that fails, and the engine is open to
    /// choice, it resolves them again for the perf engine.
    fn plan(
        &self,
        record: impl FnOnce(&Plan) -> Result<Recorder>,
    ) -> Result<(Plan, Option<Recorder>)> {
        let plan = self.preferred()?;
        if plan.recorded_patterns.is_empty() {
            return Ok((plan, None));
        }
        match record(&plan) {
            Ok(recorder) => Ok((plan, Some(recorder))),
            Err(error) if self.options.engine.is_some() || perf::check_access().is_err() => {
                Err(error)
            }
            Err(error) => {
                Ok((self.resolve(Recording::Never(Some(error.to_string()))).or(Err(error))?, None))
            }
        }
    }

    fn preferred(&self) -> Result<Plan> {
        let obstacle = self.obstacle();
        let plan = self.resolve(match (self.options.engine, obstacle.clone()) {
            _ if self.options.view != View::Latency => Recording::Never(None),
            (Some(Engine::Perf), _) => Recording::Never(None),
            (Some(_), Some(obstacle)) => {
                return Err(Error::Usage(format!("{obstacle}: leave --engine out")));
            }
            (Some(_), None) => Recording::Only,
            (None, None) => Recording::WherePossible,
            (None, obstacle) => Recording::Never(obstacle),
        })?;
        // Someone without root may still have the functions that can be recorded.
        let reasons: Option<Vec<_>> =
            plan.probes.iter().map(|probe| probe.engine_reason.as_ref()).collect();
        let Some((reason, Err(refusal))) =
            reasons.and_then(|reasons| Some((reasons.first().copied()?, perf::check_access())))
        else {
            return Ok(plan);
        };
        let needed = Error::Unsupported(format!(
            "this takes the perf engine, because {reason}; but it {refusal}"
        ));
        if obstacle.is_some() { Err(needed) } else { self.resolve(Recording::Only).or(Err(needed)) }
    }

    /// Why nothing can be recorded in process.
    fn obstacle(&self) -> Option<String> {
        let task = self.options.beyond_recording().or_else(|| match self.scope {
            Scope::Threads(_) => Some("pick threads (-t)".into()),
            scope => scope.wide_subject().map(|_| "follow a cgroup or CPUs".into()),
        });
        task.map(|task| format!("the in-process engine cannot {task}"))
    }

    fn resolve(&self, recording: Recording) -> Result<Plan> {
        let (before_exec, inherit) = (self.scope.is_before_exec(), self.scope.follows());
        let Self { options, has_shadow_stack, .. } = *self;
        let request = Request { recording, options, before_exec, inherit, has_shadow_stack };
        resolve(&request, self.binaries)
    }
}

/// The kernel raises a semaphore in the first writable mapping of its page, which is the right one
/// only once RELRO has made any other read-only. A file is laid out for pages as large as its
/// segments' alignment, so with this machine's there may be no other.
fn has_one_writable_copy(pid: u32, semaphores: &[LateSemaphore]) -> bool {
    let mappings = procfs::mappings(pid).unwrap_or_default();
    semaphores.iter().all(|LateSemaphore { file, offset, address }| {
        let is_this_file = |mapping: &&Mapping| {
            Binary::mapped(pid, mapping).is_ok_and(|mapped| mapped.open.id == file.id)
        };
        let holders = mappings.iter().filter(|it| it.writable && it.address_of(*offset).is_some());
        let Some(holder) = holders.into_iter().find(is_this_file) else { return false };
        let first = mappings.iter().find(|mapping| mapping.file == holder.file);
        // A position-independent file is linked at 0, and any other is loaded where it was linked.
        let load_addresses = [0, first.map_or(0, |first| first.addresses.start)];
        load_addresses
            .iter()
            .any(|base| holder.address_of(*offset) == Some(base.wrapping_add(*address)))
    })
}
