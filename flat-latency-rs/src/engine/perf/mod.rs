//! The perf engine: uprobes, kprobes and tracepoints, sampled through perf events.
//!
//! [`sampler`] attaches one set of places, and turns their rings into events. A [`PerfRun`] looks
//! after a sampler for a whole session: it keeps the cost within limits, notices what the probes
//! cannot reach, and replaces the sampler when the set of places must change.

mod copied_text;
mod run;
pub(crate) mod sampler;
mod semaphores;

use super::{Attached, Backend, Job, LoadingCondition, Need, Prepared, Subplan, Waker};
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
use std::io;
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

    fn check(&self, need: Need, _: Job) -> Result<()> {
        match need {
            Need::Probe(probe) if matches!(probe.kind, Kind::Probe | Kind::Uprobe | Kind::Sdt) => {
                let access = self.uprobe_access.get_or_init(sampler::check_access);
                access.as_ref().copied().map_err(copy_of)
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
        if let Some(command) = command {
            copied_text::refuse_copied_text(command, &subplan.plan)?;
        }
        use_long_nops(&mut subplan.plan);
        Ok(Box::new(PreparedPerf { subplan, options: job.options.clone() }))
    }
}

/// An error cannot be cloned, and one refusal stands for every probe.
fn copy_of(error: &Error) -> Error {
    let Error::Refused { action, cause, advice } = error else {
        return Error::Unsupported(error.to_string());
    };
    let cause = cause.raw_os_error().map_or(cause.kind().into(), io::Error::from_raw_os_error);
    Error::Refused { action: action.clone(), cause, advice: advice.clone() }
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
