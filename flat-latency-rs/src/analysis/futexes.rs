//! Tells locks from idle waits by how their futexes are used, where no caller's name does.
//!
//! A thread that has slept for a lock takes it, and wakes the next waiter when it lets go: it cannot
//! know that there is none. So a lock's waiters are its wakers too, and they expect the one value that
//! means "contended". A condition is waited for by some threads and signalled by others, through a
//! counter or by waking them all.

use crate::analysis::waits::Wait;
use crate::results::locks::Waiting;
use rustc_hash::FxHashMap;

/// Past this many, all are forgotten and learnt anew.
const MAX_FUTEXES: usize = 64 * 1024;
const REMEMBERED_WAITERS: usize = 8;
/// What a parked Rust thread expects.
const PARKED: u32 = u32::MAX;
/// Rust's `RwLock` sets this bit while readers wait, and wakes them all at once.
const READERS_WAITING: u32 = 1 << 30;

/// What a wait is: the name of its type, and why it is not contention.
pub(super) type Class = (&'static str, Option<Waiting>);

#[derive(Default)]
struct Behaviour {
    expected: u32,
    has_other_values: bool,
    /// The latest threads that have waited.
    waiters: Vec<u32>,
    wakes: u64,
    has_broadcast: bool,
    /// Whether a thread that had waited has woken it.
    is_passed_on: bool,
}

/// How each futex has behaved, keyed by process and address.
#[derive(Default)]
pub(super) struct Futexes(FxHashMap<(u32, u64), Behaviour>);

impl Futexes {
    /// Returns how often it has been woken so far.
    pub fn note_wait(&mut self, wait: &Wait, tid: u32) -> u64 {
        if self.0.len() >= MAX_FUTEXES {
            self.0.clear();
        }
        let first = || Behaviour { expected: wait.expected, ..Behaviour::default() };
        let futex = self.0.entry((wait.pid, wait.address)).or_insert_with(first);
        futex.has_other_values |= futex.expected != wait.expected;
        if !futex.waiters.contains(&tid) {
            futex.waiters.truncate(REMEMBERED_WAITERS - 1);
            futex.waiters.insert(0, tid);
        }
        futex.wakes
    }

    pub fn note_wake(&mut self, pid: u32, address: u64, tid: u32, count: u32) {
        if let Some(futex) = self.0.get_mut(&(pid, address)) {
            futex.wakes += 1;
            futex.has_broadcast |= count > 1;
            futex.is_passed_on |= count == 1 && futex.waiters.contains(&tid);
        }
    }

    /// What can be said of a wait as it ends. `wakes` is what [`Self::note_wait`] returned for it.
    pub fn class_of_wait(&self, wait: &Wait, wakes: u64, was_woken: bool) -> Option<Class> {
        let futex = self.0.get(&(wait.pid, wait.address))?;
        // No thread woke it, so the kernel did, as a thread ended. In older C libraries the word
        // holds that thread's id.
        let is_id = wait.expected > 2 && wait.expected < READERS_WAITING;
        if wait.may_be_join && futex.wakes == wakes && (was_woken || is_id) {
            return Some(("join", Some(Waiting::Join)));
        }
        (wait.expected == PARKED && !futex.has_broadcast).then_some(("park", Some(Waiting::Parked)))
    }

    /// What all that has been seen of a futex shows.
    pub fn class_of_futex(&self, pid: u32, address: u64) -> Option<Class> {
        let futex = self.0.get(&(pid, address))?;
        let is_counter = futex.has_other_values || futex.expected == 0;
        if futex.has_broadcast && futex.expected & READERS_WAITING != 0 {
            Some(("rwlock", None))
        } else if futex.has_broadcast || is_counter && futex.wakes > 0 && !futex.is_passed_on {
            Some(("futex", Some(Waiting::Condition)))
        } else if futex.is_passed_on && !is_counter {
            Some(("futex", None))
        } else {
            None
        }
    }
}
