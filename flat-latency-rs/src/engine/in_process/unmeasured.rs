//! What a report must say about processes that were not fully measured.

use crate::model::phrases::some_of;
use crate::model::warning::{Warning, WarningCode};
use crate::symbols::binaries::OpenFile;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct UnmeasuredProcesses {
    /// Found only after they had started a program or loaded a library.
    pub found_late: BTreeSet<u32>,
    pub executed: BTreeSet<u32>,
    /// Gone with an arena that had not been read to the end.
    pub cut_short: BTreeSet<u32>,
    /// One entry for each connection that ended with no clean exit seen, as after an `exec` and an exit.
    pub vanished: Vec<u32>,
    pub has_reaped_children: bool,
    /// The processes whose children have ended, and whose forks each get an arena of their own.
    pub with_private_forks: BTreeSet<u32>,
    pub refusals: BTreeSet<String>,
    /// The files whose recorders cannot be used, each with the reason.
    pub unusable: Vec<(Arc<OpenFile>, String)>,
}

pub(super) fn why_unloadable(file: &OpenFile) -> String {
    format!(
        "{} was built with an earlier flat and opened with dlopen, so switching its recorder on could corrupt the process: rebuild it, or start the program with `-- CMD`",
        file.name()
    )
}

pub(super) fn why_unscripted(file: &OpenFile) -> String {
    format!(
        "{} was built with an earlier flat, whose recorder keeps only one histogram for each function: rebuild it",
        file.name()
    )
}

impl UnmeasuredProcesses {
    pub fn add_unusable(&mut self, file: Arc<OpenFile>, why: fn(&OpenFile) -> String) {
        if self.unusable.iter().all(|(known, _)| known.id != file.id) {
            let reason = why(&file);
            self.unusable.push((file, reason));
        }
    }

    pub fn warnings(self) -> Vec<Warning> {
        let about = |pids: &BTreeSet<u32>, what: &str| {
            let pids = Vec::from_iter(pids.iter().map(u32::to_string));
            (!pids.is_empty()).then(|| format!("process {} {what}", some_of(&pids)))
        };
        let certain = [
            about(
                &self.cut_short,
                "ended before its last figures were read: up to 100 ms of calls are unmeasured. With `-- CMD`, or as root, a crash loses nothing",
            ),
            about(
                &self.executed,
                "ran exec: the new program is unmeasured until it is found, if it is. `-- CMD` follows exec",
            ),
            about(
                &self.with_private_forks,
                "was built with an earlier flat, so the calls of a fork that ended by `_exit` are unmeasured: rebuild it, start it with `-- CMD`, or use --engine perf",
            ),
            about(
                &self.found_late,
                "started a program or loaded a library, whose calls before it was found are unmeasured",
            ),
        ];
        let refusals = self
            .refusals
            .iter()
            .take(3)
            .map(|cause| format!("a descendant is unmeasured: {cause}"));
        let libraries =
            self.unusable.iter().map(|(_, reason)| format!("a library is unmeasured: {reason}"));
        let reasons = certain.into_iter().flatten().chain(refusals).chain(libraries);
        let mut warnings = Vec::from_iter(
            reasons.map(|reason| Warning::unmeasured(WarningCode::MissedProcess, reason)),
        );

        // Nothing shows that these two missed a call.
        let abrupt = "ended, perhaps abruptly: if it ran exec first, that program is unmeasured. `-- CMD` follows exec";
        if let Some(text) = about(&BTreeSet::from_iter(self.vanished), abrupt) {
            warnings.push(Warning::new(WarningCode::MaybeMissedProcess, text));
        }
        if self.has_reaped_children && self.with_private_forks.is_empty() {
            warnings.push(Warning::new(WarningCode::MaybeMissedProcess, "children of the target have come and gone: forks are counted, but a program that one ran by exec may be unmeasured. `-- CMD` follows exec"));
        }
        warnings
    }
}
