//! Who listens inside the program, to which functions, and on which threads.

use super::callbacks::Hook;
use super::counting::Counter;
use crate::marker::function::Function;
use crate::once::LeakedOnce;
use crate::path::declared_path_in;
use crate::pattern::{matches, names_function, names_function_in};
use crate::text::StackText;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The child of a fork starts a new list, since a thread that it lacks may hold this one's lock.
static LISTENERS: LeakedOnce<RwLock<Vec<Arc<Listener>>>> = LeakedOnce::new();
static HAS_LISTENERS: AtomicBool = AtomicBool::new(false);
/// It changes whenever a listener comes, goes or hears other threads, which outdates every cache.
static GENERATION: AtomicU64 = AtomicU64::new(1);
/// Listeners hear only the process that made them: this counts the forks in between.
static FORKS: AtomicU64 = AtomicU64::new(0);

// None has a destructor, so they work for as long as the thread does.
thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static THREAD: Cell<ThreadId> = const { Cell::new(ThreadId::UNNAMED) };
    /// What `THREAD` is while the thread stands in for nobody.
    static OWN_ID: Cell<ThreadId> = const { Cell::new(ThreadId::UNNAMED) };
}

/// The thread, or the measured task, on whose behalf code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ThreadId(u64);

impl ThreadId {
    /// The threads that no listener has named share this.
    pub const UNNAMED: Self = Self(0);

    #[inline]
    pub fn current() -> Self {
        THREAD.get()
    }

    fn current_or_new() -> Self {
        if THREAD.get() == Self::UNNAMED {
            OWN_ID.set(Self(unique_id()));
            THREAD.set(OWN_ID.get());
        }
        THREAD.get()
    }

    pub(super) fn is_standing_in() -> bool {
        THREAD.get() != OWN_ID.get()
    }

    /// An id for work that must be told from the rest of what runs under the current one. Those who
    /// hear the current one hear it too.
    pub(super) fn branch() -> Self {
        let branch = Self(unique_id());
        deafly(|| {
            for listener in all().iter().filter(|listener| listener.has_claimed(Self::current())) {
                write(&listener.threads).insert(branch);
            }
        });
        branch
    }

    /// Runs `work` on behalf of that thread, if some listener has named it.
    #[inline]
    pub fn stand_in<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(ThreadId);

        impl Drop for Restore {
            fn drop(&mut self) {
                THREAD.set(self.0);
            }
        }

        let _restore = (self != Self::UNNAMED).then(|| Restore(THREAD.replace(self)));
        work()
    }
}

pub(super) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

pub(super) fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` deaf to this thread's markers, since it may call an annotated allocator.
#[inline]
pub(super) fn deafly<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            IS_INSIDE.set(self.0);
        }
    }

    let _restore = Restore(IS_INSIDE.replace(true));
    work()
}

#[inline]
pub(super) fn is_deaf() -> bool {
    IS_INSIDE.get()
}

pub(super) enum Role {
    Hook(Hook),
    Counter(Counter),
}

pub(super) struct Listener {
    pub patterns: Vec<String>,
    pub role: Role,
    /// The thread that made it.
    pub maker: ThreadId,
    forks: u64,
    is_removed: AtomicBool,
    hears_all_threads: AtomicBool,
    threads: RwLock<BTreeSet<ThreadId>>,
    /// Whether a pattern names the function at each address.
    verdicts: RwLock<BTreeMap<usize, bool>>,
}

/// The threads that a new listener hears.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    ThisThread,
    AllThreads,
}

impl Listener {
    /// `make` gives its patterns and its role. It may allocate.
    pub fn add(reach: Reach, make: impl FnOnce() -> (Vec<String>, Role)) -> Arc<Self> {
        deafly(|| {
            let (patterns, role) = make();
            let own = (reach == Reach::ThisThread).then(ThreadId::current_or_new);
            let listener = Arc::new(Self {
                patterns,
                role,
                maker: ThreadId::current(),
                forks: FORKS.load(Relaxed),
                is_removed: AtomicBool::new(false),
                hears_all_threads: AtomicBool::new(reach == Reach::AllThreads),
                threads: RwLock::new(BTreeSet::from_iter(own)),
                verdicts: RwLock::default(),
            });
            change_list(|all| all.push(Arc::clone(&listener)));
            listener
        })
    }

    pub fn remove(self: &Arc<Self>) {
        if !self.is_inherited() && !self.is_removed.swap(true, Relaxed) {
            deafly(|| change_list(|all| all.retain(|other| !Arc::ptr_eq(other, self))));
        }
    }

    /// Whether it was made before a fork. Its locks may then be held for ever.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    pub fn is_live(&self) -> bool {
        !self.is_inherited() && !self.is_removed.load(Relaxed)
    }

    pub fn include_current_thread(&self) {
        if !self.is_inherited()
            && deafly(|| write(&self.threads).insert(ThreadId::current_or_new()))
        {
            GENERATION.fetch_add(1, Release);
        }
    }

    pub fn include_all_threads(&self) {
        self.hears_all_threads.store(true, Relaxed);
        GENERATION.fetch_add(1, Release);
    }

    pub fn hears_all_threads(&self) -> bool {
        self.hears_all_threads.load(Relaxed)
    }

    /// Whether the thread was included by itself.
    pub fn has_claimed(&self, thread: ThreadId) -> bool {
        read(&self.threads).contains(&thread)
    }

    pub fn hears(&self, thread: ThreadId) -> bool {
        self.hears_all_threads() || self.has_claimed(thread)
    }

    /// This rules most functions out at little cost.
    fn may_name(&self, function: &Function) -> bool {
        self.patterns.iter().any(|pattern| {
            let plain = pattern.split('[').next().unwrap_or_default();
            plain.split(|letter: char| !letter.is_alphanumeric() && letter != '_').all(|word| {
                word == "as" || function.raw_path().contains(word) || function.stem.contains(word)
            })
        })
    }

    /// An unrelated function may run where allocating would deadlock, so this does not allocate. It
    /// takes much of the stack, and a path that is too long for that counts as named.
    #[inline(never)]
    fn names_without_allocating(&self, function: &Function) -> bool {
        const LONGEST: usize = 512;
        type Path = StackText<LONGEST>;

        if function.raw_path().len() > LONGEST / 2 {
            return true;
        }
        let path = declared_path_in::<Path>(function.raw_path());
        self.patterns.iter().any(|pattern| {
            names_function_in::<Path>(pattern, &path) || matches(pattern, function.stem)
        })
    }

    pub fn names(&self, function: &Function) -> bool {
        if !self.may_name(function) {
            return false;
        }
        let address = std::ptr::from_ref(function).addr();
        let known = read(&self.verdicts).get(&address).copied();
        known.unwrap_or_else(|| {
            let verdict = self.patterns.iter().any(|pattern| {
                names_function(pattern, function.path()) || matches(pattern, function.stem)
            });
            write(&self.verdicts).insert(address, verdict);
            verdict
        })
    }
}

/// The caller must be deaf.
pub(super) fn all() -> RwLockReadGuard<'static, Vec<Arc<Listener>>> {
    read(LISTENERS.get_or_init(RwLock::default))
}

fn change_list(change: impl FnOnce(&mut Vec<Arc<Listener>>)) {
    let mut all = write(LISTENERS.get_or_init(RwLock::default));
    change(&mut all);
    set_gate(!all.is_empty());
}

fn set_gate(is_open: bool) {
    GENERATION.fetch_add(1, Release);
    HAS_LISTENERS.store(is_open, Relaxed);
    crate::recorder::refresh_enable_mask();
}

/// In the child of a fork, where another thread may have held any of the locks.
pub(crate) fn leave_behind() {
    FORKS.fetch_add(1, Relaxed);
    LISTENERS.forget();
    set_gate(false);
}

#[inline(always)]
pub(crate) fn any() -> bool {
    HAS_LISTENERS.load(Relaxed)
}

#[inline(always)]
pub(super) fn generation() -> u64 {
    GENERATION.load(Acquire)
}

/// Which kinds of listener may name a function, on any thread.
#[derive(Clone, Copy, Default)]
pub(crate) struct Audience {
    pub has_hooks: bool,
    pub has_counters: bool,
}

impl Audience {
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        !self.has_hooks && !self.has_counters
    }
}

/// A function keeps the answer, in two bits below the generation for which it holds.
#[inline(always)]
pub(crate) fn audience(function: &Function) -> Audience {
    if !any() {
        return Audience::default();
    }
    let mut known = function.audience.load(Relaxed);
    if known >> 2 != generation() {
        known = find_audience(function);
    }
    Audience { has_hooks: known & 1 != 0, has_counters: known & 2 != 0 }
}

#[cold]
fn find_audience(function: &Function) -> u64 {
    if is_deaf() {
        return 0;
    }
    let mut known = generation() << 2;
    deafly(|| {
        let names =
            |it: &&Arc<Listener>| it.may_name(function) && it.names_without_allocating(function);
        for listener in all().iter().filter(names) {
            known |= if matches!(listener.role, Role::Hook(_)) { 1 } else { 2 };
        }
    });
    function.audience.store(known, Relaxed);
    known
}
