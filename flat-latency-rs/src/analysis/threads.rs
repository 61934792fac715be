//! The processes and threads that are known, with their names and open calls.

use super::frames::MarkedFrames;
use super::landings::Landings;
use crate::model::event::{CallId, Hit, InterruptLevel};
use flat::__private::Polls;
use rustc_hash::{FxHashMap, FxHashSet};

/// The kernel's 15-byte name of a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Comm([u8; 16]);

impl Comm {
    pub fn new(name: &[u8]) -> Self {
        let mut comm = Self::default();
        comm.0.iter_mut().zip(name).for_each(|(to, from)| *to = *from);
        comm
    }

    pub fn text(&self) -> Option<String> {
        let name = self.0.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Names {
    pub process: Comm,
    pub thread: Comm,
}

pub(super) struct Open<T> {
    pub probe: usize,
    pub id: CallId,
    pub level: InterruptLevel,
    /// The thread on which it began.
    pub tid: u32,
    pub start: u64,
    /// Whether its return is sure to be seen.
    pub is_watched: bool,
    /// What its thread had paid for probes once it began.
    pub paid: u64,
    pub polled_since: Option<u64>,
    pub polls: Polls,
    pub data: Option<T>,
}

impl<T> Open<T> {
    pub fn end_poll(&mut self, time: u64) {
        if let Some(since) = self.polled_since.take() {
            self.polls.add(time.saturating_sub(since));
        }
    }

    fn is_for(&self, hit: &Hit) -> bool {
        (self.probe, self.id, self.level) == (hit.probe, hit.call, hit.level)
    }
}

/// What a thread has paid for probes, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct ThreadOverhead {
    pub before_latest: u64,
    pub total: u64,
}

impl ThreadOverhead {
    /// Only the first hit of a probe has a cost.
    #[inline]
    pub fn add(&mut self, cost: u64) -> Self {
        if cost > 0 {
            *self = Self { before_latest: self.total, total: self.total + cost };
        }
        *self
    }
}

pub(super) struct Thread<T> {
    pub name: Comm,
    pub paid: ThreadOverhead,
    /// The calls that are paired by thread, innermost last.
    pub open: Vec<Open<T>>,
    pub landings: Landings,
}

impl<T> Default for Thread<T> {
    fn default() -> Self {
        Self {
            name: Comm::default(),
            paid: ThreadOverhead::default(),
            open: Vec::new(),
            landings: Landings::default(),
        }
    }
}

pub(super) struct Process<T> {
    pub name: Comm,
    pub threads: FxHashMap<u32, Thread<T>>,
    /// The calls that are paired by a key or a frame, which may end on any thread.
    pub open: FxHashMap<(usize, CallId), Open<T>>,
    pub frames: MarkedFrames,
    /// The calls that were given up when their thread ended. One on a coroutine's stack may yet end.
    pub abandoned: FxHashSet<(usize, CallId)>,
}

impl<T> Default for Process<T> {
    fn default() -> Self {
        let (name, threads, open, frames, abandoned) = Default::default();
        Self { name, threads, open, frames, abandoned }
    }
}

fn is_by_thread(id: CallId) -> bool {
    matches!(id, CallId::Thread | CallId::Nested | CallId::ThreadKey(_))
}

impl<T> Process<T> {
    pub fn open_calls(&self) -> impl Iterator<Item = &Open<T>> {
        self.open.values().chain(self.threads.values().flat_map(|thread| &thread.open))
    }

    #[inline]
    pub fn find(&mut self, tid: u32, hit: &Hit) -> Option<&mut Open<T>> {
        if is_by_thread(hit.call) {
            self.threads.get_mut(&tid)?.open.iter_mut().rfind(|open| open.is_for(hit))
        } else {
            self.open.get_mut(&(hit.probe, hit.call))
        }
    }

    #[inline]
    pub fn take(&mut self, tid: u32, hit: &Hit) -> Option<Open<T>> {
        if !is_by_thread(hit.call) {
            return self.open.remove(&(hit.probe, hit.call));
        }
        let open = &mut self.threads.get_mut(&tid)?.open;
        Some(open.remove(open.iter().rposition(|open| open.is_for(hit))?))
    }

    #[inline]
    pub fn put(&mut self, open: Open<T>) {
        if is_by_thread(open.id) {
            self.threads.entry(open.tid).or_default().open.push(open);
        } else {
            self.open.insert((open.probe, open.id), open);
        }
    }

    /// Takes the chosen calls out, the latest first.
    pub fn extract(&mut self, is_chosen: impl Fn(&Open<T>) -> bool) -> Vec<Open<T>> {
        let mut chosen = self.extract_shared(&is_chosen);
        for thread in self.threads.values_mut() {
            chosen.extend(thread.open.extract_if(.., |open| is_chosen(open)));
        }
        latest_first(chosen)
    }

    /// Like [`Self::extract`], but leaves the calls that are paired by thread.
    pub fn extract_shared(&mut self, is_chosen: impl Fn(&Open<T>) -> bool) -> Vec<Open<T>> {
        latest_first(
            self.open.extract_if(|_, open| is_chosen(open)).map(|(_, open)| open).collect(),
        )
    }
}

fn latest_first<T>(mut calls: Vec<Open<T>>) -> Vec<Open<T>> {
    calls.sort_by_key(|open| std::cmp::Reverse(open.start));
    calls
}
