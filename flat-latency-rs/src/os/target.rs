//! Whom to measure.

use crate::model::error::{Error, OrCannot, Result};
use crate::model::event::Task;
use crate::os::kernel::cgroup::Cgroup;
use crate::os::sys::perf::{Config, Inherit, PerfEventKind, Subject};
use crate::os::{advice, procfs, sys};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often a thread, which has no descriptor to wait on, is checked.
const THREAD_POLL: Duration = Duration::from_millis(20);

/// Whom to measure. A cgroup, some CPUs and everything all leave the calling process out.
#[derive(Debug)]
pub struct Target {
    pub(crate) kind: TargetKind,
    pub(crate) descendants: bool,
}

#[derive(Debug)]
pub(crate) enum TargetKind {
    Command(Box<Command>),
    Processes(Vec<u32>),
    Threads(Vec<u32>),
    Cgroup(String),
    /// The named CPUs, or all of them if none is named.
    Cpus(Option<Vec<u32>>),
}

impl Target {
    /// Starts `command`, probed from its first instruction, with every thread and descendant.
    pub fn command(command: Command) -> Self {
        Self { kind: TargetKind::Command(Box::new(command)), descendants: true }
    }

    /// Running processes, with their threads and descendants, present and future.
    pub fn processes(pids: impl IntoIterator<Item = u32>) -> Self {
        Self { kind: TargetKind::Processes(distinct(pids)), descendants: true }
    }

    /// The calling process, with its threads and descendants.
    pub fn this_process() -> Self {
        Self::processes([std::process::id()])
    }

    /// These threads only.
    pub fn threads(tids: impl IntoIterator<Item = u32>) -> Self {
        Self { kind: TargetKind::Threads(distinct(tids)), descendants: false }
    }

    /// Whatever runs in a cgroup or below it. `name` is its directory, its path within the
    /// hierarchy, or a container's id.
    pub fn cgroup(name: impl Into<String>) -> Self {
        Self { kind: TargetKind::Cgroup(name.into()), descendants: true }
    }

    /// Whatever runs on these CPUs.
    pub fn cpus(cpus: impl IntoIterator<Item = u32>) -> Self {
        Self { kind: TargetKind::Cpus(Some(distinct(cpus))), descendants: true }
    }

    /// The whole machine.
    pub fn everything() -> Self {
        Self { kind: TargetKind::Cpus(None), descendants: true }
    }

    /// Leaves descendant processes out. New threads are still followed.
    #[must_use]
    pub fn without_descendants(self) -> Self {
        Self { descendants: false, ..self }
    }
}

fn distinct(ids: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut seen = std::collections::HashSet::new();
    ids.into_iter().filter(|id| seen.insert(*id)).collect()
}

/// The tasks that an engine attaches to.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    /// A child that has one thread and has not yet run `exec`.
    Held {
        pid: u32,
        descendants: bool,
    },
    /// Each id has its process's start time, since it may come to be another's.
    Processes {
        roots: Vec<(u32, u64)>,
        descendants: bool,
    },
    Threads(Vec<Task>),
    /// Threads that each stay on one CPU.
    Pinned(Vec<(Task, u32)>),
    Cgroup(Arc<Cgroup>),
    Cpus(Vec<u32>),
    /// The whole machine, with the CPUs that are online.
    Everything(Vec<u32>),
}

impl Scope {
    pub fn of_processes(pids: &[u32], descendants: bool) -> Result<Self> {
        for &pid in pids {
            match procfs::process_of(pid) {
                Some(owner) if owner != pid => {
                    return Err(Error::NotFound(format!(
                        "{pid} is a thread of process {owner}: use -t {pid}, or -p {owner}"
                    )));
                }
                _ if !procfs::is_alive(procfs::live_thread(pid)) => {
                    return Err(advice::no_such_process(pid));
                }
                _ => {}
            }
        }
        Ok(Self::of_survivors(pids.iter().copied(), descendants))
    }

    /// Targets the processes among `pids` that are still there.
    pub fn of_survivors(pids: impl IntoIterator<Item = u32>, descendants: bool) -> Self {
        let roots = pids.into_iter().filter_map(|pid| Some((pid, procfs::stat(pid)?.start_time)));
        Self::Processes { roots: roots.collect(), descendants }
    }

    pub fn of_threads(tids: &[u32]) -> Result<Self> {
        if tids.is_empty() {
            return Err(Error::NotFound("the target has no thread".into()));
        }
        let task = |&tid| {
            let pid = procfs::process_of(tid)
                .ok_or_else(|| Error::NotFound(format!("there is no thread {tid}")))?;
            Ok(Task { pid, tid })
        };
        tids.iter().map(task).collect::<Result<_>>().map(Self::Threads)
    }

    pub fn of_cpus(named: Option<Vec<u32>>) -> Result<Self> {
        match named {
            Some(cpus) => procfs::check_online(&cpus).map(|()| Self::Cpus(cpus)),
            None => procfs::online_cpus().map(Self::Everything),
        }
    }

    /// The processes that were named, and have not been reaped.
    pub fn roots(&self) -> Vec<u32> {
        match self {
            Self::Held { pid, .. } => vec![*pid],
            Self::Processes { roots, .. } => {
                let is_same = |&(pid, started): &(u32, u64)| {
                    Some(pid).filter(|_| {
                        procfs::stat(pid).is_some_and(|stat| stat.start_time == started)
                    })
                };
                roots.iter().filter_map(is_same).collect()
            }
            Self::Threads(tasks) => distinct(tasks.iter().map(|task| task.pid)),
            Self::Pinned(_) | Self::Cgroup(_) | Self::Cpus(_) | Self::Everything(_) => Vec::new(),
        }
    }

    /// The roots, and then the descendants that they have now.
    pub fn processes(&self) -> Vec<u32> {
        match self {
            Self::Processes { descendants: true, .. } => procfs::with_descendants(&self.roots()),
            Self::Cgroup(cgroup) => cgroup.processes(),
            Self::Cpus(_) | Self::Everything(_) => procfs::other_processes(),
            _ => self.roots(),
        }
    }

    pub fn tasks(&self) -> Vec<Task> {
        let threads = |pid| procfs::threads(pid).into_iter().map(move |tid| Task { pid, tid });
        match self {
            Self::Threads(tasks) => tasks.clone(),
            Self::Pinned(tasks) => tasks.iter().map(|(task, _)| *task).collect(),
            _ => self.processes().into_iter().flat_map(threads).collect(),
        }
    }

    pub fn has_descendants(&self) -> bool {
        matches!(
            self,
            Self::Held { descendants: true, .. } | Self::Processes { descendants: true, .. }
        )
    }

    pub fn inherit(&self) -> Inherit {
        match self {
            _ if self.has_descendants() => Inherit::Everything,
            Self::Held { .. } | Self::Processes { .. } => Inherit::Threads,
            _ => Inherit::Nothing,
        }
    }

    /// Whom each CPU's events watch, if they are not opened thread by thread.
    pub fn wide_subject(&self) -> Option<Subject<'_>> {
        match self {
            Self::Cgroup(cgroup) => Some(Subject::Cgroup(cgroup.directory.as_fd())),
            Self::Cpus(_) | Self::Everything(_) => Some(Subject::Anyone),
            _ => None,
        }
    }

    /// Which new tasks the events follow; `None` where they watch CPUs.
    pub fn follows(&self) -> Option<Inherit> {
        self.wide_subject().is_none().then(|| self.inherit())
    }

    /// Whether such events see this program too.
    pub fn holds_this_process(&self) -> bool {
        match self {
            Self::Cgroup(cgroup) => cgroup.members().contains(&std::process::id()),
            other => other.wide_subject().is_some(),
        }
    }

    pub fn cpus(&self) -> Result<Vec<u32>> {
        match self {
            Self::Cpus(cpus) | Self::Everything(cpus) => Ok(cpus.clone()),
            Self::Pinned(tasks) => Ok(tasks.iter().map(|(_, cpu)| *cpu).collect()),
            _ => procfs::online_cpus(),
        }
    }

    /// Whether it takes in this CPU, if that is online.
    pub fn may_use(&self, cpu: u32) -> bool {
        match self {
            Self::Cpus(_) | Self::Pinned(_) => self.cpus().is_ok_and(|cpus| cpus.contains(&cpu)),
            _ => true,
        }
    }

    /// The processes whose events count, where the kernel cannot keep their children out.
    pub fn only_processes(&self) -> Option<Vec<u32>> {
        (self.inherit() == Inherit::Threads && !sys::features::can_inherit_threads_alone())
            .then(|| self.roots())
    }

    pub fn may_run_on(&self, subject: Subject, cpu: Option<u32>) -> bool {
        match (self, subject) {
            (Self::Pinned(tasks), Subject::Thread(tid)) => {
                tasks.iter().any(|(task, own)| (task.tid, Some(*own)) == (tid, cpu))
            }
            _ => true,
        }
    }

    pub fn config(&self, source: PerfEventKind) -> Config {
        Config { source, inherit: self.inherit(), enable_on_exec: self.is_before_exec() }
    }

    pub fn is_before_exec(&self) -> bool {
        matches!(self, Self::Held { .. })
    }
}

/// The threads that poll a run's engines. No event watches them, even if this process is the target.
#[derive(Clone)]
pub(crate) struct Readers {
    /// The one that polls this engine.
    pub own: u32,
    pub all: Vec<u32>,
}

impl Readers {
    pub fn only(tid: u32) -> Self {
        Self { own: tid, all: vec![tid] }
    }
}

pub(crate) fn exited_early() -> Error {
    Error::NotFound("the target exited while the probes were being attached".into())
}

/// The tasks that were named, watched for their exit.
#[derive(Default)]
pub(crate) struct ExitWatcher {
    processes: Vec<OwnedFd>,
    /// Each thread's id and start time.
    threads: Vec<(u32, u64)>,
    /// There for as long as the target is.
    directory: Option<PathBuf>,
}

impl ExitWatcher {
    pub fn new(scope: &Scope) -> Result<Self> {
        if let Scope::Threads(tasks) = scope {
            let threads = tasks
                .iter()
                .filter_map(|task| Some((task.tid, procfs::stat(task.tid)?.start_time)));
            return Ok(Self { threads: threads.collect(), ..Self::default() });
        }
        if scope.wide_subject().is_some() {
            let directory =
                if let Scope::Cgroup(cgroup) = scope { cgroup.path.clone() } else { "/".into() };
            return Ok(Self { directory: Some(directory), ..Self::default() });
        }
        let open =
            |pid| sys::pidfd(pid).map_err(|cause| advice::access_error(pid, "watch", cause.into()));
        let roots = scope.roots();
        if roots.is_empty() {
            return Err(exited_early());
        }
        Ok(Self {
            processes: roots.into_iter().map(open).collect::<Result<_>>()?,
            ..Self::default()
        })
    }

    /// Waits until all have exited, which it returns, or until `timeout` has passed.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        loop {
            self.threads.retain(|(tid, started)| {
                procfs::stat(*tid).is_some_and(|stat| !stat.is_dead && stat.start_time == *started)
            });
            let left = timeout.saturating_sub(start.elapsed());
            match self.processes.last() {
                None if self.threads.is_empty()
                    && !self.directory.as_ref().is_some_and(|path| path.exists()) =>
                {
                    return Ok(true);
                }
                None => std::thread::sleep(left.min(THREAD_POLL)),
                Some(process) if has_exited(process, left)? => {
                    self.processes.pop();
                    continue;
                }
                Some(_) => {}
            }
            if left.is_zero() {
                return Ok(false);
            }
        }
    }

    /// Whether any has exited, so that its id may already be another's.
    pub fn is_incomplete(&self) -> bool {
        self.processes.iter().any(|process| has_exited(process, Duration::ZERO).unwrap_or(true))
    }
}

pub(crate) fn has_exited(pidfd: &OwnedFd, patience: Duration) -> Result<bool> {
    let timeout =
        PollTimeout::try_from(patience.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
    match poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)], timeout) {
        Err(nix::Error::EINTR) => Ok(false),
        ready => Ok(ready.or_cannot("wait for the target")? > 0),
    }
}
