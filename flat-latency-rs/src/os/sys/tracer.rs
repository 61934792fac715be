//! Runs code that uses `ptrace` in a short-lived task of its own.
//!
//! The task is a process that shares this one's memory and descriptors, while the calling thread
//! waits as it would in `vfork`. That has three uses:
//!
//! - When it ends, the kernel lets go of every thread that it traces, in whatever state.
//! - If this program is stopped or killed meanwhile, it still finishes, so no target stays stopped.
//! - Another thread that waits for a command never sees that command's stops.
//!
//! Yama may let only an ancestor trace a process. The task is then a thread.

use crate::model::error::{Error, OrCannot, Result};
use crate::os::{advice, procfs};
use nix::errno::Errno;
use nix::sched::{CloneFlags, clone};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

const STACK_BYTES: usize = 2 << 20;
/// A task that has outlived this program may wait for a lock that one of its threads held.
const SECONDS_ALONE: u32 = 2;

const COLLECT: WaitPidFlag =
    WaitPidFlag::WEXITED.union(WaitPidFlag::WNOHANG).union(WaitPidFlag::__WALL);

thread_local! {
    static IS_OWN_PROCESS: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn run<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    let outcome = if advice::may_trace_only_descendants() {
        std::thread::scope(|scope| scope.spawn(work).join().ok())
    } else {
        in_process(work)?
    };
    outcome.ok_or_else(|| Error::Unsupported("the task that stops the target was killed".into()))
}

fn in_process<T>(work: impl FnOnce() -> T) -> Result<Option<T>> {
    let (mut work, mut outcome) = (Some(work), None);
    let main = || {
        // Whoever kills this program by its name or its process group then spares the task.
        let _ = nix::unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0));
        let _ = nix::sys::prctl::set_name(c"flat-tracer");
        prepare_signals();
        // It is best to find that the CPU is busy before the target has stopped.
        yield_if_cheap();
        outcome = work.take().and_then(|work| catch_unwind(AssertUnwindSafe(work)).ok());
        0
    };
    let mut stack = vec![0; STACK_BYTES];
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK | CloneFlags::CLONE_FILES;
    let mask =
        SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).or_cannot("block signals")?;
    IS_OWN_PROCESS.set(true);
    // SAFETY: this thread does not run until the task has ended, so the task alone uses its
    // thread-local storage and what `main` borrows. No handler of this program runs there.
    let task = unsafe { clone(Box::new(main), &mut stack, flags, None) };
    IS_OWN_PROCESS.set(false);
    if let Ok(task) = task {
        while waitpid(task, Some(WaitPidFlag::__WALL)) == Err(Errno::EINTR) {}
    }
    let _ = mask.thread_set_mask();
    task.or_cannot("start a task")?;
    Ok(outcome)
}

/// The task has its own copy of the signal handlers, and starts with every signal blocked.
fn prepare_signals() {
    extern "C" fn on_parents_death(_: i32) {
        nix::unistd::alarm::set(SECONDS_ALONE);
    }
    /// It runs only in [`while_collecting`]. Once a thread has killed the others, none has a stop.
    extern "C" fn on_news(_: i32) {
        let errno = Errno::last_raw();
        while let Ok(WaitStatus::Exited(task, _) | WaitStatus::Signaled(task, ..)) =
            waitid(Id::All, COLLECT | WaitPidFlag::WNOWAIT)
        {
            let _ = waitid(Id::Pid(task), COLLECT);
        }
        Errno::set_raw(errno);
    }
    // SAFETY: the handlers make nothing but system calls.
    unsafe {
        libc::signal(libc::SIGCHLD, on_news as *const () as libc::sighandler_t);
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::signal(libc::SIGUSR1, on_parents_death as *const () as libc::sighandler_t);
    }
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGUSR1);
    let _ = SigSet::from_iter([Signal::SIGUSR1, Signal::SIGALRM]).thread_unblock();
}

/// Yields, unless that has lately taken long. On a busy CPU each yield costs a whole time slice,
/// while a task that sleeps is woken at once. Returns whether it has yielded.
pub(crate) fn yield_if_cheap() -> bool {
    const SLOW_NANOS: u64 = 700_000;
    const REMEMBERED_NANOS: u64 = 1_000_000_000;
    static BUSY_UNTIL: AtomicU64 = AtomicU64::new(0);
    let start = super::now();
    if start < BUSY_UNTIL.load(Relaxed) {
        return false;
    }
    std::thread::yield_now();
    if super::now() - start > SLOW_NANOS {
        BUSY_UNTIL.store(start + REMEMBERED_NANOS, Relaxed);
    }
    true
}

/// Sleeps for at most this long, and if it can only until a traced thread stops.
pub(crate) fn await_stop(longest: Duration) {
    if !IS_OWN_PROCESS.get() {
        return std::thread::sleep(longest.min(Duration::from_micros(20)));
    }
    let timeout = nix::sys::time::TimeSpec::from(longest);
    let stops = SigSet::from(Signal::SIGCHLD);
    // SAFETY: both arguments outlive the call, and no information is asked for.
    unsafe { libc::sigtimedwait(stops.as_ref(), std::ptr::null_mut(), timeout.as_ref()) };
}

/// Runs `work`, and meanwhile collects traced threads that have died. Only these may be among them.
pub(crate) fn while_collecting<T>(threads: &[u32], work: impl FnOnce() -> T) -> T {
    if IS_OWN_PROCESS.get() {
        let news = SigSet::from(Signal::SIGCHLD);
        let _ = news.thread_unblock();
        let result = work();
        let _ = news.thread_block();
        return result;
    }
    // Any thread of this program may collect them.
    let (is_working, has_ended) = std::sync::mpsc::channel::<()>();
    let collect = move || {
        while has_ended.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
            for tid in threads.iter().filter(|tid| !procfs::is_alive(**tid)) {
                let _ = waitid(Id::Pid(Pid::from_raw(*tid as i32)), COLLECT);
            }
        }
    };
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, collect);
        let result = work();
        drop(is_working);
        result
    })
}

/// Shows that the task is not stuck, so that it may go on although this program has died.
pub(crate) fn note_progress() {
    if IS_OWN_PROCESS.get() && nix::unistd::alarm::cancel().is_some() {
        nix::unistd::alarm::set(SECONDS_ALONE);
    }
}
