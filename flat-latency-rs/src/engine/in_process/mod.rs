//! The in-process engine: it switches on the recorder that `flat` links into a program, and reads
//! what that records. `docs/engines.md` has the protocol.

mod calibration;
mod connection;
mod control_block;
mod discover;
mod handle;
mod handles;
mod probes;
mod processes;
mod recording;
mod run;
mod scripts;
mod standing;
mod unmeasured;

use super::recorder::settings::Settings;
use super::recorder::{Mode, beyond_reach};
use super::{Backend, Job, Need, Prepared, Subplan};
use crate::model::error::{Error, Result};
use crate::model::kind::{Engine, Kind};
use crate::os::target::Scope;
use crate::plan::AnnotatedFile;
use flat_recorder::layout::{VERSION, capability};
use handle::ArenaHandle;
use probes::RecordedProbes;
use recording::Recording;
use run::InProcessRun;
use std::process::Command;

pub(super) struct InProcessBackend;

impl Backend for InProcessBackend {
    fn engine(&self) -> Engine {
        Engine::InProcess
    }

    fn check(&self, need: Need, job: Job) -> Result<()> {
        let refusal = match need {
            Need::Job => beyond_reach(job)
                .or_else(|| scripts::beyond_reach(job))
                .map(|task| format!("the in-process engine cannot {task}")),
            Need::Kind(Kind::Probe) | Need::LaterPrograms => None,
            Need::Kind(_) => {
                Some("the in-process engine times only #[flat::probe] functions".into())
            }
            Need::Probe(probe) => {
                let is_scripted = Mode::of(job, true) != Mode::Plain;
                let mut files = probe.annotated_in.iter();
                let of_files =
                    files.find_map(|file| why_not_recorded(file, job.scope, is_scripted));
                of_files.or_else(|| scripts::why_unfit(probe).filter(|_| is_scripted))
            }
        };
        refusal.map_or(Ok(()), |reason| Err(Error::Unsupported(reason)))
    }

    fn prepare(
        &self,
        subplan: Subplan,
        job: Job,
        command: Option<&mut Command>,
    ) -> Result<Box<dyn Prepared>> {
        let mut settings = Settings::new(job.scope.has_descendants());
        let program = scripts::program(&subplan, job, settings)?;
        if let Some(program) = &program {
            settings = program.settings;
        }
        let probes = RecordedProbes::new(&subplan, &settings, &job.options.excepted, program);
        let recording = match command {
            Some(command) => Recording::for_command(settings, probes, command)?,
            None => Recording::for_running(settings, probes, job.scope)?,
        };
        Ok(Box::new(InProcessRun::new(recording, subplan.probes)))
    }
}

fn why_not_recorded(annotated: &AnnotatedFile, scope: &Scope, is_scripted: bool) -> Option<String> {
    let AnnotatedFile { file, is_loaded, is_ungated, control_blocks, follows_raw_pointer } =
        annotated;
    if *is_ungated {
        Some("it has `semaphore = false`".into())
    } else if !is_loaded && !scope.is_before_exec() {
        Some(format!("{} is not loaded yet", file.name()))
    } else if control_blocks.is_empty()
        || control_blocks.iter().any(|block| block.version != VERSION)
    {
        Some(format!("{} has no recorder that this version knows", file.name()))
    } else if is_scripted
        && control_blocks.iter().any(|it| it.capabilities & capability::SCRIPTS == 0)
    {
        Some(unmeasured::why_unscripted(file))
    } else if *follows_raw_pointer {
        Some("reading a string through a raw pointer could fault the target".into())
    } else {
        None
    }
}

pub(crate) struct SelfTest {
    /// Whether the clock is the CPU's own counter.
    pub has_counter: bool,
    /// What a call costs, in nanoseconds.
    pub cost: u64,
}

/// Sets up what a run needs, and records an empty function.
pub(crate) fn self_test() -> Result<SelfTest> {
    let settings = Settings::new(true);
    ArenaHandle::create(&settings, None)?;
    let cost = calibration::calibrate(&settings, None).cost;
    Ok(SelfTest { has_counter: settings.clock.is_counter(), cost })
}
