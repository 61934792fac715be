//! Bringing threads to a stop.

use super::machine::Glimpse;
use super::{Failure, Memory, Registers, machine, sleepers, tasks, transfers};
use crate::os::sys::tracee::{Stop, Tracee};
use crate::os::sys::tracer;
use crate::os::{advice, procfs};
use nix::errno::Errno;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// After this long, a thread that has not stopped is checked for being stuck in the kernel.
const PROMPT: Duration = Duration::from_millis(20);
const SPINNING: Duration = Duration::from_micros(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Threads that keep handing data to each other may each be caught in a write.
const MAX_TRANSFERS: usize = 20;

/// A thread that has stopped. Dropping it lets it go on.
pub(crate) struct Thread {
    pub tracee: Tracee,
    /// The registers with which it will go on.
    pub registers: Registers,
}

impl Thread {
    /// `tracee` has stopped.
    pub fn of(tracee: Tracee) -> Result<Self, Failure> {
        Ok(Self { registers: Registers::read(&tracee)?, tracee })
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Registers)) -> Result<(), Failure> {
        change(&mut self.registers);
        Ok(self.registers.write(&self.tracee)?)
    }
}

/// Some threads of one process, all of which have stopped.
pub(crate) struct Stopped {
    pub pid: u32,
    pub threads: Vec<Thread>,
    /// When the first of them was told to stop.
    pub since: Instant,
}

impl Stopped {
    pub fn all(pid: u32, memory: &Memory) -> Result<Self, Failure> {
        Self::chosen(pid, memory, || procfs::threads(pid))
    }

    pub fn one(pid: u32, tid: u32, memory: &Memory) -> Result<Self, Failure> {
        Self::chosen(pid, memory, || vec![tid])
    }

    /// Lets the threads go, and returns for how long they were stopped.
    pub fn release(mut self) -> Duration {
        // See [`Bystanders`] for why the first thread goes first.
        self.threads.sort_by_key(|thread| thread.tracee.tid != self.pid);
        drop(self.threads);
        self.since.elapsed()
    }

    fn chosen(pid: u32, memory: &Memory, list: impl Fn() -> Vec<u32>) -> Result<Self, Failure> {
        let mut stopped = Self { pid, threads: Vec::new(), since: Instant::now() };
        for _ in 0..MAX_TRANSFERS {
            let outcome = stopped.add_listed(&list, memory);
            let is_cut = |thread: &mut Thread| transfers::is_cut_short(thread, memory);
            let cut = Vec::from_iter(stopped.threads.extract_if(.., is_cut));
            if cut.is_empty() {
                outcome?;
                let any = stopped.threads.first().ok_or(Failure::Gone)?;
                if !memory.is_of(any.tracee.tid) {
                    return Err(Failure::Busy("it keeps running exec".into()));
                }
                return Ok(stopped);
            }
            // The rest of a write may need any other thread to read it.
            stopped.threads.clear();
            stopped.threads.extend(transfers::complete(cut, memory));
            stopped.since = Instant::now();
            outcome?;
        }
        Err(Failure::Busy("its threads are always in the middle of a write".into()))
    }

    /// Stops the listed threads, and those that they start meanwhile.
    fn add_listed(&mut self, list: impl Fn() -> Vec<u32>, memory: &Memory) -> Result<(), Failure> {
        let mut seen = BTreeSet::from_iter(self.threads.iter().map(|thread| thread.tracee.tid));
        loop {
            let (mut seized, mut refusal) = (Vec::new(), None);
            let listed = list();
            let new = Vec::from_iter(listed.iter().copied().filter(|tid| seen.insert(*tid)));
            for (tid, result) in new.iter().zip(seize_all(self.pid, &new, &listed)) {
                match result {
                    Ok(tracee) => seized.push((Glimpse::of(*tid), tracee)),
                    Err(cause) => refusal = refusal.or(why_not_seized(self.pid, *tid, cause)),
                }
            }
            if self.threads.is_empty() {
                self.since = Instant::now();
            }
            let is_complete = seized.is_empty();
            // Only a thread that has stopped can be let go, so they stop even after a refusal.
            for (_, tracee) in &seized {
                tracee.interrupt();
            }
            self.collect(seized, memory)?;
            match refusal {
                Some(failure) => return Err(failure),
                None if is_complete => return Ok(()),
                None => {}
            }
        }
    }

    /// Waits for these threads to stop. If one is stuck in the kernel, all are let go whose calls
    /// need no completing.
    fn collect(
        &mut self,
        mut running: Vec<(Glimpse, Tracee)>,
        memory: &Memory,
    ) -> Result<(), Failure> {
        let (start, mut failure) = (Instant::now(), None);
        while !running.is_empty() && start.elapsed() < LONGEST_WAIT {
            let count = running.len();
            for (glimpse, tracee) in std::mem::take(&mut running) {
                match settle(tracee, &glimpse, memory) {
                    Settling::Running(tracee) => running.push((glimpse, tracee)),
                    Settling::Stopped(thread) => self.threads.push(*thread),
                    Settling::Gone => {}
                }
            }
            if start.elapsed() > PROMPT {
                // A first thread that has exited is not reported until the others have too.
                running.retain(|(_, tracee)| procfs::is_alive(tracee.tid));
                let stuck = running
                    .iter()
                    .map(|(_, tracee)| tracee)
                    .find(|it| tasks::state(it.tid) == Some('D'));
                failure = failure.or(stuck.map(|tracee| sleepers::in_kernel(tracee.tid)));
            }
            if failure.is_some() {
                self.threads.retain(|thread| transfers::is_cut_short(thread, memory));
                // These will not be told of the stop, and need nothing undone.
                running.retain(|(_, tracee)| tasks::state(tracee.tid) != Some('D'));
            }
            if running.len() == count {
                tracer::await_stop(Duration::from_millis(1));
            }
        }
        match failure.or(running.first().map(|(_, tracee)| sleepers::in_kernel(tracee.tid))) {
            Some(obstacle) => Err(Failure::Busy(obstacle)),
            None => Ok(()),
        }
    }
}

/// Seizes these threads of a process, which has `all`.
///
/// A thread that runs `exec` meanwhile holds the lock that seizing takes, and waits for the tracer to
/// collect the threads that it has killed.
fn seize_all(pid: u32, chosen: &[u32], all: &[u32]) -> Vec<nix::Result<Tracee>> {
    let others = Vec::from_iter(all.iter().copied().filter(|tid| *tid != pid));
    tracer::while_collecting(&others, || chosen.iter().map(|tid| Tracee::seize(*tid)).collect())
}

/// The other threads of a process whose first is to be stopped. They are traced, and go on running.
///
/// The kernel queues even an ignored signal for a process whose first thread is traced. That wakes
/// another thread, whose system call would then fail. The end of the tracer lets them go.
#[derive(Default)]
pub(crate) struct Bystanders {
    pid: u32,
    threads: Vec<Tracee>,
}

impl Bystanders {
    pub fn of(pid: u32) -> Self {
        let others = Vec::from_iter(procfs::threads(pid).into_iter().filter(|tid| *tid != pid));
        Self { pid, threads: seize_all(pid, &others, &others).into_iter().flatten().collect() }
    }

    /// Runs `work`, during which the first thread may kill them by running `exec`.
    pub fn while_collected<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.threads.is_empty() {
            return work();
        }
        tracer::while_collecting(&Vec::from_iter(self.threads.iter().map(|it| it.tid)), work)
    }
}

impl Drop for Bystanders {
    /// The first thread must have been let go.
    fn drop(&mut self) {
        const WAKING: Duration = Duration::from_millis(1);
        if self.threads.is_empty() {
            return;
        }
        std::thread::sleep(WAKING);
        let Ok(memory) = Memory::open(self.pid) else { return };
        for tracee in self.threads.drain(..) {
            if let Some(stop) = tracee.stop()
                && let Ok(mut thread) = Thread::of(tracee)
            {
                let glimpse = Glimpse::of(thread.tracee.tid);
                let _ = hide_interruption(&mut thread, stop, &glimpse, &memory);
            }
        }
    }
}

enum Settling {
    Running(Tracee),
    Stopped(Box<Thread>),
    Gone,
}

/// Takes a thread that was interrupted one step towards its stop.
fn settle(tracee: Tracee, glimpse: &Glimpse, memory: &Memory) -> Settling {
    let Some(stop) = tracee.stop() else { return Settling::Running(tracee) };
    let Ok(mut thread) = Thread::of(tracee) else { return Settling::Gone };
    if hide_interruption(&mut thread, stop, glimpse, memory).is_err() {
        return Settling::Gone;
    }
    match stop {
        Stop::Interrupted | Stop::Suspended => Settling::Stopped(Box::new(thread)),
        Stop::Gone => Settling::Gone,
        Stop::Signal(_) | Stop::Syscall | Stop::Exec => {
            // It stops again once the signal's frame is on its stack.
            thread.tracee.interrupt();
            thread.tracee.resume(if let Stop::Signal(signal) = stop { signal } else { 0 });
            Settling::Running(thread.tracee)
        }
    }
}

fn hide_interruption(
    thread: &mut Thread,
    stop: Stop,
    glimpse: &Glimpse,
    memory: &Memory,
) -> Result<(), Failure> {
    machine::recall_syscall(thread, stop, glimpse, memory)?;
    // A stop by a signal makes these calls fail without any help from us.
    if stop == Stop::Suspended {
        return Ok(());
    }
    let has_failed = thread.registers.result() == -i64::from(libc::EINTR);
    if has_failed && thread.registers.syscall().is_some_and(sleepers::may_start_again) {
        machine::start_again(thread)?;
    }
    Ok(())
}

/// `None` if the thread has only exited.
fn why_not_seized(pid: u32, tid: u32, cause: Errno) -> Option<Failure> {
    if procfs::stat(tid).is_none_or(|stat| stat.is_dead || stat.is_exiting) {
        return None;
    }
    Some(match procfs::status(tid, "TracerPid").filter(|tracer| tracer != "0") {
        Some(tracer) => Failure::Busy(format!("a debugger, process {tracer}, is attached to it")),
        // Whoever traced it may have let go since.
        None if tasks::may_trace(tid) => {
            Failure::Busy(format!("the system refuses ptrace: {}", cause.desc()))
        }
        None => advice::access_error(pid, "stop", cause.into()).into(),
    })
}

/// Waits for a thread's next stop, for at most `patience`.
pub(crate) fn next_stop(tracee: &Tracee, patience: Duration) -> Option<Stop> {
    let start = Instant::now();
    loop {
        let stop = tracee.stop();
        if stop.is_some() || start.elapsed() > patience {
            return stop;
        }
        // Most calls end sooner than a CPU that has gone idle wakes up.
        if start.elapsed() >= SPINNING || !tracer::yield_if_cheap() {
            tracer::await_stop(Duration::from_millis(1));
        }
    }
}
