//! Follows a thread into a new program or library, and patches that before it runs.
//!
//! Nothing stays attached to a process between these moments. Instead a hook makes the thread spin
//! until it is caught here, or its patience ends.

use super::install::Installation;
use super::{Ledger, Outcome, Setup, Stage, Survey, address_space, remove};
use crate::model::error::Error;
use crate::os::procfs;
use crate::os::stopping::{
    Borrowed, Bystanders, Failure, Memory, Registers, Spin, Stopped, Thread, next_stop, privileges,
    tasks,
};
use crate::os::sys::tracee::{Stop, Tracee};
use crate::symbols::binaries::has_short_name;
use flat_recorder::patch::layout::{WAITING_LOOP_BYTES, WAITING_MARK, request};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// For a system call of `exec` or of a loader. After that, the process is let go.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_LOADER_CALLS: usize = 50_000;
/// All that a loader does until it has mapped the libraries.
const LOADER_CALLS: &[i64] = {
    use libc::*;
    &[
        SYS_brk,
        SYS_mmap,
        SYS_munmap,
        SYS_mprotect,
        #[cfg(target_arch = "x86_64")]
        SYS_access,
        SYS_faccessat,
        #[cfg(target_arch = "x86_64")]
        SYS_open,
        SYS_openat,
        SYS_read,
        SYS_pread64,
        #[cfg(target_arch = "x86_64")]
        SYS_stat,
        SYS_fstat,
        SYS_newfstatat,
        SYS_close,
        SYS_fcntl,
        #[cfg(target_arch = "x86_64")]
        SYS_readlink,
        SYS_readlinkat,
        SYS_getcwd,
        SYS_uname,
        SYS_writev,
        #[cfg(target_arch = "x86_64")]
        SYS_arch_prctl,
        SYS_set_tid_address,
        SYS_set_robust_list,
        SYS_rseq,
    ]
};

/// A thread that has asked for the tool, and has been stopped.
pub(in crate::engine::patch) struct Waiter {
    stopped: Stopped,
    request: u64,
    /// They are let go last.
    bystanders: Bystanders,
}

/// What has become of a thread that was followed.
pub(in crate::engine::patch) enum Followed {
    /// Nothing was done to it, as after an `exec` that has failed.
    Released,
    /// It runs the same program as before, with other libraries.
    Stayed(Outcome),
    Executed(Outcome),
    /// It runs a program that has been neither patched nor ruled out, for this reason.
    Escaped(Failure),
}

/// Finds a thread of the process that is waiting, and answers it.
pub(in crate::engine::patch) fn catch_waiter(pid: u32) -> Option<Waiter> {
    let memory = Memory::open(pid).ok()?;
    let mut running = procfs::threads(pid);
    running.retain(|tid| tasks::state(*tid) == Some('R'));
    running.sort_by_key(|tid| *tid == pid);
    for tid in running {
        let bystanders = if tid == pid { Bystanders::of(pid) } else { Bystanders::default() };
        let Ok(mut stopped) = Stopped::one(pid, tid, &memory) else { continue };
        let registers = stopped.threads[0].registers;
        let Spin { mark, start, request } = registers.spin();
        if mark == WAITING_MARK && registers.address().wrapping_sub(start) < WAITING_LOOP_BYTES {
            stopped.threads[0].change(Registers::end_spin).ok()?;
            return Some(Waiter { stopped, request, bystanders });
        }
    }
    None
}

impl Waiter {
    pub fn is_at_exec(&self) -> bool {
        self.request == request::EXEC
    }

    /// `home` is the address of the process's.
    pub fn follow(mut self, setup: &Setup, home: u64) -> Followed {
        let pid = self.stopped.pid;
        if !self.is_at_exec() {
            return match patch_libraries(setup, self.stopped, home) {
                Ok(outcome) => Followed::Stayed(outcome),
                Err(failure) => Followed::Escaped(failure),
            };
        }
        match self.stopped.threads.pop() {
            Some(thread) => {
                self.bystanders.while_collected(|| through_exec(setup, pid, thread.tracee, None))
            }
            None => Followed::Released,
        }
    }
}

/// Follows a command that has not yet run `exec`. It calls `on_attached` once it cannot miss that.
pub(in crate::engine::patch) fn follow_command(
    setup: &Setup,
    pid: u32,
    on_attached: impl FnOnce(),
    is_cancelled: &AtomicBool,
) -> Followed {
    let stopped =
        Memory::open(pid).map_err(Failure::from).and_then(|it| Stopped::one(pid, pid, &it));
    match stopped.and_then(|mut stopped| stopped.threads.pop().ok_or(Failure::Gone)) {
        Ok(thread) => {
            on_attached();
            through_exec(setup, pid, thread.tracee, Some(is_cancelled))
        }
        Err(failure) => Followed::Escaped(failure),
    }
}

/// Only the one thread has stopped, since no other can be in a library that is still being loaded.
fn patch_libraries(setup: &Setup, mut stopped: Stopped, home: u64) -> Result<Outcome, Failure> {
    let (pid, memory) = (stopped.pid, Memory::open(stopped.pid)?);
    let mut survey = Survey::of(setup, pid, &memory, Stage::Running)?;
    let is_unloaded = |ledger: &&Ledger| {
        let is_outside = |start: u64| !ledger.region.contains(&start);
        let mut others = survey.mappings.iter().filter(|it| is_outside(it.addresses.start));
        ledger.owner == setup.owner
            && others.all(|mapping| mapping.file.inode != ledger.inode)
            && !ledger.is_in_use(&memory, &survey.mappings)
    };
    let unloaded = Vec::from_iter(survey.ledgers.iter().filter(is_unloaded));
    if !unloaded.is_empty() {
        let scratch = address_space::scratch(
            pid,
            &memory,
            &survey.mappings,
            |_| false,
            false,
            setup.inherited,
        )?;
        remove::free(
            &mut Borrowed::from(&mut stopped, &memory, scratch)?,
            pid,
            &memory,
            &unloaded,
        )?;
    }
    let findings = std::mem::take(&mut survey.findings);
    let mut tries = 0..3;
    while !survey.work.is_empty() {
        match Installation::prepare(setup, survey, &memory, Some(home))?.apply(&mut stopped) {
            // Another thread has taken the room.
            Err(Failure::Busy(_)) if tries.next().is_some() => {}
            result => {
                return result.map(|_| Outcome { home: None, findings, pause: stopped.release() });
            }
        }
        survey = Survey::of(setup, pid, &memory, Stage::Running)?;
    }
    Ok(Outcome { home: None, findings, pause: stopped.release() })
}

/// A command is followed until it is cancelled. Any other thread is let go after one system call.
fn through_exec(
    setup: &Setup,
    pid: u32,
    tracee: Tracee,
    is_cancelled: Option<&AtomicBool>,
) -> Followed {
    let (mut tracee, mut is_in_call) = (tracee, false);
    let mut since = Instant::now();
    tracee.resume_to_syscall(0);
    loop {
        let stop = next_stop(&tracee, Duration::from_millis(10));
        let mut signal = 0;
        match stop {
            Some(Stop::Exec) => break,
            // A thread that runs `exec` takes the id of its process.
            Some(Stop::Gone) if tracee.tid != pid => {
                tracee.tid = pid;
                continue;
            }
            Some(Stop::Gone) => return Followed::Released,
            Some(Stop::Syscall) if is_in_call && is_cancelled.is_none() => {
                return Followed::Released;
            }
            Some(Stop::Syscall) => {
                is_in_call = !is_in_call;
                since = Instant::now();
                if is_in_call && let Some(program) = privileges::lost_by_tracing(&tracee) {
                    return Followed::Escaped(Failure::Refused(Error::Unsupported(format!(
                        "{} gains privilege, which only root can follow",
                        program.display()
                    ))));
                }
            }
            Some(Stop::Signal(number)) => signal = number,
            Some(Stop::Interrupted) => {}
            Some(Stop::Suspended) => {
                return Followed::Escaped(Failure::Busy("it was stopped".into()));
            }
            None => match is_cancelled {
                Some(is_cancelled) if is_cancelled.load(Relaxed) => return Followed::Released,
                None if since.elapsed() > PATIENCE => {
                    return Followed::Escaped(Failure::Busy("its exec was slow".into()));
                }
                _ => continue,
            },
        }
        tracee.resume_to_syscall(signal);
    }
    match patch_new_program(setup, pid, tracee) {
        Ok(outcome) => Followed::Executed(outcome),
        Err(failure) => Followed::Escaped(failure),
    }
}

/// The thread has stopped inside `exec`.
fn patch_new_program(setup: &Setup, pid: u32, tracee: Tracee) -> Result<Outcome, Failure> {
    if procfs::is_32_bit(pid) {
        return Err(Failure::unsupported("it is a 32-bit program"));
    }
    let (since, memory) = (Instant::now(), Memory::open(pid)?);
    step(&tracee)?;
    let mut stopped = Stopped { pid, threads: vec![Thread::of(tracee)?], since };
    let (mut outcome, executable) = (Outcome::default(), procfs::executable(pid));
    let survey = Survey::of(setup, pid, &memory, Stage::Starting)?;
    let is_loader = |path: &std::path::PathBuf| Some(path) != executable.as_ref();
    if survey.mappings.iter().any(|it| it.file.inode != 0 && is_loader(&it.path)) {
        if survey.work.iter().any(|it| is_loader(&it.file.real_path) && !it.file.probes.is_empty())
        {
            install(setup, survey, &memory, &mut stopped, &mut outcome)?;
        }
        let tracee = stopped.threads.pop().ok_or(Failure::Gone)?.tracee;
        let set_followed =
            |is_followed| outcome.home.iter().for_each(|it| it.set_followed(&memory, is_followed));
        set_followed(true);
        let loaded = run_loader(pid, &tracee);
        set_followed(false);
        loaded?;
        stopped.threads.push(Thread::of(tracee)?);
    }
    let survey = Survey::of(setup, pid, &memory, Stage::Loaded)?;
    install(setup, survey, &memory, &mut stopped, &mut outcome)?;
    outcome.pause = stopped.release();
    Ok(outcome)
}

/// Patches what the survey has found in a new program, and has that record at once.
fn install(
    setup: &Setup,
    mut survey: Survey,
    memory: &Memory,
    stopped: &mut Stopped,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    outcome.findings = std::mem::take(&mut survey.findings);
    if !survey.work.is_empty() {
        let address = outcome.home.as_ref().map(|home| home.address);
        if let Some(home) = Installation::prepare(setup, survey, memory, address)?.apply(stopped)? {
            outcome.home.insert(home).start();
        }
    }
    Ok(())
}

/// Lets the loader run until it has mapped every library, and stops it at the end of a system call.
/// The C library's loader then sets the first thread up. Musl's has done that before, and goes on to
/// protect what it has relocated, as either does for a program that needs no C library.
fn run_loader(pid: u32, tracee: &Tracee) -> Result<(), Failure> {
    let has_libc = || {
        let mappings = procfs::mappings(pid).unwrap_or_default();
        mappings
            .iter()
            .any(|it| has_short_name(&it.path, "libc.so.6") || has_short_name(&it.path, "libc-2"))
    };
    for _ in 0..MAX_LOADER_CALLS {
        let call = step(tracee)?;
        let Some(number) = call.syscall().filter(|it| LOADER_CALLS.contains(it)) else { break };
        step(tracee)?;
        match number {
            libc::SYS_set_tid_address if has_libc() => return Ok(()),
            libc::SYS_mprotect if call.arguments()[2] == libc::PROT_READ as u64 => return Ok(()),
            _ => {}
        }
    }
    Err(Failure::Busy("its loader is of an unknown kind".into()))
}

/// Runs the thread to the next start or end of a system call.
fn step(tracee: &Tracee) -> Result<Registers, Failure> {
    let mut signal = 0;
    loop {
        tracee.resume_to_syscall(std::mem::take(&mut signal));
        match next_stop(tracee, PATIENCE) {
            Some(Stop::Syscall) => return Ok(Registers::read(tracee)?),
            Some(Stop::Signal(number)) => signal = number,
            Some(Stop::Interrupted | Stop::Exec) => {}
            Some(Stop::Gone) => return Err(Failure::Gone),
            Some(Stop::Suspended) | None => {
                return Err(Failure::Busy("its loader was held up".into()));
            }
        }
    }
}
