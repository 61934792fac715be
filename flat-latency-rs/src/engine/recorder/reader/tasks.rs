//! The threads that record in one arena: their ids here, their names, and their ends.
//!
//! A record has the ids that its thread knows itself by, which differ from ours in a container. All
//! else comes from `/proc`, so a thread that lives for less than a millisecond may have no name.

use crate::model::event::Task;
use crate::os::procfs;
use crate::os::stopping::Memory;
use flat_recorder::patch::layout::PID_BITS;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

const PID_MASK: u32 = (1 << PID_BITS) - 1;
const SWEEP_PERIOD: Duration = Duration::from_millis(100);

/// The process's id in the high half, and the thread's in the low, as a record has them.
pub(super) type RawTask = u64;

pub(super) struct KnownTask {
    pub task: Task,
    pub name: Option<String>,
    has_ended: bool,
    /// Whether a group is keyed by it, so that it is remembered after its end.
    is_pinned: bool,
}

/// What has been found out about a thread.
pub(super) enum Change {
    Named(Task, String),
    Exited(Task),
}

pub(super) struct Tasks {
    known: FxHashMap<RawTask, KnownTask>,
    /// Our id for each process that has a known thread, by its own.
    pids: FxHashMap<u32, u32>,
    /// The processes that the engine knows to record here, and when the oldest of all has started.
    members: Vec<u32>,
    oldest: u64,
    /// The names of the threads that were there at first. One may end as soon as it has made a call.
    first_names: FxHashMap<u32, String>,
    /// Whether all of the members are in another PID namespace.
    is_foreign: bool,
    /// Where patched processes keep the high half of their tasks.
    pub pid_address: Option<u64>,
    next_search: Instant,
    pub changes: Vec<Change>,
    next_sweep: Instant,
}

impl Tasks {
    pub fn new() -> Self {
        let (known, pids, members, changes) = Default::default();
        let oldest = procfs::stat(std::process::id()).map_or(0, |stat| stat.start_time);
        Self {
            known,
            pids,
            members,
            oldest,
            first_names: FxHashMap::default(),
            is_foreign: false,
            pid_address: None,
            next_search: Instant::now(),
            changes,
            next_sweep: Instant::now(),
        }
    }

    pub fn set_members(&mut self, members: &[u32]) {
        if members.is_empty() || self.members == members {
            return;
        }
        if self.members.is_empty() {
            let threads = members.iter().flat_map(|pid| procfs::threads(*pid));
            self.first_names =
                threads.filter_map(|tid| Some((tid, procfs::stat(tid)?.name))).collect();
        }
        self.members = members.to_vec();
        let living =
            Vec::from_iter(members.iter().filter_map(|pid| Some((*pid, procfs::stat(*pid)?))));
        self.oldest = living.iter().map(|(_, stat)| stat.start_time).fold(self.oldest, u64::min);
        if !living.is_empty() {
            self.is_foreign = living.iter().all(|(pid, _)| procfs::own_id(*pid) != *pid);
        }
    }

    #[inline]
    pub fn get(&mut self, raw: RawTask) -> &KnownTask {
        if !self.known.contains_key(&raw) {
            self.learn(raw);
        }
        &self.known[&raw]
    }

    /// Keeps this thread and its process's first for the rest of the run.
    pub fn pin(&mut self, raw: RawTask) {
        for raw in [raw, leader_of(raw)] {
            self.get(raw);
            self.known.entry(raw).and_modify(|known| known.is_pinned = true);
        }
    }

    /// A thread id of 0 stands for the whole process.
    pub fn has_ended(&mut self, raw: RawTask) -> bool {
        let is_whole = raw as u32 == 0;
        let Task { pid, tid } = self.get(if is_whole { leader_of(raw) } else { raw }).task;
        if is_whole { !procfs::is_running(pid) } else { !procfs::is_alive(tid) }
    }

    #[cold]
    fn learn(&mut self, raw: RawTask) {
        let own = Task { pid: (raw >> 32) as u32, tid: raw as u32 };
        let task = if own.pid > PID_MASK { self.find_in_fork(own) } else { self.find(own) };
        self.pids.insert(own.pid, task.pid);
        let first_name = self.first_names.remove(&task.tid);
        let name = procfs::stat(task.tid).map(|stat| stat.name).or(first_name);
        self.changes.extend(name.clone().map(|name| Change::Named(task, name)));
        self.known.insert(raw, KnownTask { task, name, has_ended: false, is_pinned: false });
        // A process has the name of its first thread.
        self.get(leader_of(raw));
    }

    fn find(&self, own: Task) -> Task {
        self.find_here(own).unwrap_or_else(|| self.find_in_container(own))
    }

    /// A patched fork only guesses its id. If the C library has not made it, even its thread's id is
    /// that of its parent's thread.
    fn find_in_fork(&mut self, tagged: Task) -> Task {
        let guess = self.find(Task { pid: tagged.pid & PID_MASK, ..tagged });
        let known = self.pids.get(&tagged.pid).copied();
        let pid = known.or_else(|| self.find_fork(tagged.pid, guess.pid)).unwrap_or_else(|| {
            let is_anothers = self.members.contains(&guess.pid)
                || self.pids.values().any(|pid| *pid == guess.pid);
            if is_anothers { Task::foreign_id(tagged.pid) } else { guess.pid }
        });
        if pid == guess.pid {
            return guess;
        }
        let own = procfs::threads(pid).into_iter().find(|tid| procfs::own_id(*tid) == tagged.tid);
        let is_parents = procfs::is_alive(guess.tid) || self.members.contains(&guess.tid);
        Task { pid, tid: own.unwrap_or(if is_parents { pid } else { guess.tid }) }
    }

    fn find_fork(&mut self, tagged: u32, guess: u32) -> Option<u32> {
        let address = self.pid_address?;
        let is_it = |pid: &u32| {
            Memory::open(*pid).is_ok_and(|memory| memory.words(address) == Some([tagged.into()]))
        };
        let start = Instant::now();
        if is_it(&guess) {
            return Some(guess);
        }
        // The search is in vain for each fork that has ended already, and they may be many.
        if start < self.next_search {
            return None;
        }
        let found = procfs::with_descendants(&self.members).into_iter().rfind(is_it);
        if found.is_none() {
            self.next_search = start + 20 * start.elapsed();
        }
        found
    }

    /// `None` if these do not seem to be ids of our namespace.
    fn find_here(&self, own: Task) -> Option<Task> {
        let known = self.pids.get(&own.pid).copied();
        if self.is_foreign || own.tid == 0 || own.shown_tid() == 0 {
            return None;
        }
        match procfs::stat(own.tid) {
            Some(stat) if stat.start_time < self.oldest => None,
            Some(_) => {
                Some(Task { pid: procfs::process_of(own.tid).or(known).unwrap_or(own.pid), ..own })
            }
            // The ids of a new namespace start at 1.
            None if known.is_none() && self.members.iter().all(|member| own.pid < *member) => {
                self.find_process(own.pid).is_none().then_some(own)
            }
            None => (known.unwrap_or(own.pid) == own.pid).then_some(own),
        }
    }

    fn find_in_container(&self, own: Task) -> Task {
        let pid = self.pids.get(&own.pid).copied().or_else(|| self.find_process(own.pid));
        let mut threads = pid.map(procfs::threads).unwrap_or_default().into_iter();
        let tid = threads.rfind(|tid| procfs::own_id(*tid) == own.tid);
        Task {
            pid: pid.unwrap_or(Task::foreign_id(own.pid)),
            tid: tid.unwrap_or(Task::foreign_id(own.tid)),
        }
    }

    fn find_process(&self, own_id: u32) -> Option<u32> {
        let is_it = |pid: &u32| procfs::own_id(*pid) == own_id;
        let member = self.members.iter().copied().find(is_it);
        member.or_else(|| procfs::with_descendants(&self.members).into_iter().find(is_it))
    }

    /// Looks for new names and for ends, if it is time to.
    pub fn sweep(&mut self) {
        let start = Instant::now();
        if start < self.next_sweep {
            return;
        }
        // Its last records have been read since the sweep before.
        self.known.retain(|_, known| !known.has_ended || known.is_pinned);
        self.pids =
            self.known.iter().map(|(raw, known)| ((raw >> 32) as u32, known.task.pid)).collect();
        for known in self.known.values_mut().filter(|known| !known.has_ended) {
            let stat = procfs::stat(known.task.tid);
            known.has_ended = stat.as_ref().is_none_or(|stat| stat.is_dead);
            if let Some(stat) = stat.filter(|stat| known.name.as_ref() != Some(&stat.name)) {
                known.name = Some(stat.name.clone());
                self.changes.push(Change::Named(known.task, stat.name));
            }
            // A thread that could not be found may be alive.
            if known.has_ended && known.task.shown_tid() != 0 {
                self.changes.push(Change::Exited(known.task));
            }
        }
        self.next_sweep = start + SWEEP_PERIOD.max(20 * start.elapsed());
    }
}

pub(super) fn leader_of(raw: RawTask) -> RawTask {
    raw >> 32 << 32 | raw >> 32 & u64::from(PID_MASK)
}
