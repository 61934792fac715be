//! The patch engine: it writes jumps at the entries and exits of running functions, which lead to a
//! recorder in the target. `docs/engines.md` says what is done to a process.
//!
//! | Module | Its job |
//! |---|---|
//! | [`planning`] | Which instructions make way, once for each file |
//! | [`code`] | The stubs that take their place |
//! | [`process`] | Putting those into one process, and taking them out |
//! | [`family`] | Doing that for every process of the target, as they come and go |
//! | [`home`], [`figures`] | Reading what was recorded |

mod calibration;
mod code;
mod family;
mod figures;
mod home;
mod planning;
mod process;
mod run;
mod trials;

pub(crate) use planning::Forecast;

use super::recorder::{self, settings::Settings};
use super::{Backend, HiddenCode, Job, Need, Offer, Prepared, Subplan};
use crate::model::error::{Error, Result};
use crate::model::kind::Engine;
use crate::model::purpose::Purpose;
use crate::os::stopping::{Inherited, privileges, tasks};
use crate::os::target::Scope;
use crate::plan::{Claim, PlannedProbe};
use crate::spec::ReturnProbe;
use crate::symbols::binaries::FileId;
use code::Injected;
use family::Family;
use planning::{Blueprint, Situation, may_recover_from_faults};
use process::{Owner, Setup};
use run::PatchRun;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::process::Command;
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub(super) struct PatchBackend {
    claimed: RefCell<Claimed>,
}

/// What has come of the offer of functions.
#[derive(Default)]
struct Claimed {
    /// Why nothing could be patched.
    failure: Option<Error>,
    /// Why single probes were left, by their names and files.
    declined: HashMap<Identity, &'static str>,
    family: Option<Family>,
}

impl Backend for PatchBackend {
    fn engine(&self) -> Engine {
        Engine::Patch
    }

    fn check(&self, need: Need, job: Job) -> Result<()> {
        let claimed = self.claimed.borrow();
        let refusal = match need {
            Need::Job => beyond_reach(job).map(|task| format!("the patch engine cannot {task}")),
            Need::Kind(kind) if kind.is_in_plain_code() => None,
            Need::Kind(_) | Need::LaterPrograms => {
                Some("the patch engine times only plain functions and markers".into())
            }
            // These serve the functions that are left to kernel probes.
            Need::Probe(probe) if probe.purpose == Purpose::Shared => {
                Some("the patch engine has no use for it".into())
            }
            Need::Probe(probe) => {
                match (claimed.declined.get(&identity(probe)), &claimed.failure) {
                    (Some(reason), _) => Some(format!("it cannot be patched: {reason}")),
                    (None, Some(failure)) => return Err(failure.duplicate()),
                    (None, None) => None,
                }
            }
        };
        refusal.map_or(Ok(()), |reason| Err(Error::Unsupported(reason)))
    }

    fn clean_up(&self, scope: &Scope) -> Vec<HiddenCode> {
        if scope.is_before_exec() {
            return Vec::new();
        }
        // Whatever else runs in a cgroup or on a CPU is not this run's to stop.
        process::clean_up(scope.processes(), scope.wide_subject().is_none())
    }

    fn claim(&self, offer: Offer, job: Job) -> Claim {
        let mut claimed = self.claimed.borrow_mut();
        claimed.patch(offer, job).unwrap_or_else(|error| {
            claimed.failure = Some(error);
            Claim::default()
        })
    }

    fn prepare(
        &self,
        subplan: Subplan,
        _: Job,
        _: Option<&mut Command>,
    ) -> Result<Box<dyn Prepared>> {
        let family = self.claimed.borrow_mut().family.take();
        let family = family.ok_or_else(|| Error::Unsupported("no function was patched".into()))?;
        Ok(Box::new(PatchRun::new(family, subplan)))
    }
}

/// Tells a probe from the others of its plan.
type Identity = (String, Purpose, Option<String>, Option<FileId>);

fn identity(probe: &PlannedProbe) -> Identity {
    (probe.name.clone(), probe.purpose, probe.key.clone(), probe.file.as_ref().map(|file| file.id))
}

/// What of the job patches cannot do.
fn beyond_reach(job: Job) -> Option<String> {
    let Job { options, scope, .. } = job;
    let task = match scope {
        _ if options.return_probe == ReturnProbe::Trampoline => "use the return trampoline",
        _ if options.detaches_above().is_some() => "detach single probes (--max-overhead)",
        _ if scope.roots().contains(&std::process::id()) => "patch the process that it runs in",
        _ => return recorder::beyond_reach(job),
    };
    Some(task.into())
}

impl Claimed {
    /// Plans the patches, and puts them into what is running. They record nothing yet.
    fn patch(&mut self, offer: Offer, job: Job) -> Result<Claim> {
        let (Offer { plan, files, has_fallback }, scope) = (offer, job.scope);
        let settings = Settings::new(scope.has_descendants());
        if !settings.clock.is_counter() {
            return Err(Error::Unsupported(
                "patches read the CPU's counter, which the kernel does not trust".into(),
            ));
        }
        let has_handler = (!scope.is_before_exec())
            .then(|| scope.processes().into_iter().any(tasks::handles_faults));
        let blueprint = Blueprint::new(&Situation {
            plan,
            files,
            settings: &settings,
            job,
            has_fallback,
            may_recover_from_faults: may_recover_from_faults(files, has_handler),
            uprobes_spare_patches: &trials::uprobes_spare_patches,
        })?;
        let probes = HashSet::from_iter(blueprint.tallies.probes.iter().flatten().copied());
        let is_landing = |probe: &usize| plan.probes[*probe].purpose == Purpose::Landing;
        for (probe, why) in &blueprint.declined {
            // A uprobe could not tell the trees in the target of a landing.
            if !(is_landing(probe) && blueprint.keeps_trees() && !probes.iter().all(is_landing)) {
                self.declined.insert(identity(&plan.probes[*probe]), why);
            }
        }
        if probes.iter().all(is_landing) {
            let landings = probes.iter().map(|probe| identity(&plan.probes[*probe]));
            self.declined
                .extend(landings.map(|landing| (landing, "no function that it serves is patched")));
            return Ok(Claim::default());
        }
        if scope.is_before_exec() {
            check_command(offer, &probes)?;
        }
        trials::check_file_size_limit(&blueprint.tallies)?;

        let claim = Claim { probes, reserved: blueprint.reserved.clone() };
        let mut family = Family::new(Arc::new(Setup {
            blueprint,
            owner: Owner::this_program(settings.run),
            settings,
            inherited: if scope.is_before_exec() { Inherited::Perhaps } else { Inherited::No },
            has_sequences: files
                .iter()
                .any(|it| it.binary.elf.section_range("__rseq_cs").is_some()),
            later_files: Mutex::default(),
        }));
        if !scope.is_before_exec() {
            family.patch_running(scope, has_fallback)?;
        }
        self.family = Some(family);
        Ok(claim)
    }
}

/// Once a command has started, it is too late for another engine. So all is tried beforehand.
fn check_command(offer: Offer, probes: &HashSet<usize>) -> Result<()> {
    let program = offer.files.iter().find(|it| Some(it.binary.open.id) == offer.plan.executable);
    let program = program.map(|code| &code.binary.open);
    if let Some(program) = program.filter(|program| privileges::would_lose(&program.path)) {
        let name = program.name();
        return Err(Error::Unsupported(format!(
            "{name} gains privilege, so only root can patch it"
        )));
    }
    if offer.plan.late_semaphores.iter().any(|semaphore| !probes.contains(&semaphore.probe)) {
        return Err(Error::Unsupported("the command must be held for a marker's semaphore".into()));
    }
    trials::patch_child()
}

/// Tries all that patching a command takes, and returns what a call costs, in nanoseconds.
pub(crate) fn self_test() -> Result<u64> {
    let injected = Injected::get(false).map_err(|reason| Error::Unsupported(reason.into()))?;
    trials::patch_child()?;
    Ok(calibration::calibrate(&Settings::new(true), injected, None)?.cost)
}
