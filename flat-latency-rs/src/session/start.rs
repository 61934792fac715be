//! Resolving the probes and attaching the engines, to a command or to what is running.

use super::perf_run::PerfRun;
use super::reader::{Engines, Reader};
use super::{Latency, Session};
use crate::binaries::{Binaries, Binary};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::procfs;
use crate::resolve::{Request, resolve};
use crate::spec::By;
use crate::sys::launch;
use crate::target::{Scope, Target, Watch, Who};
use std::process::Command;

pub(super) fn start(options: &Latency, target: Target) -> Result<Session> {
    procfs::check_namespace()?;
    // Started first, so that it inherits no event when the target is this process.
    let reader = Reader::start()?;
    let scope = match target.who {
        Who::Command(command) => {
            return start_command(options, *command, target.descendants, reader);
        }
        Who::Processes(pids) => Scope::of_processes(&pids, target.descendants)?,
        Who::Threads(tids) => Scope::of_threads(&tids)?,
    };
    let roots = scope.roots();
    if roots.is_empty() {
        return Err(Error::Usage("the target is an empty list of ids".into()));
    }
    let watch = Watch::new(&scope)?;
    let binaries = Binaries::of_processes(&roots, &scope.processes()[roots.len()..])?;
    let engines =
        plan(options, &binaries, false).and_then(|plan| attach(options, plan, scope, &reader));
    if watch.is_incomplete() {
        return Err(crate::target::exited_early());
    }
    Ok(reader.begin(engines?, watch, None))
}

fn start_command(
    options: &Latency,
    command: Command,
    descendants: bool,
    reader: Reader,
) -> Result<Session> {
    let binaries = Binaries::of_command(&command)?;
    let plan = plan(options, &binaries, true)?;
    let is_loaded_at_start = |id| binaries.loaded.iter().any(|binary| binary.open.id == id);
    let mut late = plan.late_semaphores.clone();
    late.retain(|(file, _)| is_loaded_at_start(file.id));
    drop(binaries);

    let prepare = |scope: Scope| Ok((Watch::new(&scope)?, attach(options, plan, scope, &reader)?));
    let (child, (watch, engines)) = if late.is_empty() {
        launch::spawn_held(command, |pid| prepare(Scope::Held { pid, descendants }))?
    } else {
        // The kernel takes the first writable mapping of a semaphore's page, so wait for just one.
        let is_loaded = |pid| {
            let mappings = procfs::mappings(pid).unwrap_or_default();
            late.iter().all(|(file, offset)| {
                let is_this_file = |mapping: &&procfs::Mapping| {
                    Binary::mapped(pid, mapping).is_ok_and(|mapped| mapped.open.id == file.id)
                };
                let holders = mappings
                    .iter()
                    .filter(|mapping| mapping.address_of(*offset).is_some())
                    .filter(is_this_file);
                holders
                    .map(|mapping| mapping.writable)
                    .collect::<Vec<_>>()
                    .ends_with(&[false, true])
            })
        };
        launch::spawn_loaded(command, is_loaded, |pid| {
            prepare(Scope::Processes { pids: vec![pid], descendants })
        })?
    };
    Ok(reader.begin(engines, watch, Some(child)))
}

fn plan(options: &Latency, binaries: &Binaries, before_exec: bool) -> Result<Plan> {
    let group_by = match &options.by {
        Some(By::Arg(argument)) => Some(argument),
        _ => None,
    };
    resolve(
        &Request {
            probes: &options.probes,
            group_by,
            return_probe: options.return_probe,
            before_exec,
        },
        binaries,
    )
}

fn attach(options: &Latency, plan: Plan, scope: Scope, reader: &Reader) -> Result<Engines> {
    let perf = PerfRun::attach(plan, scope, options, reader.waker())?;
    Ok(Engines::new(perf, options))
}
