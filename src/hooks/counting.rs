//! Sums calls up for recordings and metrics, at little more than the cost of reading the clock.
//!
//! Each thread has a *cell* for each function, behind a lock that others take only to read it or to
//! end a future that has moved. All the counters that name the function share that cell, so a call
//! is counted once however many there are. A counter adds its cells up when it is asked.

use super::listeners::{Listener, Role, deafly, is_deaf};
use super::routes::{Hearing, Member, Route};
use crate::clock::Clock;
use crate::figures::{Histogram, Outcome, Polls, Tally};
use crate::marker::function::Function;
use crate::once::LeakedOnce;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

/// What one counter knows of one function.
#[derive(Clone, Debug, Default)]
pub(super) struct Figures {
    pub heard: Tally,
    /// The calls on threads that it does not hear, and that no other thread's listener has claimed.
    pub unheard: Tally,
    /// For each of those that has ended, for how long it had last run while the counter heard nothing.
    pub waited_for: Histogram,
}

pub(super) type ByFunction = BTreeMap<&'static str, Figures>;

pub(super) struct Counter {
    pub clock: Clock,
    /// The tick at which it has last heard a call begin or end.
    last_heard: AtomicU64,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    /// The cells that are in use, by their addresses.
    shares: BTreeMap<usize, Share>,
    /// The sums of those that no longer are, so that threads which come and go take no memory.
    retired: ByFunction,
}

/// A counter's part in a cell.
struct Share {
    cell: Arc<Cell>,
    /// Its place in [`Calls::waited_for`], if it does not hear the cell's thread.
    unheard_as: Option<usize>,
}

pub(super) struct Cell {
    name: &'static str,
    clock: Clock,
    calls: Mutex<Calls>,
}

struct Calls {
    tally: Tally,
    /// There is one for each member of the route.
    waited_for: Vec<Histogram>,
    open: Vec<Option<OpenCall>>,
    /// The vacant places of `open`.
    vacant: Vec<usize>,
}

/// Times are ticks.
struct OpenCall {
    start: u64,
    /// `None` unless it is a future that is being polled.
    polled_since: Option<u64>,
    polls: Polls,
}

impl OpenCall {
    #[inline]
    fn end_poll(&mut self, now: u64) {
        if let Some(since) = self.polled_since.take() {
            self.polls.add(now.saturating_sub(since));
        }
    }
}

#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// After a fork, a thread that holds the lock does not exist, and its update is half done.
fn lock_unless_lost<T>(mutex: &Mutex<T>, is_inherited: bool) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::WouldBlock) if is_inherited => None,
        Err(_) => Some(lock(mutex)),
    }
}

impl Cell {
    pub fn new(function: &Function, clock: Clock, members: usize) -> Self {
        let (tally, open, vacant) = Default::default();
        let calls = Calls { tally, waited_for: vec![Histogram::default(); members], open, vacant };
        Self { name: function.path(), clock, calls: Mutex::new(calls) }
    }
}

impl Share {
    /// Calls that are under way count as unfinished.
    fn add_to(&self, all: &mut ByFunction, is_inherited: bool) {
        let Cell { name, clock, calls } = &*self.cell;
        let Some(calls) = lock_unless_lost(calls, is_inherited) else { return };
        let figures = all.entry(name).or_default();
        let tally = match self.unheard_as {
            Some(member) => {
                // A thread that is still at it was not waited for.
                if calls.open.iter().all(Option::is_none) {
                    figures.waited_for.merge(&calls.waited_for[member]);
                }
                &mut figures.unheard
            }
            None => &mut figures.heard,
        };
        tally.merge(&calls.tally);
        for call in calls.open.iter().flatten() {
            tally.add_unfinished(clock.nanos(clock.now().saturating_sub(call.start)));
        }
    }
}

impl Counter {
    /// The first in a process takes a moment to measure the clock's rate.
    pub fn new() -> Self {
        static CLOCK: LeakedOnce<Clock> = LeakedOnce::new();
        let clock = *CLOCK.get_or_init(|| Clock::best(Duration::from_millis(3)));
        Self { clock, last_heard: AtomicU64::new(0), books: Mutex::default() }
    }

    #[inline]
    pub fn of(listener: &Listener) -> Option<&Self> {
        if let Role::Counter(counter) = &listener.role { Some(counter) } else { None }
    }

    pub fn join(&self, cell: &Arc<Cell>, unheard_as: Option<usize>) {
        let share = Share { cell: Arc::clone(cell), unheard_as };
        lock(&self.books).shares.insert(Arc::as_ptr(cell).addr(), share);
    }

    /// No call uses the cell any more.
    pub fn retire(&self, cell: &Arc<Cell>) {
        let mut books = lock(&self.books);
        if let Some(share) = books.shares.remove(&Arc::as_ptr(cell).addr()) {
            share.add_to(&mut books.retired, false);
        }
    }
}

/// All that a counter has counted so far.
pub(super) fn figures(listener: &Listener) -> ByFunction {
    let is_inherited = listener.is_inherited();
    let sum = || {
        let books = lock_unless_lost(&Counter::of(listener)?.books, is_inherited)?;
        let mut all = books.retired.clone();
        for share in books.shares.values() {
            share.add_to(&mut all, is_inherited);
        }
        Some(all)
    };
    deafly(sum).unwrap_or_default()
}

/// Switches a counter off, and frees its figures. Threads may hold on to the rest of it for a while.
pub(super) fn close(listener: &Arc<Listener>) {
    listener.remove();
    if let Some(counter) = Counter::of(listener).filter(|_| !listener.is_inherited()) {
        deafly(|| *lock(&counter.books) = Books::default());
    }
}

/// A call that at least one counter names.
pub(crate) struct CountedCall {
    route: Arc<Route>,
    /// Its place among the cell's open calls.
    place: usize,
}

impl CountedCall {
    #[inline]
    pub fn begin(function: &'static Function) -> Option<Self> {
        if is_deaf() {
            return None;
        }
        deafly(|| {
            let route = Route::of(function)?;
            let mut calls = lock(&route.cell.calls);
            let place = calls.vacant.pop().unwrap_or_else(|| {
                calls.open.push(None);
                calls.open.len() - 1
            });
            let start = route.cell.clock.now();
            let polled_since = function.is_future().then_some(start);
            calls.open[place] = Some(OpenCall { start, polled_since, polls: Polls::default() });
            drop(calls);
            for Member { hearing, listener } in &route.members {
                if let (Hearing::Heard, Some(counter)) = (hearing, Counter::of(listener)) {
                    counter.last_heard.store(start, Relaxed);
                }
            }
            Some(Self { route, place })
        })
    }

    pub fn resume(&self) {
        self.update(|call, now| call.polled_since = Some(now));
    }

    pub fn suspend(&self) {
        self.update(OpenCall::end_poll);
    }

    fn update(&self, change: impl FnOnce(&mut OpenCall, u64)) {
        let (cell, place) = (&self.route.cell, self.place);
        if !self.route.is_inherited()
            && let Some(call) = &mut lock(&cell.calls).open[place]
        {
            change(call, cell.clock.now());
        }
    }

    #[inline]
    pub fn end(self, outcome: Outcome) {
        let now = self.route.cell.clock.now();
        deafly(move || {
            let Self { route, place } = self;
            if route.is_inherited() {
                return;
            }
            let (clock, mut calls) = (route.cell.clock, lock(&route.cell.calls));
            let Some(mut call) = calls.open[place].take() else { return };
            calls.vacant.push(place);
            call.end_poll(now);
            let since = |tick| clock.nanos(now.saturating_sub(tick));
            calls.tally.add(outcome, since(call.start), &call.polls.in_nanos(clock.tick));
            for (index, Member { hearing, listener }) in route.members.iter().enumerate() {
                let Some(Counter { last_heard, .. }) = Counter::of(listener) else { continue };
                match hearing {
                    Hearing::Heard => last_heard.store(now, Relaxed),
                    Hearing::HeardWithAll => {}
                    Hearing::Unheard => {
                        calls.waited_for[index]
                            .record(since(call.start.max(last_heard.load(Relaxed))));
                    }
                }
            }
        });
    }
}
