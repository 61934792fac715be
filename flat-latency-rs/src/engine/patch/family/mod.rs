//! The processes of a target, as they fork, run other programs and exit.
//!
//! A fork inherits its parent's patches and home, and needs nothing from the tool until the end. A
//! thread that runs `exec` or loads a library waits to be followed. Anything else that brings in
//! unpatched code is found by [`Family::upkeep`], and reported as a gap.

mod gaps;
mod members;
mod reading;
mod waiters;

use super::figures::ByTally;
use super::home::Home;
use super::process::{self, Outcome, Setup, persist};
use crate::engine::LONGEST_SLEEP;
use crate::engine::recorder::reader::ScriptedArena;
use crate::model::error::{Error, Result};
use crate::os::procfs;
use crate::os::stopping::{Failure, Sleepers};
use crate::os::target::{Scope, exited_early};
use gaps::Gaps;
use members::Members;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use waiters::Launch;

/// How long attaching waits for a moment at which a process may be stopped.
const PATIENCE_WITH_FALLBACK: Duration = Duration::from_millis(1200);
const PATIENCE: Duration = Duration::from_secs(3);
/// Processes that are forked from unpatched ones meanwhile take another round.
const MAX_ROUNDS: usize = 5;
/// How often the homes are checked for threads that wait.
const DOORBELL_PERIOD: Duration = Duration::from_millis(1);

pub(super) struct Family {
    pub setup: Arc<Setup>,
    members: Members,
    /// By their inodes.
    homes: BTreeMap<u64, Home>,
    /// The figures of homes that are gone, and of calls whose processes are.
    retired: ByTally,
    /// The arenas of such homes, until their last records have been read.
    closed: Vec<ScriptedArena>,
    gaps: Gaps,
    longest_pause: Option<Duration>,
    /// Present until a command has been patched.
    launch: Option<Launch>,
    is_recording: bool,
    last_upkeep: Instant,
    last_reaping: Instant,
    /// When to look again whether the patches are still there.
    next_check: Instant,
}

impl Family {
    pub fn new(setup: Arc<Setup>) -> Self {
        Self {
            members: Members::new(setup.settings.has_descendants()),
            setup,
            homes: BTreeMap::new(),
            retired: ByTally::new(),
            closed: Vec::new(),
            gaps: Gaps::default(),
            longest_pause: None,
            launch: None,
            is_recording: false,
            last_upkeep: Instant::now(),
            last_reaping: Instant::now(),
            next_check: Instant::now(),
        }
    }

    /// Without a fallback, a descendant that cannot be patched is only reported.
    pub fn patch_running(&mut self, scope: &Scope, has_fallback: bool) -> Result<()> {
        let (roots, mut pending) = (scope.roots(), scope.processes());
        let patience = if has_fallback { PATIENCE_WITH_FALLBACK } else { PATIENCE };
        for _ in 0..MAX_ROUNDS {
            for &pid in &pending {
                self.members.add(pid);
            }
            let mut failures = Vec::new();
            let finish = |pid, result| {
                if let Err(failure) = result {
                    failures.push((pid, failure));
                }
            };
            let attempt = |pid, sleepers: &mut Sleepers| {
                let result = self.patch(pid, sleepers);
                result.map_err(|failure| process::blame_killed_run(pid, failure, sleepers))
            };
            persist(pending, patience, attempt, finish);
            for (pid, failure) in failures {
                match failure {
                    Failure::Gone if roots.contains(&pid) => return Err(exited_early()),
                    Failure::Gone => {}
                    _ if has_fallback || roots.contains(&pid) => {
                        return Err(not_patched(pid, failure));
                    }
                    _ => self.gaps.add_missed(pid, &failure),
                }
            }
            pending = self.members.discover(&self.homes);
            if pending.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Patches whatever the process lacks. It fails only if calls would go unmeasured.
    fn patch(&mut self, pid: u32, sleepers: &mut Sleepers) -> Result<(), Failure> {
        let home = self.members.locate(pid, &self.homes).map(|home| home.address);
        let (findings, result) = process::patch(&self.setup, pid, home, sleepers)?;
        let is_late = findings.had_unpatched_calls;
        if is_late && self.is_recording && result.is_ok() {
            self.gaps.add_late(pid);
        }
        match result {
            Ok(outcome) => self.accept(pid, Outcome { findings, ..outcome }),
            Err(failure) if is_late => {
                self.gaps.add_findings(&findings);
                return Err(failure);
            }
            Err(_) => self
                .accept(pid, Outcome { findings: findings.without_waits(), ..Outcome::default() }),
        }
        Ok(())
    }

    fn accept(&mut self, pid: u32, outcome: Outcome) {
        let Outcome { home, findings, pause } = outcome;
        self.gaps.add_findings(&findings);
        self.note_pause(pause);
        if let Some(member) = self.members.get_mut(pid) {
            member.waits_at_exec = findings.waits_at_exec;
            member.waits_for_libraries = findings.waits_for_libraries;
            member.home = home.as_ref().map(|home| home.inode).or(member.home);
        }
        if let Some(mut home) = home {
            home.scripted.iter_mut().for_each(|arena| arena.set_members(&[pid]));
            if self.is_recording {
                home.start();
            }
            self.homes.insert(home.inode, home);
        }
    }

    fn note_pause(&mut self, pause: Duration) {
        if !pause.is_zero() {
            self.longest_pause = self.longest_pause.max(Some(pause));
        }
    }

    pub fn start(&mut self) {
        for home in self.homes.values() {
            home.start();
        }
        // What a process has done before this moment is no gap. Until now, no thread has waited.
        self.members.doubt_libraries();
        self.upkeep();
        self.members.take_cpu_time(0);
        self.is_recording = true;
        for home in self.homes.values() {
            home.start();
        }
    }

    /// Returns how long it may be left alone.
    pub fn poll(&mut self) -> Duration {
        if !self.is_recording {
            return LONGEST_SLEEP;
        }
        self.finish_launch(false);
        let start = Instant::now();
        let was_rung = self.answer_waiters();
        // With hundreds of homes, looking takes a while.
        let rest = if was_rung { Duration::ZERO } else { 20 * start.elapsed() };
        if self.last_upkeep.elapsed() >= LONGEST_SLEEP {
            self.upkeep();
        }
        rest.clamp(DOORBELL_PERIOD, LONGEST_SLEEP / 5)
    }

    /// Renews the leases, and looks for what no thread has told the tool of.
    fn upkeep(&mut self) {
        self.last_upkeep = Instant::now();
        if self.launch.is_some() {
            return;
        }
        self.check_homes();
        self.members.discover(&self.homes);
        for pid in self.members.sample() {
            self.gaps.add_unwatched_parent(pid);
        }
        for pid in self.members.measured() {
            let has_its_home = self.members.is_at_home(pid, &self.homes);
            let Some(member) = self.members.get_mut(pid) else { continue };
            let is_followed = has_its_home && member.waits_for_libraries;
            if is_followed || member.next_try > Instant::now() {
                continue;
            }
            let mut sleepers = std::mem::take(&mut member.sleepers);
            let result = self.patch(pid, &mut sleepers);
            if let Some(member) = self.members.get_mut(pid) {
                member.sleepers = sleepers;
                // One that has nothing to measure is only tried for the sake of its waits.
                if matches!(result, Err(Failure::Refused(_)))
                    || result.is_ok() && member.home.is_none()
                {
                    member.next_try = Instant::now() + 5 * LONGEST_SLEEP;
                }
            }
            if let Err(failure) = result
                && procfs::is_running(pid)
            {
                self.gaps.add_missed(pid, &failure);
            }
        }
        self.retire_homes();
        if self.next_check <= Instant::now() {
            self.check_patches();
        }
    }

    /// Takes the patches out of every process, and gives the homes up.
    pub fn unpatch(&mut self) {
        self.finish_launch(true);
        self.is_recording = false;
        for home in self.homes.values() {
            home.stop();
        }
        let (owner, inherited) = (self.setup.owner, self.setup.inherited);
        self.members.discover(&self.homes);
        let mut pending = self.members.all();
        // A process may fork just before its own turn.
        for _ in 0..MAX_ROUNDS {
            let attempt = |pid, sleepers: &mut Sleepers| {
                process::unpatch(pid, |ledger| ledger.owner == owner, inherited, sleepers)
            };
            persist(pending, PATIENCE, attempt, |pid, result| match result {
                Ok(pause) => self.note_pause(pause),
                Err(failure) if self.members.has_home(pid) => self.gaps.add_left(pid, &failure),
                Err(_) => {}
            });
            pending = self.members.discover(&self.homes);
            if pending.is_empty() {
                break;
            }
        }
        self.homes.clear();
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        if !self.homes.is_empty() || self.launch.is_some() {
            self.unpatch();
        }
    }
}

fn not_patched(pid: u32, failure: Failure) -> Error {
    let name = procfs::stat(pid).map(|stat| format!(" ({})", stat.name)).unwrap_or_default();
    match failure {
        Failure::Refused(error @ Error::Refused { .. }) => error,
        other => Error::Unsupported(format!("process {pid}{name} cannot be patched: {other}")),
    }
}
