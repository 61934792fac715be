//! The perf engine: uprobes, kprobes and tracepoints, sampled through perf events.
//!
//! [`sampler`] attaches one set of places, and turns their rings into events. A [`PerfRun`] looks
//! after a sampler for a whole session: it keeps the cost within limits, notices what the probes
//! cannot reach, and replaces the sampler when the set of places must change.

mod copied_text;
mod run;
pub(crate) mod sampler;
mod semaphores;

use super::{Attached, Backend, HiddenCode, Job, LoadingCondition, Need, Prepared, Subplan, Waker};
use crate::model::cost::TrapCost;
use crate::model::error::{Error, Result};
use crate::model::kind::{Engine, Kind};
use crate::os::sys::features;
use crate::os::target::Scope;
use crate::plan::resolve::{MAX_PROBES, MAX_SITES, check_limit};
use crate::plan::{Action, Place, Plan};
use crate::spec::Options;
use run::PerfRun;
use std::cell::OnceCell;
use std::process::Command;

#[derive(Default)]
pub(super) struct PerfBackend {
    /// Whether this user may define uprobes. It is tried only if some probe needs that.
    uprobe_access: OnceCell<Result<()>>,
}

impl Backend for PerfBackend {
    fn engine(&self) -> Engine {
        Engine::Perf
    }

    fn check(&self, need: Need, job: Job) -> Result<()> {
        match need {
            Need::Probe(probe)
                if probe.purpose.follows_tasks() && job.options.engine != Some(Engine::Perf) =>
            {
                Err(Error::Unsupported("a trap at each switch of tasks would cost too much".into()))
            }
            Need::Probe(probe)
                if matches!(probe.kind, Kind::Probe | Kind::Uprobe | Kind::Sdt | Kind::Span) =>
            {
                let access = self.uprobe_access.get_or_init(sampler::check_access);
                access.as_ref().copied().map_err(Error::duplicate)
            }
            Need::Job | Need::Kind(_) | Need::Probe(_) => Ok(()),
            Need::LaterPrograms => {
                Err(Error::Unsupported("a uprobe needs a file to be put in".into()))
            }
        }
    }

    fn prepare(
        &self,
        mut subplan: Subplan,
        job: Job,
        command: Option<&mut Command>,
    ) -> Result<Box<dyn Prepared>> {
        check_limit(subplan.probes.len(), MAX_PROBES, "functions")?;
        check_limit(subplan.plan.sites.len(), MAX_SITES, "places to probe")?;
        refuse_hidden_sites(&subplan.plan, job.hidden_code)?;
        if let Some(command) = command {
            copied_text::refuse_copied_text(command, &subplan.plan)?;
        }
        use_long_nops(&mut subplan.plan);
        Ok(Box::new(PreparedPerf { subplan, options: job.options.clone() }))
    }
}

fn refuse_hidden_sites(plan: &Plan, hidden: &[HiddenCode]) -> Result<()> {
    for site in &plan.sites {
        let Place::User { file, offset, .. } = &site.place else { continue };
        let hides_it = |code: &&HiddenCode| code.hides(file, *offset);
        if let (Some(code), Some(action)) = (hidden.iter().find(hides_it), site.actions.first()) {
            return Err(Error::Unsupported(format!(
                "another run of flat has patched the code around {} in process {}, so no probe would fire there: end that run first, or give both --engine perf",
                plan.probes[action.probe].name, code.pid
            )));
        }
    }
    Ok(())
}

/// Moves each marker's probe to its long NOP, if this kernel fires one there without a trap.
fn use_long_nops(plan: &mut Plan) {
    // A function that starts at the marker must be probed at its very first byte.
    let is_markers =
        |action: &Action| matches!(plan.probes[action.probe].kind, Kind::Probe | Kind::Sdt);
    for site in &mut plan.sites {
        if let Place::User { offset, cost, has_long_nop: true, .. } = &mut site.place
            && site.actions.iter().all(is_markers)
            && features::has_trap_free_site()
        {
            *offset += 1;
            *cost = TrapCost::TrapFree;
        }
    }
}

struct PreparedPerf {
    subplan: Subplan,
    options: Options,
}

impl Prepared for PreparedPerf {
    fn loading_condition(&self) -> Option<LoadingCondition> {
        let late = self.subplan.plan.late_semaphores.clone();
        if late.is_empty() {
            return None;
        }
        Some(Box::new(move |pid| semaphores::has_one_writable_copy(pid, &late)))
    }

    fn attach(self: Box<Self>, scope: &Scope, waker: Waker) -> Result<Box<dyn Attached>> {
        Ok(Box::new(PerfRun::attach(self.subplan, scope, self.options, waker)?))
    }
}
