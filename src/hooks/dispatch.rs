//! Finding the hooks that want an event, and calling them without harm to the program.

// Where there are no markers, nothing is ever dispatched.
#![cfg_attr(not(flat_live), allow(dead_code))]

use super::{Event, EventKind};
use crate::Value;
use crate::figures::Polls;
use crate::marker::function::Function;
use crate::marker::operands::List;
use crate::marker::value::Kept;
use crate::once::LeakedOnce;
use crate::pattern::{matches, names_function};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Instant;

type Hook = dyn Fn(&Event) + Send + Sync;

/// The child of a fork starts a new list, since a thread that it lacks may hold this one's lock.
static SUBSCRIBERS: LeakedOnce<RwLock<Vec<Arc<Subscriber>>>> = LeakedOnce::new();
static HAS_SUBSCRIBERS: AtomicBool = AtomicBool::new(false);
/// Subscribers hear only the process that made them: this counts the forks in between.
static FORKS: AtomicU64 = AtomicU64::new(0);

// Neither has a destructor, so both work for as long as the thread does.
thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static THREAD_ID: Cell<u64> = const { Cell::new(0) };
}

fn subscribers() -> &'static RwLock<Vec<Arc<Subscriber>>> {
    SUBSCRIBERS.get_or_init(RwLock::default)
}

fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` deaf to this thread's markers, since it may call an annotated allocator.
pub(super) fn unheard<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            IS_INSIDE.set(self.0);
        }
    }

    let _restore = Restore(IS_INSIDE.replace(true));
    work()
}

/// Whether `work` ran to its end.
fn survives(work: impl FnOnce()) -> bool {
    // Dropping a panic's payload could panic again.
    catch_unwind(AssertUnwindSafe(work)).map_err(std::mem::forget).is_ok()
}

/// A recording must not make lazy markers evaluate their arguments.
#[derive(PartialEq)]
pub(super) enum Interest {
    Calls,
    CallsAndMarkers,
}

pub(super) struct Subscriber {
    pattern: String,
    interest: Interest,
    /// Taken at the guard's drop. A call under way holds its own reference.
    hook: RwLock<Option<Arc<Hook>>>,
    forks: u64,
    has_panicked: AtomicBool,
    hears_all_threads: AtomicBool,
    threads: RwLock<BTreeSet<u64>>,
    /// Whether the pattern names the function at each address.
    verdicts: RwLock<BTreeMap<usize, bool>>,
}

impl Subscriber {
    pub fn has_panicked(&self) -> bool {
        self.has_panicked.load(Relaxed)
    }

    /// Whether it was made before a fork. Its locks may then be held for ever.
    pub fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    pub fn include_current_thread(&self) {
        if self.is_inherited() || cfg!(not(flat_live)) {
            return;
        }
        if THREAD_ID.get() == 0 {
            THREAD_ID.set(unique_id());
        }
        unheard(|| write(&self.threads).insert(THREAD_ID.get()));
    }

    pub fn include_all_threads(&self) {
        self.hears_all_threads.store(true, Relaxed);
    }

    fn is_live(&self) -> bool {
        !self.is_inherited() && !self.has_panicked()
    }

    fn hears_this_thread(&self) -> bool {
        self.is_live()
            && (self.hears_all_threads.load(Relaxed)
                || read(&self.threads).contains(&THREAD_ID.get()))
    }

    fn names(&self, function: &Function) -> bool {
        // An unrelated function may run where allocating would deadlock, so rule it out first.
        let words = self
            .pattern
            .split('[')
            .next()
            .unwrap_or_default()
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        if !words.into_iter().all(|word| {
            word == "as" || function.raw_path().contains(word) || function.stem.contains(word)
        }) {
            return false;
        }
        let address = std::ptr::from_ref(function).addr();
        let known = read(&self.verdicts).get(&address).copied();
        known.unwrap_or_else(|| {
            let verdict = names_function(&self.pattern, function.path())
                || matches(&self.pattern, function.stem);
            write(&self.verdicts).insert(address, verdict);
            verdict
        })
    }

    fn names_marker(&self, label: &str) -> bool {
        let name = label.split_once(':').map_or(label, |(_, name)| name);
        self.interest == Interest::CallsAndMarkers
            && [label, name].iter().any(|text| matches(&self.pattern, text))
    }

    fn tell(&self, event: &Event) {
        // No lock is held during the call, so a hook may subscribe, or drop its own guard.
        let hook = self.is_live().then(|| read(&self.hook).clone()).flatten();
        if hook.is_some_and(|hook| !survives(move || hook(event))) {
            self.has_panicked.store(true, Relaxed);
        }
    }
}

pub(super) fn add(pattern: &str, interest: Interest, hook: Box<Hook>) -> Arc<Subscriber> {
    unheard(|| {
        let subscriber = Arc::new(Subscriber {
            pattern: pattern.to_owned(),
            interest,
            hook: RwLock::new(Some(hook.into())),
            forks: FORKS.load(Relaxed),
            has_panicked: AtomicBool::new(false),
            hears_all_threads: AtomicBool::new(false),
            threads: RwLock::default(),
            verdicts: RwLock::default(),
        });
        // A build without markers has no fork handler, so it must share no lock.
        if cfg!(flat_live) {
            let mut all = write(subscribers());
            all.push(Arc::clone(&subscriber));
            set_gate(true);
        }
        subscriber
    })
}

pub(super) fn remove(subscriber: &Arc<Subscriber>) {
    if subscriber.is_inherited() {
        return;
    }
    let hook = unheard(|| {
        if cfg!(flat_live) {
            let mut all = write(subscribers());
            all.retain(|other| !Arc::ptr_eq(other, subscriber));
            set_gate(!all.is_empty());
        }
        write(&subscriber.hook).take()
    });
    drop(hook);
}

fn set_gate(is_open: bool) {
    HAS_SUBSCRIBERS.store(is_open, Relaxed);
    #[cfg(flat_live)]
    crate::recorder::refresh_enable_mask();
}

/// In the child of a fork, where another thread may have held any of the locks.
pub(crate) fn leave_behind() {
    FORKS.fetch_add(1, Relaxed);
    SUBSCRIBERS.forget();
    set_gate(false);
}

#[inline(always)]
pub(crate) fn any() -> bool {
    cfg!(flat_live) && HAS_SUBSCRIBERS.load(Relaxed)
}

/// The subscribers that hear this thread and that `wants` picks.
fn audience(wants: impl Fn(&Subscriber) -> bool) -> Vec<Arc<Subscriber>> {
    if IS_INSIDE.get() {
        return Vec::new();
    }
    unheard(|| {
        read(subscribers())
            .iter()
            .filter(|one| one.hears_this_thread() && wants(one))
            .cloned()
            .collect()
    })
}

fn announce(
    audience: &[Arc<Subscriber>],
    kind: EventKind,
    name: &str,
    call: u64,
    args: &impl List,
) {
    let mut values = Vec::new();
    args.collect(&mut values);
    let event = Event { kind, name, args: &values, call, duration: None, polls: Polls::default() };
    for subscriber in audience.iter() {
        subscriber.tell(&event);
    }
}

/// Whether a tool or a hook listens to the marker `PROVIDER:NAME`.
#[inline(always)]
pub fn is_wanted(semaphore_raised: bool, label: &str) -> bool {
    #[cold]
    fn is_hooked(label: &str) -> bool {
        let audience = audience(|subscriber| subscriber.names_marker(label));
        unheard(move || !{ audience }.is_empty())
    }
    semaphore_raised || any() && is_hooked(label)
}

/// Tells the hooks of a lazy marker.
#[inline]
pub fn marker_fired(label: &str, args: &impl List) {
    if any() {
        let audience = audience(|subscriber| subscriber.names_marker(label));
        unheard(move || {
            if !audience.is_empty() {
                announce(&audience, EventKind::Marker, label, 0, args);
            }
            drop(audience);
        });
    }
}

/// A call that at least one hook hears.
pub(crate) struct HookedCall {
    audience: Vec<Arc<Subscriber>>,
    function: &'static Function,
    id: u64,
    start: Instant,
    /// `None` unless it is a future that is being polled.
    polled_since: Option<Instant>,
    polls: Polls,
    value: Option<Kept>,
}

impl HookedCall {
    #[cold]
    pub fn begin(function: &'static Function, args: &impl List) -> Option<Box<Self>> {
        let audience = Some(audience(|subscriber| subscriber.names(function)))
            .filter(|audience| !audience.is_empty())?;
        let mut call = unheard(|| {
            let id = unique_id();
            announce(&audience, EventKind::Entry, function.path(), id, args);
            Box::new(Self {
                audience,
                function,
                id,
                start: Instant::now(),
                polled_since: None,
                polls: Polls::default(),
                value: None,
            })
        });
        call.start = Instant::now();
        call.polled_since = function.is_future().then_some(call.start);
        Some(call)
    }

    #[cold]
    pub fn keep(&mut self, value: Value) {
        unheard(|| self.value = Some(Kept::new(value)));
    }

    pub fn resume(&mut self) {
        self.polled_since = Some(Instant::now());
    }

    pub fn suspend(&mut self) {
        self.end_poll(Instant::now());
    }

    fn end_poll(&mut self, now: Instant) {
        if let Some(since) = self.polled_since.take() {
            self.polls.add((now - since).as_nanos() as u64);
        }
    }

    #[cold]
    pub fn end(mut self: Box<Self>, unwound: bool) {
        let now = Instant::now();
        self.end_poll(now);
        unheard(move || {
            let value = self.value.as_ref().filter(|_| !unwound).map(Kept::value);
            let kind = if unwound { EventKind::Unwind } else { EventKind::Return };
            let event = Event {
                kind,
                name: self.function.path(),
                args: value.as_slice(),
                call: self.id,
                duration: Some(now - self.start),
                polls: self.polls,
            };
            self.audience.iter().for_each(|subscriber| subscriber.tell(&event));
            drop(self);
        });
    }
}
