//! Resolving the probes and attaching the engines, to a command or to what is running.

use super::engines::Engines;
use super::perf_run::PerfRun;
use super::reader::Reader;
use super::{Latency, Session};
use crate::binaries::{Binaries, Binary, OpenFile};
use crate::error::{Error, Result};
use crate::in_process::Recorder;
use crate::perf;
use crate::plan::Plan;
use crate::procfs::{self, Mapping};
use crate::report::Engine;
use crate::resolve::{Recording, Request, resolve};
use crate::spec::By;
use crate::sys::{self, launch};
use crate::target::{Scope, Target, Watch, Who, exited_early};
use std::process::{Child, Command};
use std::sync::Arc;

pub(super) fn start(options: &Latency, target: Target) -> Result<Session> {
    procfs::check_namespace()?;
    // Started first, so that it inherits no event when the target is this process.
    let starter = Starter { options, reader: Reader::start()? };
    match target.who {
        Who::Command(command) => starter.command(*command, target.descendants),
        Who::Processes(pids) => starter.running(&Scope::of_processes(&pids, target.descendants)?),
        Who::Threads(tids) => starter.running(&Scope::of_threads(&tids)?),
    }
}

struct Starter<'a> {
    options: &'a Latency,
    reader: Reader,
}

impl Starter<'_> {
    fn running(self, scope: &Scope) -> Result<Session> {
        let roots = scope.roots();
        if roots.is_empty() {
            return Err(Error::NotFound("the target has no process".into()));
        }
        let watch = Watch::new(scope)?;
        let engines = Binaries::of_processes(&roots, &scope.processes()).and_then(|binaries| {
            let (plan, recorder) =
                self.plan(&binaries, Some(scope), |plan| Recorder::attach(plan, scope))?;
            self.attach(plan, recorder, scope)
        });
        if watch.is_incomplete() {
            return Err(exited_early());
        }
        Ok(self.begin(engines?, watch, None))
    }

    fn command(self, mut command: Command, descendants: bool) -> Result<Session> {
        let binaries = Binaries::of_command(&command)?;
        let (plan, recorder) = self
            .plan(&binaries, None, |plan| Recorder::for_command(plan, &mut command, descendants))?;
        let mut late = plan.late_semaphores.clone();
        late.retain(|(file, _)| binaries.loaded.iter().any(|binary| binary.open.id == file.id));
        drop(binaries);

        let prepare = |scope| Ok((Watch::new(&scope)?, self.attach(plan, recorder, &scope)?));
        let (child, (watch, engines)) = if late.is_empty() {
            launch::spawn_held(command, |pid| prepare(Scope::Held { pid, descendants }))?
        } else {
            let is_loaded = |pid| has_one_writable_copy(pid, &late);
            launch::spawn_loaded(command, is_loaded, |pid| {
                prepare(Scope::of_survivors([pid], descendants))
            })?
        };
        Ok(self.begin(engines, watch, Some(child)))
    }

    /// Resolves the probes and starts the recorder. If that fails, and the engine is open to
    /// choice, it resolves them again for the perf engine.
    fn plan(
        &self,
        binaries: &Binaries,
        running: Option<&Scope>,
        record: impl FnOnce(&Plan) -> Result<Recorder>,
    ) -> Result<(Plan, Option<Recorder>)> {
        let Latency { probes, engine, by, return_probe, .. } = self.options;
        let group_by = if let Some(By::Arg(argument)) = by { Some(argument) } else { None };
        let plan = |recording| {
            resolve(
                &Request {
                    recording,
                    probes,
                    group_by,
                    return_probe: *return_probe,
                    before_exec: running.is_none(),
                },
                binaries,
            )
        };

        let obstacle = match (by, running) {
            (Some(by), _) => Some(format!("the in-process engine cannot group --by {by}")),
            (_, Some(Scope::Threads(_))) => {
                Some("the in-process engine cannot pick threads (-t)".into())
            }
            _ => None,
        };
        let mut first = plan(match (engine, obstacle.clone()) {
            (Some(Engine::Perf), _) => Recording::Never(None),
            (Some(_), Some(obstacle)) => {
                return Err(Error::Usage(format!("{obstacle}: leave --engine out")));
            }
            (Some(_), None) => Recording::Only,
            (None, None) => Recording::WherePossible,
            (None, obstacle) => Recording::Never(obstacle),
        })?;
        // Someone without root may still have the functions that can be recorded.
        if let Some(reason) = first.rows.first().and_then(|row| row.engine_reason.clone())
            && first.rows.iter().all(|row| row.engine_reason.is_some())
            && let Err(refusal) = perf::check_access()
        {
            let needed = || {
                Error::Unsupported(format!(
                    "this takes the perf engine, because {reason}; but it {refusal}"
                ))
            };
            first = obstacle
                .map_or_else(|| plan(Recording::Only).map_err(|_| needed()), |_| Err(needed()))?;
        }
        if first.recorded_patterns.is_empty() {
            return Ok((first, None));
        }
        match record(&first) {
            Ok(recorder) => Ok((first, Some(recorder))),
            Err(error) if engine.is_some() || perf::check_access().is_err() => Err(error),
            Err(error) => {
                Ok((plan(Recording::Never(Some(error.to_string()))).or(Err(error))?, None))
            }
        }
    }

    fn attach(
        &self,
        mut plan: Plan,
        mut recorder: Option<Recorder>,
        scope: &Scope,
    ) -> Result<Engines> {
        let warnings = std::mem::take(&mut plan.warnings);
        let has_sites = !plan.rows.is_empty();
        let perf = has_sites
            .then(|| PerfRun::attach(plan, scope.clone(), self.options, self.reader.waker()))
            .transpose()?;
        // Last, since the target's first call waits for the reader to answer.
        recorder.iter_mut().for_each(|recorder| recorder.switch_on(scope));
        Ok(Engines {
            recorder,
            perf,
            by: self.options.by.as_ref().map(By::to_string),
            warnings,
            since: sys::now(),
        })
    }

    fn begin(self, engines: Engines, watch: Watch, child: Option<Child>) -> Session {
        let summary = engines.summary();
        self.reader.begin(engines);
        Session { reader: self.reader, watch, child, summary }
    }
}

/// The kernel raises a semaphore in the first writable mapping of its page, which is the right one
/// only once RELRO has made the other read-only.
fn has_one_writable_copy(pid: u32, semaphores: &[(Arc<OpenFile>, u64)]) -> bool {
    let mappings = procfs::mappings(pid).unwrap_or_default();
    semaphores.iter().all(|(file, offset)| {
        let is_this_file = |mapping: &&Mapping| {
            Binary::mapped(pid, mapping).is_ok_and(|mapped| mapped.open.id == file.id)
        };
        let holders = mappings
            .iter()
            .filter(|mapping| mapping.address_of(*offset).is_some())
            .filter(is_this_file);
        Vec::from_iter(holders.map(|mapping| mapping.writable)).ends_with(&[false, true])
    })
}
