//! Whether the target was short of CPU in ways that its own events cannot show: held back by a
//! cgroup's limit, or left in a run queue after a wake-up from outside it.

use crate::analysis::explain::Waited;
use crate::os::kernel::cgroup;
use crate::os::{procfs, sys};
use crate::results::report::Throttling;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// How often the target's cgroups are looked for, since a command may move into one.
const SEARCH_EVERY: u64 = 100_000_000;
/// How many of its processes are looked at.
const PROCESSES: usize = 16;
const THREADS: usize = 64;

#[derive(Default)]
pub(super) struct CpuPressure {
    /// Each thread's waits at the last search, by the scheduler's account and by ours.
    threads: BTreeMap<u32, (u64, Waited)>,
    /// Since the last report: the waits for a CPU that only the scheduler saw, and the blocked time that may hold them.
    unseen: i64,
    unsplit: u64,
    /// Each cgroup, with its counts at the last report or when it was found.
    cgroups: BTreeMap<PathBuf, [u64; 2]>,
    searched: u64,
    /// Whether a process was in a cgroup that cannot be seen from here.
    is_hidden: bool,
}

impl CpuPressure {
    pub fn search(
        &mut self,
        processes: impl Iterator<Item = u32>,
        threads: impl Iterator<Item = (u32, Waited)>,
    ) {
        if sys::now() - self.searched < SEARCH_EVERY {
            return;
        }
        let found = Vec::from_iter(processes.take(PROCESSES).map(cgroup::limiting));
        self.is_hidden |= found.contains(&None);
        for directory in found.into_iter().flatten().flatten() {
            if !self.cgroups.contains_key(&directory) {
                self.cgroups
                    .extend(cgroup::throttling(&directory).map(|counts| (directory, counts)));
            }
        }
        let account = |(tid, waited)| Some((tid, (procfs::run_delay(tid)?, waited)));
        let earlier = std::mem::replace(
            &mut self.threads,
            threads.take(THREADS).filter_map(account).collect(),
        );
        for ((delay, waited), (old_delay, old)) in
            self.threads.iter().filter_map(|(tid, now)| Some((now, earlier.get(tid)?)))
        {
            self.unseen += delay.saturating_sub(*old_delay) as i64
                - waited.for_cpu.saturating_sub(old.for_cpu) as i64;
            self.unsplit += waited.unsplit.saturating_sub(old.unsplit);
        }
        self.searched = sys::now();
    }

    /// The unseen waits for a CPU since the last time, if they may be much of what counts as blocked.
    pub fn take_queued(&mut self) -> Option<u64> {
        let (unseen, unsplit) =
            (std::mem::take(&mut self.unseen).max(0) as u64, std::mem::take(&mut self.unsplit));
        Some(unseen.min(unsplit)).filter(|queued| *queued > unsplit / 4 && *queued > 1_000_000)
    }

    pub fn take_is_hidden(&mut self) -> bool {
        std::mem::take(&mut self.is_hidden)
    }

    /// Returns the cgroups that were throttled since the last call.
    pub fn take(&mut self) -> Vec<Throttling> {
        let mut throttled = Vec::new();
        self.cgroups.retain(|directory, before| {
            let Some(now) = cgroup::throttling(directory) else { return false };
            let [periods, throttled_ns] =
                [0, 1].map(|index| now[index].saturating_sub(before[index]));
            if periods > 0 {
                let cgroup = directory.to_string_lossy().into_owned();
                throttled.push(Throttling { cgroup, periods, throttled_ns });
            }
            *before = now;
            true
        });
        throttled
    }
}
