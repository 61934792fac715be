//! The in-process engine: it switches on the recorder that `flat` links into a program, and reads
//! its histograms. `docs/in-process.md` has the protocol.

mod discover;
mod family;
pub(crate) mod harvest;
mod link;
mod rows;
mod settings;
mod store;
mod words;

pub(crate) use discover::has_recorder;

use crate::binaries::variable;
use crate::error::{Context, Error, Result};
use crate::plan::Plan;
use crate::procfs;
use crate::report::Report;
use crate::resolve::some_of;
use crate::sys::launch;
use crate::target::Scope;
use family::Family;
use flat::__private::calibrate;
use flat::__private::layout::{RUNS, VARIABLE};
use link::{Phase, is_filtered};
use rows::Rows;
use settings::Settings;
use std::collections::BTreeSet;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant};
use store::Store;

/// How often leases and heartbeats are renewed, and private arenas read.
const BEAT: Duration = Duration::from_millis(100);
/// The pause while a target may be spinning for an answer.
const ATTENTIVE: Duration = Duration::from_millis(1);
/// A chore that is repeated without pause takes at most this fraction of a CPU.
const REST_PER_WORK: u32 = 20;

/// Sets up what a run needs, and returns whether the clock is the CPU's counter and what a call costs.
pub(crate) fn rehearse() -> Result<(bool, u64)> {
    let settings = Settings::new(true);
    Store::create(&settings)?;
    Ok((settings.clock.is_counter(), calibrate(&settings.header()).1))
}

pub(crate) struct Recorder {
    settings: Settings,
    rows: Rows,
    family: Family,
    shared: Vec<Store>,
    /// `None` until the target is known, and once it has been let go.
    scope: Option<Scope>,
    /// Whether programs find this run in their environment.
    follows_exec: bool,
    /// The processes that keep their figures in their own memory.
    private: BTreeSet<u32>,
    last_beat: Instant,
    /// The newest task at the last search for processes, and when the next may be.
    search: (Option<String>, Instant),
    /// As of the last report.
    lapses: u64,
    farewells: u64,
}

impl Recorder {
    fn new(plan: &Plan, descendants: bool, follows_exec: bool) -> Self {
        let (settings, now) = (Settings::new(descendants), Instant::now());
        Self {
            settings,
            rows: Rows::new(plan, &settings),
            family: Family::default(),
            shared: Vec::new(),
            scope: None,
            follows_exec,
            private: BTreeSet::new(),
            last_beat: now,
            search: (None, now),
            lapses: 0,
            farewells: 0,
        }
    }

    /// Claims a slot in each running process. Recording starts with [`Self::switch_on`].
    pub fn attach(plan: &Plan, scope: &Scope) -> Result<Self> {
        let mut recorder = Self::new(plan, scope.has_descendants(), false);
        for pid in scope.roots() {
            recorder.family.examine(pid, &recorder.settings)?;
        }
        recorder.family.update(scope.processes(), &recorder.settings);
        recorder.family.gaps.found_late.clear();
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
        let store = Store::create(&recorder.settings)?;
        let inode =
            store.file().metadata().or_cannot("examine the recorder's shared memory")?.ino();
        runs.push(format!("{}:{}:{inode}", std::process::id(), store.file().as_raw_fd()));
        command.env(VARIABLE, runs.join(" "));
        launch::pass_on(command, store.file());
        recorder.shared.push(store);
        Ok(recorder)
    }

    pub fn switch_on(&mut self, scope: &Scope) {
        self.scope = Some(Scope::of_survivors(scope.roots(), scope.has_descendants()));
        self.private.extend(self.family.pids().filter(|pid| is_filtered(*pid)));
        self.renew();
    }

    pub fn summary(&self) -> String {
        format!("{} (in-process engine)", self.rows.summary())
    }

    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.family.pids()
    }

    /// Returns how long it may be left alone.
    pub fn poll(&mut self) -> Duration {
        if self.scope.is_none() {
            return BEAT;
        }
        let start = Instant::now();
        let is_awaited = self.answer();
        let rest = (start.elapsed() * 4).clamp(ATTENTIVE, 5 * ATTENTIVE);
        let is_due = self.last_beat.elapsed() >= BEAT;
        // A fork of a process with a private arena has to be found before it exits.
        let may_have_forked = || !self.private.is_empty() && procfs::newest_task() != self.search.0;
        if start >= self.search.1 && (is_due || may_have_forked()) {
            self.search_for_processes();
        }
        if is_due {
            self.renew();
            self.read(false);
        }
        if is_awaited { rest } else { BEAT.saturating_sub(self.last_beat.elapsed()) + ATTENTIVE }
    }

    /// Returns whether any target may come to wait for an answer.
    fn answer(&mut self) -> bool {
        let mut is_awaited = false;
        for (pid, link) in self
            .family
            .links()
            .filter(|(_, link)| matches!(link.phase, Phase::Connecting | Phase::Private))
        {
            self.shared.extend(link.answer(&self.settings, &mut |text| self.rows.wants(text)));
            let has_left_figures =
                link.phase == Phase::Finished && !link.private.harvest.functions.is_empty();
            self.private.extend((link.phase == Phase::Private || has_left_figures).then_some(pid));
            is_awaited |= matches!(link.phase, Phase::Connecting | Phase::Private);
        }
        is_awaited
    }

    fn search_for_processes(&mut self) {
        let (start, newest) = (Instant::now(), procfs::newest_task());
        let pids = self
            .scope
            .iter()
            .flat_map(|scope| if newest == self.search.0 { Vec::new() } else { scope.processes() });
        self.family.update(pids.collect(), &self.settings);
        self.renew_links();
        // A command's arena stays, for programs that have yet to start.
        for mut store in
            self.shared.extract_if(usize::from(self.follows_exec).., |store| store.is_abandoned())
        {
            store.read(&self.settings, &mut |_| true);
            self.family.departed.merge(&store.harvest);
        }
        self.search = (newest, Instant::now() + start.elapsed() * REST_PER_WORK);
    }

    fn renew(&mut self) {
        self.last_beat = Instant::now();
        self.settings.heartbeat += 1;
        self.shared.iter().for_each(|store| store.beat(&self.settings));
        self.renew_links();
    }

    fn renew_links(&mut self) {
        self.family.links().for_each(|(_, link)| link.renew(&self.settings));
    }

    /// Shared arenas outlive their processes, so between reports only new functions matter there.
    fn read(&mut self, everything: bool) {
        let is_wanted = &mut |text: &str| self.rows.wants(text);
        for store in self.shared.iter_mut().filter(|store| everything || store.has_grown()) {
            store.read(&self.settings, is_wanted);
        }
        for (_, link) in
            self.family.links().filter(|(_, link)| everything || link.phase == Phase::Private)
        {
            link.read_private(&self.settings, is_wanted);
        }
    }

    fn release(&mut self) {
        self.scope = None;
        self.family.links().for_each(|(_, link)| link.release(&self.settings));
    }

    /// Reads what has been recorded up to now, for [`Self::report`].
    pub fn collect(&mut self, is_final: bool) {
        if is_final {
            self.search.0 = None;
            self.search_for_processes();
            self.answer();
            self.release();
            // Calls that are merely in mid-flight get to end, rather than count as unfinished.
            std::thread::sleep(ATTENTIVE);
        }
        self.answer();
        // In this order, so that the farewell of whatever has gone is read.
        self.family.retire();
        self.read(true);
    }

    pub fn report(&mut self, is_final: bool, report: &mut Report) {
        let mut all = self.family.departed.clone();
        self.family.departed.forget_extremes();
        for store in
            self.shared.iter_mut().chain(self.family.links().map(|(_, link)| &mut link.private))
        {
            all.merge(&store.harvest);
            if !is_final {
                store.forget_extremes();
            }
        }
        if all.lapses > std::mem::replace(&mut self.lapses, all.lapses) {
            report.coverage.warnings.push("flat-probe was stopped for seconds, so the target stopped recording: calls in that time are unmeasured".into());
        }
        let unexplained = &mut self.family.gaps.vanished;
        let explained = all.farewells.saturating_sub(self.farewells).min(unexplained.len() as u64);
        self.farewells += explained;
        if explained == unexplained.len() as u64 {
            unexplained.clear();
        }
        self.rows.report(&all, &self.settings, is_final, report);
        self.family.finder.files.iter().for_each(|file| report.coverage.add_file(file));
        self.report_gaps(report);
    }

    fn report_gaps(&mut self, report: &mut Report) {
        let mut gaps = std::mem::take(&mut self.family.gaps);
        if self.follows_exec {
            (gaps.executed, gaps.vanished, gaps.has_reaped_children) = Default::default();
        }
        let alive = Vec::from_iter(self.family.pids());
        let private =
            BTreeSet::from_iter(self.private.iter().copied().filter(|pid| alive.contains(pid)));
        for (pids, what) in [
            (
                std::mem::replace(&mut self.private, private),
                "keeps its figures in its own memory, because of a seccomp filter or a slow answer: a crash or `_exit`, of a fork too, loses the last 100 ms",
            ),
            (
                gaps.cut_short,
                "ended before its last figures were read: up to 100 ms of calls are unmeasured",
            ),
            (
                gaps.executed,
                "ran exec: the new program is unmeasured until it is found, if it is. `-- CMD` follows exec",
            ),
            (
                BTreeSet::from_iter(gaps.vanished),
                "ended, perhaps abruptly: if it ran exec first, that program is unmeasured. `-- CMD` follows exec",
            ),
            (
                gaps.found_late,
                "started a program or loaded a library, whose calls before it was found are unmeasured",
            ),
        ] {
            let pids = Vec::from_iter(pids.iter().map(u32::to_string));
            report
                .coverage
                .warnings
                .extend((!pids.is_empty()).then(|| format!("process {} {what}", some_of(&pids))));
        }
        if gaps.has_reaped_children && self.settings.has_descendants() {
            report.coverage.warnings.push("children of the target have come and gone: forks are counted, but a program that one ran by exec may be unmeasured. `-- CMD` follows exec".into());
        }
        report.coverage.warnings.extend(
            gaps.refusals
                .iter()
                .take(3)
                .map(|cause| format!("a descendant may be unmeasured: {cause}")),
        );
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.release();
        self.shared.iter().for_each(Store::wipe);
    }
}
