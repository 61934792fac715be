//! The in-process engine: it switches on the recorder that `flat` links into a program, and reads
//! its histograms. `docs/in-process.md` has the protocol.

mod calibration;
mod connection;
mod control_block;
mod discover;
mod handle;
mod handles;
mod probes;
mod processes;
mod remote_memory;
mod settings;
pub(crate) mod snapshot;
mod standing;
mod unmeasured;

pub(crate) use discover::has_recorder;

use crate::model::error::{Error, OrCannot, Result};
use crate::os::procfs;
use crate::os::sys::launch;
use crate::os::target::Scope;
use crate::plan::Plan;
use crate::results::report::Report;
use crate::symbols::binaries::variable;
use calibration::calibrate;
use connection::ArenaId;
use flat_recorder::layout::{RUNS, VARIABLE};
use handle::{Access, ArenaHandle};
use probes::RecordedProbes;
use processes::ProcessTracker;
use settings::Settings;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant};

/// How often leases and heartbeats are renewed, and the arenas that have a keeper read.
const BEAT: Duration = Duration::from_millis(100);
/// The pause while a keeper may be spinning for its last reading.
const ATTENTIVE: Duration = Duration::from_millis(1);
/// A chore that is repeated without pause takes at most this fraction of a CPU.
const REST_PER_WORK: u32 = 20;

/// Sets up what a run needs, and returns whether the clock is the CPU's counter and what a call costs.
pub(crate) fn self_test() -> Result<(bool, u64)> {
    let settings = Settings::new(true);
    ArenaHandle::create(&settings)?;
    Ok((settings.clock.is_counter(), calibrate(&settings).cost))
}

pub(crate) struct Recorder {
    settings: Settings,
    probes: RecordedProbes,
    processes: ProcessTracker,
    /// `None` until the target is known, and once it has been let go.
    scope: Option<Scope>,
    /// Whether programs find this run in their environment.
    follows_exec: bool,
    /// When the keepers were last looked at.
    last_look: Instant,
    /// How long they have waited since the last report.
    pauses: Vec<Duration>,
    last_beat: Instant,
    /// The newest task at the last search for processes, and when the next may be.
    search: (Option<String>, Instant),
    /// As of the last report.
    heartbeat_timeouts: u64,
    clean_exits: u64,
}

impl Recorder {
    fn new(plan: &Plan, descendants: bool, follows_exec: bool) -> Self {
        let (settings, now) = (Settings::new(descendants), Instant::now());
        Self {
            settings,
            probes: RecordedProbes::new(plan, &settings),
            processes: ProcessTracker::default(),
            scope: None,
            follows_exec,
            last_look: now,
            pauses: Vec::new(),
            last_beat: now,
            search: (None, now),
            heartbeat_timeouts: 0,
            clean_exits: 0,
        }
    }

    /// Claims a slot in each running process. Recording starts with [`Self::switch_on`].
    pub fn attach(plan: &Plan, scope: &Scope) -> Result<Self> {
        let mut recorder = Self::new(plan, scope.has_descendants(), false);
        for pid in scope.roots() {
            recorder.processes.examine(pid, &recorder.settings)?;
        }
        recorder.processes.update(scope.processes(), &recorder.settings);
        let unmeasured = &mut recorder.processes.unmeasured;
        unmeasured.found_late.clear();
        let mut wanted = plan.recorded.iter().flat_map(|probe| &probe.file);
        if let Some(file) =
            wanted.find(|file| unmeasured.unloadable.iter().any(|it| it.id == file.id))
        {
            return Err(Error::Unsupported(unmeasured::why_unloadable(file)));
        }
        unmeasured.unloadable.clear();
        Ok(recorder)
    }

    /// Gives the command an arena, which it and the programs that it starts find by themselves.
    pub fn for_command(plan: &Plan, command: &mut Command, descendants: bool) -> Result<Self> {
        let mut recorder = Self::new(plan, descendants, true);
        let outer = variable(command, VARIABLE).unwrap_or_default();
        let mut runs =
            Vec::from_iter(outer.to_string_lossy().split_whitespace().map(str::to_owned));
        if runs.len() >= RUNS {
            return Err(Error::Limit(format!(
                "{VARIABLE} names {RUNS} runs already, which is the limit"
            )));
        }
        let handle = ArenaHandle::create(&recorder.settings)?;
        let inode =
            handle.file().metadata().or_cannot("examine the recorder's shared memory")?.ino();
        runs.push(format!("{}:{}:{inode}", std::process::id(), handle.file().as_raw_fd()));
        command.env(VARIABLE, runs.join(" "));
        launch::pass_on(command, handle.file());
        recorder.processes.handles.open.insert(ArenaId::Inherited, handle);
        Ok(recorder)
    }

    pub fn switch_on(&mut self, scope: &Scope) {
        self.scope = Some(Scope::of_survivors(scope.roots(), scope.has_descendants()));
        self.renew();
    }

    pub fn summary(&self) -> String {
        format!("{} (in-process engine)", self.probes.summary())
    }

    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.processes.pids()
    }

    /// Returns how long it may be left alone.
    pub fn poll(&mut self) -> Duration {
        if self.scope.is_none() {
            return BEAT;
        }
        let start = Instant::now();
        self.answer_keepers();
        let rest = (start.elapsed() * 4).clamp(ATTENTIVE, 5 * ATTENTIVE);
        let is_due = self.last_beat.elapsed() >= BEAT;
        // With private arenas, a fork has an arena of its own, and must be found before it exits.
        let is_private = |id: &ArenaId| matches!(id, ArenaId::Private { .. });
        let may_have_forked = self.processes.handles.open.keys().any(is_private)
            && procfs::newest_task() != self.search.0;
        if start >= self.search.1 && (is_due || may_have_forked) {
            self.search_for_processes();
        }
        if is_due {
            self.renew();
            self.read(false);
        }
        if self.processes.connections().any(|connection| connection.may_wait()) {
            rest
        } else {
            BEAT.saturating_sub(self.last_beat.elapsed()) + ATTENTIVE
        }
    }

    /// Reads the arenas of the keepers that are ending, and lets those go on.
    fn answer_keepers(&mut self) {
        let (settings, last_look) = (self.settings, self.last_look);
        self.last_look = Instant::now();
        if !self
            .processes
            .connections()
            .any(|connection| connection.may_wait() && connection.request(&settings).is_some())
        {
            return;
        }
        // Its forks must be known while they are still its children, so that one can take over.
        self.search_for_processes();
        let mut handles = std::mem::take(&mut self.processes.handles);
        for connection in self.processes.connections().filter(|connection| connection.may_wait()) {
            let Some(request) = connection.request(&settings) else { continue };
            if let Some(handle) = handles.open.get_mut(&connection.arena_id) {
                handle.read(&settings, &mut |text| self.probes.wants(text));
            }
            self.pauses.push(connection.answer(request, last_look.elapsed(), &settings));
        }
        self.processes.handles = handles;
        self.processes.appoint_keepers();
    }

    fn search_for_processes(&mut self) {
        let (start, newest) = (Instant::now(), procfs::newest_task());
        let pids = match &self.scope {
            Some(scope) if newest != self.search.0 => scope.processes(),
            _ => Vec::new(),
        };
        self.processes.update(pids, &self.settings);
        self.renew_connections();
        self.search = (newest, Instant::now() + start.elapsed() * REST_PER_WORK);
    }

    fn renew(&mut self) {
        self.last_beat = Instant::now();
        self.settings.heartbeat += 1;
        self.processes.handles.open.values().for_each(|handle| handle.beat(&self.settings));
        self.renew_connections();
    }

    fn renew_connections(&mut self) {
        self.processes.connections().for_each(|connection| connection.renew(&self.settings));
    }

    /// An arena with a file outlives its processes, so between reports only new functions matter there.
    fn read(&mut self, everything: bool) {
        for handle in self.processes.handles.open.values_mut() {
            if everything || handle.access == Access::Keeper || handle.has_grown() {
                handle.read(&self.settings, &mut |text| self.probes.wants(text));
            }
        }
    }

    fn release(&mut self) {
        self.scope = None;
        self.processes.connections().for_each(|connection| connection.release(&self.settings));
    }

    /// Reads what has been recorded up to now, for [`Self::report`].
    pub fn collect(&mut self, is_final: bool) {
        self.answer_keepers();
        if is_final {
            self.search.0 = None;
            self.search_for_processes();
            // Once it is released, a keeper no longer waits for a last reading.
            self.read(false);
            self.release();
            // Calls that are merely in mid-flight get to end, rather than count as unfinished.
            std::thread::sleep(ATTENTIVE);
        }
        // In this order, so that the clean exit of whatever has gone is read.
        self.processes.retire(&self.settings);
        self.read(true);
    }

    pub fn report(&mut self, is_final: bool, report: &mut Report) {
        let all = self.processes.handles.total();
        if !is_final {
            self.processes.handles.forget_extremes();
        }
        if all.heartbeat_timeouts
            > std::mem::replace(&mut self.heartbeat_timeouts, all.heartbeat_timeouts)
        {
            report.coverage.add_unmeasured_anywhere("flat-probe was stopped for seconds, so the target stopped recording: calls in that time are unmeasured".into());
        }
        let has_joined =
            all.joins > 0 || !all.functions.is_empty() || self.processes.has_ever_connected;
        if is_final && self.follows_exec && !has_joined && self.probes.has_known_functions() {
            report.coverage.add_unmeasured_anywhere("no program was seen to join the run, so its calls are unmeasured. One that is setuid ignores the environment: attach to it with -p, as root".into());
        }
        self.probes.report(&all, &self.settings, is_final, report);
        self.processes.finder.files.iter().for_each(|file| report.coverage.add_file(file));
        self.pauses.drain(..).for_each(|pause| report.coverage.add_pause(pause));

        let mut unmeasured = std::mem::take(&mut self.processes.unmeasured);
        let explained =
            all.clean_exits.saturating_sub(self.clean_exits).min(unmeasured.vanished.len() as u64);
        self.clean_exits += explained;
        if explained == unmeasured.vanished.len() as u64 || self.follows_exec {
            unmeasured.vanished.clear();
        }
        if self.follows_exec {
            unmeasured.executed.clear();
        }
        unmeasured.has_reaped_children &= !self.follows_exec && self.settings.has_descendants();
        unmeasured.report(&mut report.coverage);
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.release();
        self.processes.handles.open.values().for_each(|handle| handle.wipe(&self.settings));
    }
}
