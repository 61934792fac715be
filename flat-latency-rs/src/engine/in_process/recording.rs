//! Keeps a target recording: it finds new processes, renews leases, and reads the arenas in time.

use super::connection::ArenaId;
use super::handle::{Access, ArenaHandle};
use super::probes::RecordedProbes;
use super::processes::ProcessTracker;
use crate::engine::recorder::reader::ScriptedArena;
use crate::engine::recorder::settings::Settings;
use crate::model::error::{Error, OrCannot, Result};
use crate::os::procfs;
use crate::os::sys::launch;
use crate::os::target::Scope;
use crate::symbols::binaries::variable;
use flat_recorder::layout::{RUNS, VARIABLE};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant};

/// How often leases and heartbeats are renewed, and the arenas that have a keeper are read.
const BEAT: Duration = Duration::from_millis(100);
/// The pause while a keeper may be spinning for its last reading.
const ATTENTIVE: Duration = Duration::from_millis(1);
/// After a search for processes, the next waits this many times as long as that took.
const REST_PER_WORK: u32 = 20;

pub(super) struct Recording {
    pub settings: Settings,
    pub probes: RecordedProbes,
    pub processes: ProcessTracker,
    /// Whether programs find this run in their environment.
    pub follows_exec: bool,
    /// The longest that a keeper has waited since this was last taken.
    pub longest_pause: Option<Duration>,
    /// `None` until recording starts, and once the target has been let go.
    scope: Option<Scope>,
    /// No keeper was waiting before this time.
    last_look: Instant,
    last_search: Instant,
    last_beat: Instant,
    /// The machine's newest task at the last search for processes.
    newest_task: Option<String>,
    next_search: Instant,
}

impl Recording {
    fn new(settings: Settings, probes: RecordedProbes, follows_exec: bool) -> Self {
        let (now, mut processes) = (Instant::now(), ProcessTracker::default());
        processes.handles.program.clone_from(&probes.program);
        Self {
            settings,
            probes,
            processes,
            follows_exec,
            longest_pause: None,
            scope: None,
            last_look: now,
            last_search: now,
            last_beat: now,
            newest_task: None,
            next_search: now,
        }
    }

    /// Claims a slot in each running process. Recording starts with [`Self::start`].
    pub fn for_running(settings: Settings, probes: RecordedProbes, scope: &Scope) -> Result<Self> {
        let mut recording = Self::new(settings, probes, false);
        for pid in scope.roots() {
            recording.processes.examine(pid, &settings)?;
        }
        recording.processes.update(scope.processes(), &settings);
        let unmeasured = &mut recording.processes.unmeasured;
        unmeasured.found_late.clear();
        for (file, reason) in std::mem::take(&mut unmeasured.unusable) {
            if recording.probes.files().any(|wanted| wanted.id == file.id) {
                return Err(Error::Unsupported(reason));
            }
        }
        Ok(recording)
    }

    /// Gives the command an arena, which it and the programs that it starts find by themselves.
    pub fn for_command(
        settings: Settings,
        probes: RecordedProbes,
        command: &mut Command,
    ) -> Result<Self> {
        let outer = variable(command, VARIABLE).unwrap_or_default();
        let mut runs =
            Vec::from_iter(outer.to_string_lossy().split_whitespace().map(str::to_owned));
        if runs.len() >= RUNS {
            return Err(Error::Limit(format!(
                "{VARIABLE} names {RUNS} runs already, which is the limit"
            )));
        }
        let handle = ArenaHandle::create(&settings, probes.program.as_ref())?;
        let inode =
            handle.file().metadata().or_cannot("examine the recorder's shared memory")?.ino();
        runs.push(format!("{}:{}:{inode}", std::process::id(), handle.file().as_raw_fd()));
        command.env(VARIABLE, runs.join(" "));
        launch::pass_on(command, handle.file());
        let mut recording = Self::new(settings, probes, true);
        recording.processes.handles.open.insert(ArenaId::Inherited, handle);
        Ok(recording)
    }

    pub fn start(&mut self, scope: Scope) {
        let inherited = self.processes.handles.open.get_mut(&ArenaId::Inherited);
        if let Some(arena) = inherited.and_then(|handle| handle.scripted.as_mut()) {
            arena.set_members(&scope.roots());
        }
        self.scope = Some(scope);
        self.renew();
    }

    /// Returns how long it may be left alone.
    pub fn poll(&mut self) -> Duration {
        if self.scope.is_none() {
            return BEAT;
        }
        let start = Instant::now();
        self.answer_keepers();
        let rest = (start.elapsed() * 4).clamp(ATTENTIVE, 5 * ATTENTIVE);
        let is_beat_due = self.last_beat.elapsed() >= BEAT;
        if start >= self.next_search && (is_beat_due || self.may_have_private_fork()) {
            self.search_for_processes();
        }
        if is_beat_due {
            self.renew();
            self.read_urgent_arenas();
        }
        if self.processes.connections().any(|connection| connection.may_wait()) {
            rest
        } else {
            BEAT.saturating_sub(self.last_beat.elapsed()) + ATTENTIVE
        }
    }

    /// With private arenas, a fork has one of its own, and must be found before it exits.
    fn may_have_private_fork(&self) -> bool {
        let mut arenas = self.processes.handles.open.keys();
        arenas.any(|id| matches!(id, ArenaId::Private { .. }))
            && procfs::newest_task() != self.newest_task
    }

    /// Reads the arenas of the keepers that are ending, and lets those go on.
    fn answer_keepers(&mut self) {
        let (settings, start) = (self.settings, Instant::now());
        let mut keepers = self.processes.connections().filter(|connection| connection.may_wait());
        let is_any_waiting = keepers.any(|keeper| keeper.request(&settings).is_some());
        drop(keepers);
        if is_any_waiting {
            self.answer_waiting_keepers();
        }
        self.last_look = start;
    }

    fn answer_waiting_keepers(&mut self) {
        // A keeper's forks must be known while they are still its children, so that one can take over.
        self.search_for_processes();
        let (settings, last_look) = (self.settings, self.last_look);
        let mut handles = std::mem::take(&mut self.processes.handles);
        for keeper in self.processes.connections().filter(|connection| connection.may_wait()) {
            let Some(request) = keeper.request(&settings) else { continue };
            if let Some(handle) = handles.open.get_mut(&keeper.arena_id) {
                // The process that it was last read through may have gone.
                handle.read_through(&keeper.arena);
                handle.scripted.iter_mut().for_each(ScriptedArena::collect);
                handle.read(&settings, &mut |text| self.probes.wants(text));
            }
            let pause = keeper.answer(request, last_look.elapsed(), &settings);
            self.longest_pause = self.longest_pause.max(Some(pause));
        }
        self.processes.handles = handles;
        self.processes.appoint_keepers();
    }

    fn search_for_processes(&mut self) {
        let (start, newest) = (Instant::now(), procfs::newest_task());
        let pids = match &self.scope {
            Some(scope) if newest != self.newest_task => scope.processes(),
            _ => Vec::new(),
        };
        let known = self.processes.pids().count();
        self.processes.update(pids, &self.settings);
        if self.processes.pids().count() > known {
            // A fork that is found only now may have been waiting since the search before.
            self.last_look = self.last_look.min(self.last_search);
        }
        self.last_search = start;
        self.renew_connections();
        self.newest_task = newest;
        self.next_search = Instant::now() + start.elapsed() * REST_PER_WORK;
    }

    fn renew(&mut self) {
        self.last_beat = Instant::now();
        self.settings.heartbeat += 1;
        for handle in self.processes.handles.open.values() {
            handle.beat(&self.settings);
        }
        self.renew_connections();
    }

    fn renew_connections(&mut self) {
        for connection in self.processes.connections() {
            connection.renew(&self.settings);
        }
    }

    /// An arena with a file outlives its processes, so between reports only new functions matter there.
    fn read_urgent_arenas(&mut self) {
        for handle in self.processes.handles.open.values_mut() {
            if handle.access == Access::Keeper || handle.scripted.is_none() && handle.has_grown() {
                handle.read(&self.settings, &mut |text| self.probes.wants(text));
            }
        }
    }

    /// Reads what has been recorded up to now. The last time, it also lets the target go.
    pub fn read_all(&mut self, is_final: bool) {
        self.answer_keepers();
        if is_final {
            self.newest_task = None;
            self.search_for_processes();
            // Once it is released, a keeper no longer waits for a last reading.
            self.read_urgent_arenas();
            self.release();
            // Calls that are merely in mid-flight get to end, rather than count as unfinished.
            std::thread::sleep(ATTENTIVE);
        }
        if !is_final {
            self.processes.handles.scripted().into_iter().for_each(ScriptedArena::restart_slowest);
        }
        // The order matters: the clean exit of whatever has gone must be read.
        self.processes.retire(&self.settings);
        for handle in self.processes.handles.open.values_mut() {
            handle.read(&self.settings, &mut |text| self.probes.wants(text));
        }
    }

    fn release(&mut self) {
        self.scope = None;
        for connection in self.processes.connections() {
            connection.release(&self.settings);
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.release();
        for handle in self.processes.handles.open.values() {
            handle.wipe(&self.settings);
        }
    }
}
