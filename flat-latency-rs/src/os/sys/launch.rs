//! Starting a command, and holding it until its probes are live.

use crate::model::error::{Error, OrCannot, Result};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use std::io::{self, Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A loader makes a few dozen system calls for each library.
const MAX_LOADER_STOPS: usize = 20_000;

pub(crate) fn cannot_run(command: &Command, cause: io::Error) -> Error {
    Error::Io { action: format!("run {}", command.get_program().display()), cause }
}

/// The signals that were ignored when this program was loaded. Bit `n` stands for signal `n + 1`.
static IGNORED_AT_START: AtomicU64 = AtomicU64::new(0);

/// Rust's runtime ignores SIGPIPE before `main`, so this has to look earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn note_ignored_signals() {
        let ignored = (1..=64).filter(|signal| handler_of(*signal) == libc::SIG_IGN);
        IGNORED_AT_START.store(ignored.map(|signal| 1 << (signal - 1)).sum(), Relaxed);
    }
    note_ignored_signals
};

fn handler_of(signal: i32) -> libc::sighandler_t {
    exchange_action(signal, None)
}

/// Returns the earlier handler. This goes round the C library, which hides the signals that it uses.
fn exchange_action(signal: i32, new: Option<libc::sighandler_t>) -> libc::sighandler_t {
    // The kernel's `sigaction` starts with the handler, and has at most three more words.
    let (new, mut old) = (new.map(|handler| [handler, 0, 0, 0]), [0; 4]);
    let new = new.as_ref().map_or(std::ptr::null(), |action| action.as_ptr());
    // SAFETY: both buffers are large enough, and callers install no handler that is a function.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, old.as_mut_ptr(), 8) };
    old[0]
}

/// Has the command ignore the signals that it would ignore if it had been started in this program's
/// place. `exec` resets those that have gained a handler since, and `Command` resets SIGPIPE.
pub(crate) fn keep_ignored_signals(command: &mut Command) {
    let restore = || {
        for signal in 1..=64 {
            let was_ignored = IGNORED_AT_START.load(Relaxed) >> (signal - 1) & 1 == 1;
            if was_ignored && (signal == libc::SIGPIPE || handler_of(signal) != libc::SIG_DFL) {
                exchange_action(signal, Some(libc::SIG_IGN));
            }
        }
        Ok(())
    };
    // SAFETY: `restore` only makes system calls.
    unsafe { command.pre_exec(restore) };
}

/// Keeps `file` open across the command's `exec`, at the same number. It must outlive the spawn.
pub(crate) fn pass_on(command: &mut Command, file: &impl AsRawFd) {
    let descriptor = file.as_raw_fd();
    // SAFETY: the closure makes one system call, which takes no pointer.
    unsafe {
        command.pre_exec(move || {
            Ok(nix::Error::result(libc::fcntl(descriptor, libc::F_SETFD, 0)).map(drop)?)
        })
    };
}

/// Forks, runs `prepare` with the child's id, and only then lets the child exec. If `prepare`
/// fails or this process dies, the child exits without running anything.
pub(crate) fn spawn_held<T: Send>(
    mut command: Command,
    prepare: impl FnOnce(u32) -> Result<T> + Send,
) -> Result<(Child, T)> {
    // Two held children would each keep the other's pipe open, and wait for ever.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let (mut pid_reader, pid_writer) = pipe().or_cannot("make a pipe")?;
    let (go_reader, mut go_writer) = pipe().or_cannot("make a pipe")?;
    let parents_end = go_writer.as_raw_fd();
    let hold = move || {
        // SAFETY: this is the child's own copy of the descriptor, which nothing uses again.
        unsafe { libc::close(parents_end) };
        (&pid_writer).write_all(&std::process::id().to_ne_bytes())?;
        if (&go_reader).read_exact(&mut [0]).is_err() {
            // SAFETY: it ends the child at once, which is all that is left to do.
            unsafe { libc::_exit(127) };
        }
        Ok(())
    };
    // SAFETY: `hold` only makes system calls: it neither allocates nor locks.
    unsafe { command.pre_exec(hold) };

    std::thread::scope(|scope| {
        // `spawn` returns only after the exec, so another thread has to prepare.
        let preparing = scope.spawn(move || {
            let mut pid = [0; 4];
            pid_reader.read_exact(&mut pid).or_cannot("hear from the new process")?;
            let prepared = prepare(u32::from_ne_bytes(pid))?;
            go_writer.write_all(&[0]).or_cannot("release the new process")?;
            Ok(prepared)
        });
        let spawned = command.spawn().map_err(|cause| cannot_run(&command, cause));
        // This closes the child's ends of the pipes, in case there never was a child.
        drop(command);
        let prepared = preparing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let mut child = spawned?;
        match prepared {
            Ok(prepared) => Ok((child, prepared)),
            Err(error) => {
                let _ = child.wait();
                Err(error)
            }
        }
    })
}

/// Lets the command's loader run, one system call at a time, until `is_loaded`; then runs
/// `prepare` while the command is stopped. If this process dies, the command runs on.
pub(crate) fn spawn_loaded<T>(
    mut command: Command,
    is_loaded: impl Fn(u32) -> bool,
    prepare: impl FnOnce(u32) -> Result<T>,
) -> Result<(Child, T)> {
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
    let mut child = command.spawn().map_err(|cause| cannot_run(&command, cause))?;
    let pid = Pid::from_raw(child.id() as i32);
    let mut signal = None;
    for stops in 1.. {
        // Without WNOWAIT, an early exit would be reaped here and its status lost.
        signal = match waitid(
            Id::Pid(pid),
            WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOWAIT,
        ) {
            Ok(WaitStatus::PtraceEvent(_, signal, _) | WaitStatus::Stopped(_, signal)) => {
                Some(signal).filter(|signal| *signal != Signal::SIGTRAP)
            }
            Ok(WaitStatus::PtraceSyscall(_)) => None,
            Err(nix::Error::EINTR) => continue,
            _ => break,
        };
        // A stop that is left unclaimed would be delivered as a signal if this process died.
        let _ = waitid(Id::Pid(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG);
        let _ = ptrace::setoptions(pid, ptrace::Options::PTRACE_O_TRACESYSGOOD);
        if stops >= MAX_LOADER_STOPS
            || is_loaded(child.id())
            || ptrace::syscall(pid, signal).is_err()
        {
            break;
        }
    }
    match prepare(child.id()) {
        Ok(prepared) => {
            let _ = ptrace::detach(pid, signal);
            Ok((child, prepared))
        }
        Err(error) => {
            let _ = child.kill().and_then(|()| child.wait());
            Err(error)
        }
    }
}
