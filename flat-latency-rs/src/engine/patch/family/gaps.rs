//! What a run has missed, and the warnings that say so.

use crate::engine::file_fate::FileFate;
use crate::engine::patch::home::Trouble;
use crate::engine::patch::planning::PatchedFile;
use crate::engine::patch::process::Findings;
use crate::model::phrases::{some_calls, some_of};
use crate::model::warning::{Warning, WarningCode};
use crate::os::stopping::Failure;
use crate::symbols::binaries::FileId;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

/// Some processes, and why the first of them is here.
#[derive(Default)]
struct Processes {
    pids: BTreeSet<u32>,
    reason: String,
}

impl Processes {
    fn add(&mut self, pid: u32, reason: &dyn std::fmt::Display) {
        if self.pids.is_empty() {
            self.reason = reason.to_string();
        }
        self.pids.insert(pid);
    }

    /// Empties it, and returns the ids and the reason, if there are any.
    fn take(&mut self) -> Option<(String, String)> {
        let Self { pids, reason } = std::mem::take(self);
        let names = Vec::from_iter(pids.iter().map(u32::to_string));
        (!names.is_empty()).then(|| (some_of(&names), reason))
    }
}

/// All but the files' fates are of the present interval.
#[derive(Default)]
pub(super) struct Gaps {
    fates: HashMap<FileId, FileFate>,
    missed: Processes,
    late: Processes,
    unwatched_parents: Processes,
    with_lost_patches: Processes,
    left: Processes,
    pub lost_calls: u64,
    unanswered_waits: u64,
    has_lapsed: bool,
    is_damaged: bool,
}

impl Gaps {
    pub fn add_findings(&mut self, findings: &Findings) {
        for file in &findings.loaded {
            self.fates.entry(*file).or_default().was_mapped = true;
        }
        for file in &findings.rebuilt {
            self.fates.entry(*file).or_default().was_replaced = true;
        }
        for (file, path) in &findings.namesakes {
            self.fates.entry(*file).or_default().add_namesake(path);
        }
    }

    pub fn add_missed(&mut self, pid: u32, failure: &Failure) {
        if !matches!(failure, Failure::Gone) {
            self.missed.add(pid, failure);
        }
    }

    pub fn add_late(&mut self, pid: u32) {
        self.late.add(pid, &"");
    }

    pub fn add_unwatched_parent(&mut self, pid: u32) {
        self.unwatched_parents.add(pid, &"");
    }

    pub fn add_lost_patches(&mut self, pid: u32) {
        self.with_lost_patches.add(pid, &"");
    }

    pub fn add_left(&mut self, pid: u32, failure: &Failure) {
        if !matches!(failure, Failure::Gone) {
            self.left.add(pid, failure);
        }
    }

    pub fn add_lapse(&mut self) {
        self.has_lapsed = true;
    }

    pub fn add_trouble(&mut self, trouble: Trouble) {
        self.lost_calls = self.lost_calls.saturating_add(trouble.lost);
        self.unanswered_waits = self.unanswered_waits.saturating_add(trouble.unanswered);
        self.is_damaged |= trouble.is_damaged;
    }

    pub fn take_warnings(&mut self, files: &[Arc<PatchedFile>], is_final: bool) -> Vec<Warning> {
        let mut warnings = self.take_unmeasured();
        let may_say_unloaded = is_final && warnings.is_empty();
        let is_probed = |path: &Path| files.iter().any(|file| file.real_path == path);
        for file in files.iter().filter(|file| !file.probes.is_empty()) {
            let fate = self.fates.entry(file.open.id).or_default();
            warnings.extend(fate.warnings(
                &file.open.name(),
                &file.probes,
                is_probed,
                may_say_unloaded,
            ));
        }
        if let lost @ 1.. = std::mem::take(&mut self.lost_calls) {
            warnings.push(Warning::new(WarningCode::LostEvents, format!(
                "{} could not be recorded, since too many were under way or the recorder's memory is full: name fewer functions",
                some_calls(lost)
            )));
        }
        if let Some((pids, reason)) = self.left.take() {
            warnings.push(Warning::new(WarningCode::PatchesLeft, format!(
                "the patches stay in process {pids}, because {reason}. They record nothing and cost a few nanoseconds a call. The next run on it takes them out"
            )));
        }
        warnings
    }

    fn take_unmeasured(&mut self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |code, text: String| warnings.push(Warning::unmeasured(code, text));
        if let Some((pids, reason)) = self.missed.take() {
            warn(
                WarningCode::MissedProcess,
                format!(
                    "process {pids} could not be patched, so its calls are unmeasured: {reason}. --engine perf, as root, needs no patches"
                ),
            );
        }
        if let Some((pids, _)) = self.late.take() {
            warn(
                WarningCode::MissedProcess,
                format!(
                    "process {pids} ran a program or library before it could be patched, so its first calls are unmeasured. --engine perf, as root, sees them"
                ),
            );
        }
        if let Some((pids, _)) = self.unwatched_parents.take() {
            warn(
                WarningCode::MaybeMissedProcess,
                format!(
                    "a child of process {pids} has come and gone, and a program that it ran would be unmeasured. --engine perf, as root, sees every child"
                ),
            );
        }
        if std::mem::take(&mut self.unanswered_waits) > 0 {
            warn(WarningCode::MaybeMissedProcess, "a thread ran exec or loaded a library and could not be followed, so the new code may be unmeasured. --engine perf, as root, needs to follow nothing".into());
        }
        if let Some((pids, _)) = self.with_lost_patches.take() {
            warn(
                WarningCode::CodeMoved,
                format!(
                    "process {pids} or a debugger has overwritten some patches, so calls may be missing or wrongly paired: use --engine perf"
                ),
            );
        }
        if std::mem::take(&mut self.has_lapsed) {
            warn(WarningCode::ToolStopped, "flat-probe was stopped for seconds, so the target stopped recording: calls in that time are unmeasured".into());
        }
        if std::mem::take(&mut self.is_damaged) {
            warn(
                WarningCode::RecorderDamaged,
                "the target has overwritten the recorder's memory: these figures cannot be trusted. Use --engine perf, which keeps nothing in the target"
                    .into(),
            );
        }
        warnings
    }
}
