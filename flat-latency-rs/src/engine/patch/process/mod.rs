//! What is done to one process: putting patches in, taking them out, and following it to new code.

mod address_space;
mod following;
mod install;
mod ledger;
mod remove;
mod strays;
mod survey;

use crate::engine::HiddenCode;
pub(super) use following::{Followed, catch_waiter, follow_command};
use ledger::InUse;
pub(super) use ledger::{Ledger, Owner};
pub(super) use survey::{Findings, Stage, Survey};

use super::home::Home;
use super::planning::{Blueprint, PatchedFile};
use crate::engine::recorder::settings::Settings;
use crate::model::mapping::MappedFile;
use crate::os::procfs;
use crate::os::stopping::{Borrowed, Failure, Inherited, Memory, Sleepers, Stopped, tasks};
use crate::os::sys::{self, tracer};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// What is the same for every process of a run.
pub(super) struct Setup {
    pub blueprint: Blueprint,
    pub settings: Settings,
    pub owner: Owner,
    pub inherited: Inherited,
    /// Whether any known file has restartable sequences.
    pub has_sequences: bool,
    /// The C libraries, loaders and static programs that were met later, with their waits.
    pub later_files: Mutex<HashMap<MappedFile, Option<Arc<PatchedFile>>>>,
}

/// What has come of patching a process.
#[derive(Default)]
pub(super) struct Outcome {
    /// The home that it had to be given.
    pub home: Option<Home>,
    pub findings: Findings,
    /// For how long any of its threads were stopped.
    pub pause: Duration,
}

/// Patches whatever a running process has loaded. `home` is the address of the one that it has.
/// The findings hold even if patching fails.
pub(super) fn patch(
    setup: &Setup,
    pid: u32,
    home: Option<u64>,
    sleepers: &mut Sleepers,
) -> Result<(Findings, Result<Outcome, Failure>), Failure> {
    let memory = Memory::open(pid)?;
    let mut survey = Survey::of(setup, pid, &memory, Stage::Running)?;
    let findings = std::mem::take(&mut survey.findings);
    if survey.work.is_empty() {
        return Ok((findings, Ok(Outcome::default())));
    }
    let install = || {
        if tasks::has_strict_thread(pid) {
            return Err(Failure::unsupported(
                "strict seccomp forbids one of its threads the CPU's clock",
            ));
        }
        let installation = install::Installation::prepare(setup, survey, &memory, home)?;
        let (home, pause) =
            while_stopped(pid, &memory, sleepers, |stopped| installation.apply(stopped))?;
        Ok(Outcome { home, pause, ..Outcome::default() })
    };
    Ok((findings, install()))
}

/// A killed run finishes the step that it is in, so its patches may arrive after this run has cleaned
/// up. If they are there, this takes them out and turns the failure into a reason to try again.
pub(super) fn blame_killed_run(pid: u32, failure: Failure, sleepers: &mut Sleepers) -> Failure {
    let (Failure::Refused(_), Ok(InUse { memory, ledgers, .. })) = (&failure, Ledger::in_use(pid))
    else {
        return failure;
    };
    let is_abandoned = |ledger: &Ledger| ledger.is_abandoned(&memory);
    if !ledgers.iter().any(is_abandoned) {
        return failure;
    }
    let removal = unpatch(pid, is_abandoned, Inherited::No, sleepers);
    removal.err().unwrap_or_else(|| Failure::Busy("a killed run has left patches in it".into()))
}

/// Has a process that may be harmed make the system calls of patching.
pub(super) fn rehearse(pid: u32) -> Result<(), Failure> {
    let (memory, mappings) = (Memory::open(pid)?, procfs::all_mappings(pid)?);
    let scratch =
        address_space::scratch(pid, &memory, &mappings, |_| false, false, Inherited::Perhaps)?;
    let rehearse = || {
        let mut stopped = Stopped::all(pid, &memory)?;
        install::rehearse(&mut Borrowed::from(&mut stopped, &memory, scratch)?, &mappings)
    };
    tracer::run(rehearse)?
}

/// Takes out what killed runs have left, if `may_stop`. Returns the code that stays patched.
pub(super) fn clean_up(pids: Vec<u32>, may_stop: bool) -> Vec<HiddenCode> {
    const PATIENCE: Duration = Duration::from_secs(1);
    let ledgers_of = |pid| Ledger::in_use(pid).map(|found| found.ledgers).unwrap_or_default();
    let patched = Vec::from_iter(pids.into_iter().filter(|pid| !ledgers_of(*pid).is_empty()));
    if may_stop {
        let attempt = |pid, sleepers: &mut Sleepers| {
            let memory = Memory::open(pid)?;
            unpatch(pid, |ledger| ledger.is_abandoned(&memory), Inherited::No, sleepers)
        };
        persist(patched.iter().copied(), PATIENCE, attempt, |_, _| {});
    }
    let mut hidden = Vec::new();
    for pid in patched {
        for ledger in ledgers_of(pid) {
            let inode = ledger.inode;
            hidden.extend(ledger.hidden_offsets().map(|offsets| HiddenCode {
                pid,
                inode,
                offsets,
            }));
        }
    }
    hidden
}

/// Whether something has overwritten some of this run's patches in a process.
pub(super) fn has_lost_patches(pid: u32, owner: Owner) -> bool {
    let (Ok(memory), Ok(mappings)) = (Memory::open(pid), procfs::all_mappings(pid)) else {
        return false;
    };
    let mut ledgers = Ledger::all_in(&memory, &mappings);
    ledgers.retain(|ledger| ledger.owner == owner && ledger.is_loaded(&mappings));
    let is_whole = |ledger: &Ledger| ledger.live_patches(&memory).len() == ledger.patches.len();
    // An attempt that has failed leaves a ledger too.
    let has_whole_twin = |ledger: &Ledger| {
        ledgers.iter().any(|it| (it.inode, it.bias) == (ledger.inode, ledger.bias) && is_whole(it))
    };
    // A process that exits meanwhile reads as empty.
    !ledgers.iter().all(has_whole_twin) && memory.read(ledgers[0].region.start, 1).is_some()
}

/// Takes out the patches of the chosen runs. Returns for how long the process was stopped.
pub(super) fn unpatch(
    pid: u32,
    is_chosen: impl Fn(&Ledger) -> bool,
    inherited: Inherited,
    sleepers: &mut Sleepers,
) -> Result<Duration, Failure> {
    let InUse { memory, mappings, mut ledgers } = Ledger::in_use(pid)?;
    ledgers.retain(is_chosen);
    if ledgers.is_empty() {
        return Ok(Duration::ZERO);
    }
    let has_sequences = ledgers.iter().any(|ledger| ledger.has_sequences);
    let scratch =
        address_space::scratch(pid, &memory, &mappings, |_| false, has_sequences, inherited);
    let restore = |stopped: &mut Stopped| remove::restore(stopped, &memory, &ledgers, scratch);
    while_stopped(pid, &memory, sleepers, restore).map(|((), pause)| pause)
}

/// Does `work` while every thread is stopped, unless one would notice that. It also returns the pause.
fn while_stopped<T: Send>(
    pid: u32,
    memory: &Memory,
    sleepers: &mut Sleepers,
    work: impl FnOnce(&mut Stopped) -> Result<T, Failure> + Send,
) -> Result<(T, Duration), Failure> {
    if procfs::stat(pid).is_some_and(|stat| sys::share_memory(pid, stat.parent)) {
        return Err(Failure::Busy("it runs in its parent's memory".into()));
    }
    if let Some(obstacle) = sleepers.obstacle(pid, memory) {
        return Err(Failure::Busy(obstacle));
    }
    tracer::run(|| {
        let mut stopped = Stopped::all(pid, memory)?;
        let result = work(&mut stopped)?;
        Ok((result, stopped.release()))
    })?
}

/// Tries each process again and again while it is busy, for at most `patience`. `finish` gets the
/// last result of each.
pub(super) fn persist<T>(
    pids: impl IntoIterator<Item = u32>,
    patience: Duration,
    mut attempt: impl FnMut(u32, &mut Sleepers) -> Result<T, Failure>,
    mut finish: impl FnMut(u32, Result<T, Failure>),
) {
    /// The second of these can tell how long a thread has slept.
    const LEAST_TRIES: u32 = 3;
    let mut pending = Vec::from_iter(pids.into_iter().map(|pid| (pid, Sleepers::default())));
    let start = Instant::now();
    for round in 1.. {
        let is_last = round >= LEAST_TRIES && start.elapsed() > patience;
        for (pid, mut sleepers) in std::mem::take(&mut pending) {
            match attempt(pid, &mut sleepers) {
                Err(Failure::Busy(_)) if !is_last => pending.push((pid, sleepers)),
                Err(_) if !procfs::is_running(pid) => finish(pid, Err(Failure::Gone)),
                result => finish(pid, result),
            }
        }
        if pending.is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(3));
    }
}
