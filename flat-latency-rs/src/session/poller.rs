//! The thread that polls one engine, however slow the caller, its output or another engine may be.

use crate::engine::{Attached, Sink, Waker};
use crate::model::error::{Error, OrCannot, Result};
use crate::os::sys;
use crate::os::target::Readers;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::sync::{Arc, LockResult, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

pub(super) enum PollerState {
    Starting,
    Polling { engine: Box<dyn Attached>, sink: Sink },
    Stopped,
}

/// An engine with a backlog is polled without a pause. Whoever waits for it holds the turnstile, and
/// so is next.
struct SharedState {
    turnstile: Mutex<()>,
    state: Mutex<PollerState>,
}

impl SharedState {
    fn lock(&self) -> LockResult<MutexGuard<'_, PollerState>> {
        let _turn = self.turnstile.lock();
        self.state.lock()
    }
}

/// Dropping it detaches its engine.
pub(super) struct Poller {
    pub tid: u32,
    state: Arc<SharedState>,
    epoll: Arc<Epoll>,
    /// Tells the thread that the state has changed.
    changed: EventFd,
    thread: Option<JoinHandle<()>>,
}

impl Poller {
    /// The thread must exist before any engine attaches. It would inherit their events otherwise,
    /// when the target is this process.
    pub fn spawn() -> Result<Self> {
        let state = Arc::new(SharedState {
            turnstile: Mutex::new(()),
            state: Mutex::new(PollerState::Starting),
        });
        let epoll =
            Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).or_cannot("make an epoll instance")?;
        let changed = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).or_cannot("make an eventfd")?;
        let each_write = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        epoll.add(&changed, each_write).or_cannot("watch a descriptor")?;
        let epoll = Arc::new(epoll);

        let (tid_sender, tid_receiver) = mpsc::channel();
        let (its_state, its_epoll) = (Arc::clone(&state), Arc::clone(&epoll));
        let run = move || {
            let _ = tid_sender.send(sys::thread_id());
            poll_until_stopped(&its_state, &its_epoll);
        };
        let builder = std::thread::Builder::new().name("flat-reader".into());
        let thread = builder.spawn(run).or_cannot("start a thread")?;
        let tid = tid_receiver.recv().map_err(|_| thread_failed())?;
        Ok(Self { tid, state, epoll, changed, thread: Some(thread) })
    }

    /// `all` are the threads of every poller of the session.
    pub fn waker(&self, all: &[u32]) -> Waker {
        let readers = Readers { own: self.tid, all: all.to_vec() };
        Waker { readers, epoll: Arc::clone(&self.epoll) }
    }

    pub fn begin(&self, engine: Box<dyn Attached>, sink: Sink) {
        self.set(PollerState::Polling { engine, sink });
    }

    /// The engine is not polled for as long as this is held.
    pub fn pause(&self) -> Result<MutexGuard<'_, PollerState>> {
        self.state.lock().map_err(|_| thread_failed())
    }

    fn set(&self, state: PollerState) {
        *self.state.lock().unwrap_or_else(PoisonError::into_inner) = state;
        let _ = self.changed.write(1);
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.set(PollerState::Stopped);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn poll_until_stopped(state: &SharedState, epoll: &Epoll) {
    loop {
        let sleep = match state.lock().as_deref_mut() {
            Ok(PollerState::Starting) => Duration::MAX,
            Ok(PollerState::Polling { engine, sink }) => engine.poll(sink),
            Ok(PollerState::Stopped) | Err(_) => return,
        };
        let timeout = EpollTimeout::try_from(sleep).unwrap_or(EpollTimeout::NONE);
        let _ = epoll.wait(&mut [EpollEvent::empty(); 16], timeout);
    }
}

pub(super) fn thread_failed() -> Error {
    Error::Unsupported("the thread that collects results has failed; this is a bug in flat".into())
}
