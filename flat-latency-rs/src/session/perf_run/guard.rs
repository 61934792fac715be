//! Takes the probes out of a file before it is overwritten in place.
//!
//! A uprobe is an offset in an inode. Once other code is at that offset, Linux 6.12 and earlier put
//! the breakpoint into the middle of some instruction, and the program crashes. A read lease makes
//! whoever opens the file for writing wait until the probes are gone.

use super::PerfRun;
use crate::analysis::Analysis;
use crate::os::sys;
use crate::os::sys::lease::Lease;
use crate::plan::{Place, Site};
use crate::results::report::Unmeasured;
use crate::symbols::binaries::OpenFile;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

struct FileGuard {
    file: Arc<OpenFile>,
    /// A file system may have no leases. A change is then noticed only afterwards.
    lease: Option<Lease>,
    version: Option<(u64, i64, i64)>,
}

fn version(file: &OpenFile) -> Option<(u64, i64, i64)> {
    file.file.metadata().ok().map(|found| (found.size(), found.mtime(), found.mtime_nsec()))
}

impl FileGuard {
    fn is_breached(&self) -> bool {
        match &self.lease {
            Some(lease) => lease.is_wanted(),
            None => version(&self.file) != self.version,
        }
    }
}

#[derive(Default)]
pub(super) struct FileGuards {
    all: Vec<FileGuard>,
    /// When they were last checked.
    checked: u64,
}

impl FileGuards {
    pub fn add<'a>(&mut self, sites: impl IntoIterator<Item = &'a Site>) {
        for site in sites {
            if let Place::User { file, .. } = &site.place
                && self.all.iter().all(|guard| guard.file.id != file.id)
            {
                let (lease, version) = (Lease::take(&file.file), version(file));
                self.all.push(FileGuard { file: Arc::clone(file), lease, version });
            }
        }
        self.checked = self.checked.max(sys::now());
    }
}

impl<A: Analysis> PerfRun<A> {
    pub(super) fn leave_overwritten_files(&mut self, now: u64) {
        let since = std::mem::replace(&mut self.guards.checked, now);
        let breached = Vec::from_iter(self.guards.all.extract_if(.., |guard| guard.is_breached()));
        for guard in breached {
            let is_in_it = |site: &&Site| matches!(&site.place, Place::User { file, .. } if file.id == guard.file.id);
            let actions = self.plan.sites.iter().filter(is_in_it).flat_map(|site| &site.actions);
            let mut probes = Vec::from_iter(actions.map(|action| action.probe));
            probes.sort_unstable();
            probes.dedup();
            let reason = format!(
                "{} was opened for writing, so its probes were detached, and later calls are not counted: start a new run after each build",
                guard.file.name()
            );
            if !probes.is_empty() {
                self.unmeasured
                    .push(Unmeasured { probes: self.names_of_measured(&probes), reason });
            }
            self.detach(&probes, true);
            if guard.lease.is_some() {
                self.pauses.push(Duration::from_nanos(sys::now().saturating_sub(since)));
            }
        }
    }
}
