//! What a thread waits for, told from the wait's arguments and its callers.

use crate::model::event::{Hit, Task};
use crate::model::purpose::SlowCause;
use crate::model::stack::{Frame, Symbolizer};
use crate::os::kernel::syscalls::BLOCKING_FUTEX_OPERATIONS;
use crate::results::locks::{LockKind, Waiting};
use flat::__private::matches;
use std::sync::Arc;

/// `FUTEX_LOCK_PI` and `LOCK_PI2`.
const LOCKING_OPERATIONS: [u64; 2] = [6, 13];
const OPERATION_BITS: u64 = 127;
const PRIVATE: u64 = 128;
const WAIT: u64 = 0;
const WAIT_BITSET: u64 = 9;
const REQUEUE: u64 = 11;
/// The most frames of locking code.
const LOCKING_DEPTH: usize = 24;

/// The first of these that a frame matches, from the innermost out, says what the wait is.
const KINDS: &[(&str, &str, Option<Waiting>)] = &[
    ("*pthread_mutex_*", "mutex", None),
    ("*pthread_rwlock_*", "rwlock", None),
    ("*::Mutex::lock*", "mutex", None),
    ("*::RawMutex::*", "mutex", None),
    ("*RwLock::*", "rwlock", None),
    ("runtime.lock*", "mutex", None),
    ("*pthread_once*", "once", None),
    ("*::Once::*", "once", None),
    ("__cxa_guard_acquire", "once", None),
    ("*pthread_cond_*", "condvar", Some(Waiting::Condition)),
    ("*::Condvar::*", "condvar", Some(Waiting::Condition)),
    ("*pthread_*join*", "join", Some(Waiting::Join)),
    ("*::Thread::join", "join", Some(Waiting::Join)),
    ("*sem_*wait*", "semaphore", Some(Waiting::Semaphore)),
    ("*pthread_barrier_*", "barrier", Some(Waiting::Condition)),
    ("std::__atomic_futex*", "future", Some(Waiting::Condition)),
    ("std::*::park*", "park", Some(Waiting::Parked)),
    ("std::sync::mpmc::*", "channel", Some(Waiting::Parked)),
    ("runtime.notes*", "park", Some(Waiting::Parked)),
    ("runtime.notet*", "park", Some(Waiting::Parked)),
];

/// The rest of the code that is part of a lock, and so is not its caller.
const LOCKING_CODE: &[&str] = &[
    "syscall",
    "*futex*",
    "*lll_*",
    "*syscall_cancel*",
    "*pthread_*",
    "mtx_*",
    "cnd_*",
    "thrd_*",
    "__gthread_*",
    "std::*",
    "core::*",
    "alloc::*",
    "<std::*",
    "<core::*",
    "parking_lot*",
    "<parking_lot*",
    "lock_api::*",
];

/// The kernel's.
const KERNEL_LOCKING_CODE: &[&str] = &[
    "*trace*contention*",
    "perf_*",
    "*queued_*_slowpath",
    "*raw_spin_*lock*",
    "*raw_read_*lock*",
    "*raw_write_*lock*",
    "rwsem_*",
    "down",
    "down_*",
    "__down*",
    "*mutex_lock*",
    "*mutex_slowlock*",
    "percpu_rwsem_*",
    "*percpu_down_*",
    "rt_*lock*",
    "mmap_*_lock*",
    "*rq_lock*",
];

/// One wait, as it begins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wait {
    pub kind: LockKind,
    pub pid: u32,
    pub address: u64,
    /// Such as `mutex` or `rwsem:read`.
    pub type_name: &'static str,
    /// `None` for a lock.
    pub waiting: Option<Waiting>,
    /// The value that a futex's waiter expects to find.
    pub expected: u32,
    /// Whether it is the C library's, and of a futex that the kernel may wake as a thread ends.
    pub may_be_join: bool,
    /// From the first that is not part of the lock, outwards. There is at least one.
    pub callers: Vec<Arc<str>>,
}

impl Wait {
    /// `None` for a futex operation that does not wait.
    pub fn of(
        cause: SlowCause,
        task: Task,
        hit: &Hit,
        stacks: &mut dyn Symbolizer,
        depth: usize,
    ) -> Option<Self> {
        let depth = depth.max(1);
        if cause == SlowCause::KernelLock {
            let frames = stacks.kernel_frames(hit.stack);
            let is_locking = |frame: &Frame| {
                KERNEL_LOCKING_CODE.iter().any(|pattern| matches(pattern, &frame.label))
            };
            return Some(Self {
                kind: LockKind::Kernel,
                pid: task.pid,
                address: hit.number("lock_addr")?,
                type_name: kernel_type(hit.number("flags")?),
                waiting: None,
                expected: 0,
                may_be_join: false,
                callers: callers(
                    &frames,
                    frames.iter().take_while(|frame| is_locking(frame)).count(),
                    depth,
                ),
            });
        }
        let operation = hit.number("op").map_or(0, |operation| operation & OPERATION_BITS);
        if !BLOCKING_FUTEX_OPERATIONS.contains(&operation) {
            return None;
        }
        let frames = stacks.user_frames(task.pid, hit.stack, LOCKING_DEPTH + depth);
        let (locking, known) = classify(&frames);
        // A C library without symbols reaches its waits by a tail call, and so leaves no name.
        let is_of_runtime = operation == WAIT_BITSET
            && frames.first().is_some_and(|frame| frame.is_anonymous_runtime);
        let expected = hit.number("val").map(|value| value as u32);
        let (type_name, waiting) = known.unwrap_or(match expected {
            _ if operation == REQUEUE => ("condvar", Some(Waiting::Condition)),
            _ if LOCKING_OPERATIONS.contains(&operation) => ("mutex", None),
            Some(0) if is_of_runtime => ("semaphore", Some(Waiting::Semaphore)),
            // A lock that is held is not 0. A stripped Go program's idle threads wait so.
            Some(0) if operation == WAIT => ("futex", Some(Waiting::Parked)),
            _ => ("futex", Some(Waiting::Unclassified)),
        });
        let address = hit.number("uaddr").or_else(|| hit.number("waiters"))?;
        Some(Self {
            kind: LockKind::Futex,
            pid: task.pid,
            address,
            type_name,
            waiting,
            expected: expected.unwrap_or(0),
            may_be_join: is_of_runtime
                && hit.number("op").is_some_and(|operation| operation & PRIVATE == 0),
            callers: callers(&frames, locking, depth),
        })
    }

    /// The static variable that the lock is in.
    pub fn symbol(&self, stacks: &mut dyn Symbolizer) -> Option<String> {
        match self.kind {
            LockKind::Futex => stacks.variable(self.pid, self.address),
            LockKind::Kernel => stacks.kernel_variable(self.address),
        }
    }
}

/// How many frames are the lock's own, and what they say that it is.
pub(super) fn classify(frames: &[Frame]) -> (usize, Option<(&'static str, Option<Waiting>)>) {
    let mut known = None;
    let is_locking = |frame: &&Frame| {
        let kind = KINDS.iter().find(|(pattern, ..)| matches(pattern, &frame.label));
        known = known.or(kind.map(|(_, name, waiting)| (*name, *waiting)));
        kind.is_some()
            || frame.is_anonymous_runtime
            || LOCKING_CODE.iter().any(|pattern| matches(pattern, &frame.label))
    };
    (frames.iter().take_while(is_locking).count(), known)
}

fn callers(frames: &[Frame], locking: usize, depth: usize) -> Vec<Arc<str>> {
    let first = if locking < frames.len() { locking } else { frames.len().saturating_sub(1) };
    // A Rust thread's closure is inlined into this, and so has no frame of its own.
    let is_closure = |frame: &Frame| frame.label.ends_with("begin_short_backtrace");
    let first = frames[..first].iter().position(is_closure).unwrap_or(first);
    let label = |frame: &Frame| {
        if is_closure(frame) { "(a thread's closure)".into() } else { Arc::clone(&frame.label) }
    };
    let callers = Vec::from_iter(frames[first..].iter().take(depth).map(label));
    if callers.is_empty() { vec!["(unknown)".into()] } else { callers }
}

/// Names the type of a kernel lock from the flags of `lock:contention_begin`.
fn kernel_type(flags: u64) -> &'static str {
    const SPIN: u64 = 1;
    const READ: u64 = 2;
    const WRITE: u64 = 4;
    const REAL_TIME: u64 = 8;
    const PER_CPU: u64 = 16;
    const MUTEX: u64 = 32;
    let has = |flag| flags & flag != 0;
    let by_access = |read, write, neither| {
        if has(READ) {
            read
        } else if has(WRITE) {
            write
        } else {
            neither
        }
    };
    match () {
        () if has(MUTEX) => "mutex",
        () if has(PER_CPU) => by_access("percpu-rwsem:read", "percpu-rwsem:write", "percpu-rwsem"),
        () if has(REAL_TIME) => by_access("rt-rwlock:read", "rt-rwlock:write", "rt-mutex"),
        () if has(SPIN) => by_access("rwlock:read", "rwlock:write", "spinlock"),
        () => by_access("rwsem:read", "rwsem:write", "semaphore"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_what_its_innermost_known_frame_says() {
        let read = |stack: &str| {
            let frames = Vec::from_iter(stack.split(' ').map(Frame::named));
            let (locking, known) = classify(&frames);
            (callers(&frames, locking, 1)[0].to_string(), known.and_then(|(_, waiting)| waiting))
        };
        assert_eq!(
            read("__lll_lock_wait pthread_mutex_lock book pthread_join"),
            ("book".into(), None)
        );
        assert_eq!(
            read("__lll_lock_wait __pthread_mutex_cond_lock pthread_cond_wait take"),
            ("take".into(), None)
        );
        assert_eq!(
            read("__futex_abstimed_wait_common pthread_cond_wait take"),
            ("take".into(), Some(Waiting::Condition))
        );
        assert_eq!(read("__lll_lock_wait_private malloc main"), ("malloc".into(), None));
        assert_eq!(
            read("syscall std::thread::park app::idle"),
            ("app::idle".into(), Some(Waiting::Parked))
        );
        assert_eq!(read("syscall"), ("syscall".into(), None));
    }

    #[test]
    fn kernel_flags_name_the_type() {
        assert_eq!(
            [0, 1, 2, 5, 33].map(kernel_type),
            ["semaphore", "spinlock", "rwsem:read", "rwlock:write", "mutex"]
        );
    }
}
