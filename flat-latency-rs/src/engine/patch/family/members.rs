//! Which processes belong to a run. Nothing tells the tool of a fork, so it looks at `/proc`.

use crate::engine::patch::home::Home;
use crate::os::stopping::{Memory, Sleepers};
use crate::os::{procfs, sys};
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

pub(super) struct Member {
    start_time: u64,
    /// The inode of the home that it has mapped.
    pub home: Option<u64>,
    /// With `--no-inherit`, a fork is known only so that its patches can be taken out.
    pub is_measured: bool,
    pub waits_at_exec: bool,
    /// Whether it has every library patched, and waits for the tool at the next that matters.
    pub waits_for_libraries: bool,
    pub sleepers: Sleepers,
    /// It is not surveyed again before this.
    pub next_try: Instant,
    cpu_time: Duration,
    faults_of_children: u64,
}

pub(super) struct Members {
    known: BTreeMap<u32, Member>,
    /// Every process that has been looked at.
    seen: HashSet<u32>,
    newest_task: Option<String>,
    has_descendants: bool,
    /// What they have used since it was last taken, and whether some of that went unseen.
    cpu_time: Duration,
    has_lost_any: bool,
}

impl Members {
    pub fn new(has_descendants: bool) -> Self {
        Self {
            known: BTreeMap::new(),
            newest_task: procfs::newest_task(),
            seen: procfs::other_processes().into_iter().collect(),
            has_descendants,
            cpu_time: Duration::ZERO,
            has_lost_any: false,
        }
    }

    pub fn add(&mut self, pid: u32) {
        let Some(stat) = procfs::stat(pid) else { return };
        self.seen.insert(pid);
        self.known.entry(pid).or_insert(Member {
            start_time: stat.start_time,
            home: None,
            is_measured: true,
            waits_at_exec: false,
            waits_for_libraries: false,
            sleepers: Sleepers::default(),
            next_try: Instant::now(),
            cpu_time: Duration::ZERO,
            faults_of_children: stat.faults_of_children,
        });
    }

    pub fn get_mut(&mut self, pid: u32) -> Option<&mut Member> {
        self.known.get_mut(&pid)
    }

    /// Any of them may have loaded a library unseen.
    pub fn doubt_libraries(&mut self) {
        for member in self.known.values_mut() {
            member.waits_for_libraries = false;
        }
    }

    pub fn has_home(&self, pid: u32) -> bool {
        self.known.get(&pid).is_some_and(|member| member.home.is_some())
    }

    /// An id that has come to be another process's is left out.
    pub fn all(&self) -> Vec<u32> {
        let is_same = |(pid, member): &(&u32, &Member)| {
            procfs::stat(**pid).is_some_and(|stat| stat.start_time == member.start_time)
        };
        self.known.iter().filter(is_same).map(|(pid, _)| *pid).collect()
    }

    pub fn measured(&self) -> Vec<u32> {
        self.known.iter().filter(|(_, member)| member.is_measured).map(|(pid, _)| *pid).collect()
    }

    /// Those that have this home, the youngest first.
    pub fn in_home(&self, inode: u64) -> Vec<u32> {
        let mut found = Vec::from_iter(self.known.iter().filter(|(_, it)| it.home == Some(inode)));
        found.sort_by_key(|(pid, member)| std::cmp::Reverse((member.start_time, **pid)));
        found.into_iter().map(|(pid, _)| *pid).collect()
    }

    /// Adds the processes that have appeared since the last time, and returns the measured ones.
    pub fn discover(&mut self, homes: &BTreeMap<u64, Home>) -> Vec<u32> {
        let newest = procfs::newest_task();
        // An id is taken a moment before its process shows in `/proc`, so the newest is checked again.
        let is_shown =
            |id: &String| id.parse().is_ok_and(|id| self.seen.contains(&id) || !is_process(id));
        if newest == self.newest_task && newest.as_ref().is_some_and(is_shown) {
            return Vec::new();
        }
        self.newest_task = newest;
        self.scan(homes)
    }

    /// The same, without trusting that no task has been made.
    pub fn scan(&mut self, homes: &BTreeMap<u64, Home>) -> Vec<u32> {
        let present = HashSet::from_iter(procfs::other_processes());
        let new =
            present.difference(&self.seen).filter_map(|pid| Some((procfs::stat(*pid)?, *pid)));
        let mut new = Vec::from_iter(new);
        // Parents come first.
        new.sort_by_key(|(stat, pid)| (stat.start_time, *pid));
        self.seen = present;

        let mut measured = Vec::new();
        for (stat, pid) in new {
            self.known.remove(&pid);
            let parent = self.known.get(&stat.parent);
            // A daemon has lost its parent, and shows by its home. One that cannot be read is taken
            // to have its parent's.
            let home = home_of(pid, homes).unwrap_or(parent.and_then(|parent| parent.home));
            if home.is_none() && !(parent.is_some() && self.has_descendants) {
                continue;
            }
            let relative = self.known.values().find(|other| home.is_some() && other.home == home);
            let waits = relative.map(|it| (it.waits_at_exec, it.waits_for_libraries));
            self.add(pid);
            let Some(member) = self.known.get_mut(&pid) else { continue };
            (member.waits_at_exec, member.waits_for_libraries) = waits.unwrap_or_default();
            (member.home, member.is_measured) = (home, self.has_descendants);
            measured.extend(member.is_measured.then_some(pid));
        }
        measured
    }

    /// Finds which home the process has now.
    pub fn locate<'a>(&mut self, pid: u32, homes: &'a BTreeMap<u64, Home>) -> Option<&'a Home> {
        let member = self.known.get_mut(&pid)?;
        member.home = home_of(pid, homes).unwrap_or(member.home);
        homes.get(&member.home?)
    }

    /// Whether the process has not run `exec` since it got its home. It is quicker than [`Self::locate`].
    pub fn is_at_home(&self, pid: u32, homes: &BTreeMap<u64, Home>) -> bool {
        let Some(home) = self.known.get(&pid).and_then(|member| homes.get(&member.home?)) else {
            return false;
        };
        // A process that has closed its memory to us goes on recording.
        Memory::open(pid).map_or(true, |memory| home.is_in(&memory))
    }

    /// Adds up CPU time, and forgets those that have exited. Returns the processes that have reaped
    /// a child which could have run another program unseen.
    pub fn sample(&mut self) -> Vec<u32> {
        let mut unwatched = Vec::new();
        self.known.retain(|&pid, member| {
            let Some(stat) = procfs::stat(pid).filter(|stat| stat.start_time == member.start_time)
            else {
                self.has_lost_any = true;
                return false;
            };
            if !member.is_measured {
                return true;
            }
            if let Some(used) = sys::cpu_time(pid) {
                self.cpu_time += used.saturating_sub(std::mem::replace(&mut member.cpu_time, used));
            }
            let faults = std::mem::replace(&mut member.faults_of_children, stat.faults_of_children);
            if faults != stat.faults_of_children && self.has_descendants {
                self.has_lost_any = true;
                unwatched.extend((!member.waits_at_exec).then_some(pid));
            }
            !stat.is_dead || procfs::is_alive(procfs::live_thread(pid))
        });
        unwatched
    }

    /// The nanoseconds of CPU time since the last call. That of a process which has gone is not
    /// known, and one CPU then counts as busy throughout.
    pub fn take_cpu_time(&mut self, elapsed: u64) -> u64 {
        let least = if std::mem::take(&mut self.has_lost_any) { elapsed } else { 0 };
        least.max(std::mem::take(&mut self.cpu_time).as_nanos() as u64)
    }
}

fn is_process(id: u32) -> bool {
    procfs::process_of(id) == Some(id)
}

/// The outer `None` means that the process's mappings cannot be read.
fn home_of(pid: u32, homes: &BTreeMap<u64, Home>) -> Option<Option<u64>> {
    let mappings = procfs::all_mappings(pid).ok()?;
    let mut inodes = mappings.iter().filter(|it| it.is_patch_home()).map(|it| it.file.inode);
    Some(inodes.find(|inode| homes.contains_key(inode)))
}
