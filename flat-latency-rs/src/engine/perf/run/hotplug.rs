//! Notices the CPUs that come online during a run.

use crate::model::error::Result;
use crate::os::procfs;
use crate::os::target::Scope;

pub(super) struct OnlineCpus {
    /// The CPUs that have been online ever since the present sampler attached.
    watched: Vec<u32>,
    /// The CPUs that were online at the latest look.
    latest: Vec<u32>,
}

impl OnlineCpus {
    pub fn now() -> Result<Self> {
        let online = procfs::online_cpus()?;
        Ok(Self { watched: online.clone(), latest: online })
    }

    /// A CPU that the target may use, and that has no events.
    pub fn find_new(&mut self, scope: &Scope) -> Option<u32> {
        self.latest = procfs::online_cpus().ok()?;
        self.watched.retain(|cpu| self.latest.contains(cpu));
        self.latest.iter().copied().find(|cpu| !self.watched.contains(cpu) && scope.may_use(*cpu))
    }

    /// A new sampler is about to attach to every CPU that is online.
    pub fn take_in(&mut self, scope: &mut Scope) {
        self.watched.clone_from(&self.latest);
        if let Scope::Everything(cpus) = scope {
            cpus.clone_from(&self.latest);
        }
    }
}
