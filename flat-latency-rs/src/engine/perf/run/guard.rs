//! Takes the probes out of a file before it is overwritten in place.
//!
//! A uprobe is an offset in an inode. Once other code is at that offset, Linux 6.12 and earlier put
//! the breakpoint into the middle of some instruction, and the program crashes. A read lease makes
//! whoever opens the file for writing wait until the probes are gone.

use crate::os::sys;
use crate::os::sys::lease::Lease;
use crate::plan::{Place, Plan, Site};
use crate::symbols::binaries::OpenFile;
use std::collections::BTreeSet;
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
    /// The longest that a writer has waited since this was last taken.
    pub longest_pause: Option<Duration>,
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

    /// The files that are being overwritten. Their writers wait until each is released.
    pub fn take_breaches(&mut self, now: u64) -> Vec<Breach> {
        let since = std::mem::replace(&mut self.checked, now);
        let breached = self.all.extract_if(.., |guard| guard.is_breached());
        breached.map(|guard| Breach { guard, since }).collect()
    }

    /// Lets the writer go on.
    pub fn release(&mut self, breach: Breach) {
        if breach.guard.lease.is_some() {
            let pause = Duration::from_nanos(sys::now().saturating_sub(breach.since));
            self.longest_pause = self.longest_pause.max(Some(pause));
        }
    }
}

pub(super) struct Breach {
    guard: FileGuard,
    /// The earliest that the writer may have begun to wait.
    since: u64,
}

impl Breach {
    pub fn file_name(&self) -> String {
        self.guard.file.name()
    }

    /// The probes that have a site in the file.
    pub fn probes_of(&self, plan: &Plan) -> Vec<usize> {
        let mut probes = BTreeSet::new();
        for site in &plan.sites {
            if matches!(&site.place, Place::User { file, .. } if file.id == self.guard.file.id) {
                probes.extend(site.actions.iter().map(|action| action.probe));
            }
        }
        Vec::from_iter(probes)
    }
}
