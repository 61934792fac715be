//! Whether a CPU limit has held the target back.

use crate::kernel::cgroup;
use crate::report::Throttling;
use crate::sys;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// How often the target's cgroups are looked for, since a command may move into one.
const SEARCH_EVERY: u64 = 100_000_000;
/// How many of its processes are looked at.
const PROCESSES: usize = 16;

/// Each cgroup, with its counts at the last report or when it was found.
#[derive(Default)]
pub(super) struct Limits {
    cgroups: BTreeMap<PathBuf, [u64; 2]>,
    searched: u64,
}

impl Limits {
    pub fn search(&mut self, processes: impl Iterator<Item = u32>) {
        if sys::now() - self.searched < SEARCH_EVERY {
            return;
        }
        for directory in processes.take(PROCESSES).flat_map(cgroup::limiting) {
            if !self.cgroups.contains_key(&directory) {
                self.cgroups
                    .extend(cgroup::throttling(&directory).map(|counts| (directory, counts)));
            }
        }
        self.searched = sys::now();
    }

    /// Those that were throttled since the last time.
    pub fn take(&mut self) -> Vec<Throttling> {
        let mut throttled = Vec::new();
        self.cgroups.retain(|directory, before| {
            let Some(now) = cgroup::throttling(directory) else { return false };
            let [periods, throttled_ns] =
                [0, 1].map(|index| now[index].saturating_sub(before[index]));
            throttled.extend((periods > 0).then(|| Throttling {
                cgroup: directory.to_string_lossy().into_owned(),
                periods,
                throttled_ns,
            }));
            *before = now;
            true
        });
        throttled
    }
}
