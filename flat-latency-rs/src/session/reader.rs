//! The thread that keeps the engines drained, however slow the caller or its output may be.

use super::perf_run::PerfRun;
use super::{Latency, Session};
use crate::error::{Context, Error, Result};
use crate::report::{Header, Report};
use crate::sys;
use crate::target::Watch;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::os::fd::BorrowedFd;
use std::process::Child;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

/// The longest that the reader sleeps.
const PATIENCE_MS: u16 = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Interval,
    Detached,
    TargetExited,
}

pub(super) struct Engines {
    perf: PerfRun,
    by: Option<String>,
    /// When the present interval began.
    since: u64,
}

impl Engines {
    pub fn new(perf: PerfRun, options: &Latency) -> Self {
        Self { perf, by: options.by.as_ref().map(ToString::to_string), since: sys::now() }
    }

    fn poll(&mut self) {
        self.perf.poll();
    }

    pub fn report(&mut self, ending: Ending) -> Report {
        let now = sys::now();
        let duration_ns = now - std::mem::replace(&mut self.since, now);
        let mut report = Report {
            header: Header::new("latency", SystemTime::now() - Duration::from_nanos(duration_ns)),
            duration_ns,
            lost_events: 0,
            overhead_ns: 0,
            overhead_percent: 0.0,
            by: self.by.clone(),
            warnings: Vec::new(),
            files: Vec::new(),
            probes: Vec::new(),
        };
        self.perf.report(now, ending, &mut report);
        report
    }
}

/// What an engine needs in order to be read by this thread.
#[derive(Clone)]
pub(super) struct Waker {
    pub tid: u32,
    epoll: Arc<Epoll>,
}

impl Waker {
    /// Wakes the reader whenever `source` is readable, until it is closed.
    pub fn watch(&self, source: BorrowedFd) -> Result<()> {
        self.epoll
            .add(source, EpollEvent::new(EpollFlags::EPOLLIN, 0))
            .or_cannot("watch a descriptor")
    }
}

enum State {
    Starting,
    Running(Box<Engines>),
    Stopped,
}

pub(super) struct Reader {
    state: Arc<Mutex<State>>,
    waker: Waker,
    bell: EventFd,
    thread: Option<JoinHandle<()>>,
}

impl Reader {
    pub fn start() -> Result<Self> {
        let state = Arc::new(Mutex::new(State::Starting));
        let epoll = Arc::new(
            Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).or_cannot("make an epoll instance")?,
        );
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).or_cannot("make an eventfd")?;
        epoll
            .add(&bell, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))
            .or_cannot("watch a descriptor")?;

        let (introduce, introduction) = mpsc::channel();
        let shared = (Arc::clone(&state), Arc::clone(&epoll));
        let read = move || {
            let (state, epoll) = shared;
            let _ = introduce.send(sys::thread_id());
            loop {
                match &mut *lock(&state) {
                    State::Starting => {}
                    State::Running(engines) => engines.poll(),
                    State::Stopped => return,
                }
                let _ = epoll.wait(&mut [EpollEvent::empty(); 16], PATIENCE_MS);
            }
        };
        let thread = std::thread::Builder::new()
            .name("flat-reader".into())
            .spawn(read)
            .or_cannot("start a thread")?;
        let tid = introduction.recv().map_err(|_| stopped())?;
        Ok(Self { state, waker: Waker { tid, epoll }, bell, thread: Some(thread) })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub fn begin(self, engines: Engines, watch: Watch, child: Option<Child>) -> Session {
        let summary = engines.perf.summary();
        self.set(State::Running(Box::new(engines)));
        Session { reader: self, watch, child, summary }
    }

    pub fn with_engines<T>(&self, action: impl FnOnce(&mut Engines) -> T) -> Result<T> {
        match self.state.lock().as_deref_mut() {
            Ok(State::Running(engines)) => Ok(action(engines)),
            _ => Err(stopped()),
        }
    }

    fn set(&self, state: State) {
        *lock(&self.state) = state;
        let _ = self.bell.write(1);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.set(State::Stopped);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stopped() -> Error {
    Error::Unsupported("the thread that collects results has failed; this is a bug in flat".into())
}
