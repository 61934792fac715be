//! The thread that keeps the engines drained, however slow the caller or its output may be.

use super::{Ending, Run};
use crate::model::error::{Error, OrCannot, Result};
use crate::os::sys;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

pub(super) const LONGEST_SLEEP: Duration = Duration::from_millis(100);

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

enum State<R> {
    Starting,
    Running(Box<dyn Run<R>>),
    Stopped,
}

pub(super) struct Reader<R: 'static> {
    state: Arc<Mutex<State<R>>>,
    waker: Waker,
    bell: EventFd,
    thread: Option<JoinHandle<()>>,
}

impl<R> Reader<R> {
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
                let sleep = match &mut *lock(&state) {
                    State::Starting => LONGEST_SLEEP,
                    State::Running(run) => run.poll(),
                    State::Stopped => return,
                };
                let _ = epoll.wait(&mut [EpollEvent::empty(); 16], sleep.as_millis() as u16);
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

    pub fn begin(&self, run: Box<dyn Run<R>>) {
        self.set(State::Running(run));
    }

    pub fn report(&self, ending: Ending) -> Result<R> {
        match self.state.lock().as_deref_mut() {
            Ok(State::Running(run)) => Ok(run.report(ending)),
            _ => Err(stopped()),
        }
    }

    fn set(&self, state: State<R>) {
        *lock(&self.state) = state;
        let _ = self.bell.write(1);
    }
}

impl<R> Drop for Reader<R> {
    fn drop(&mut self) {
        self.set(State::Stopped);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stopped() -> Error {
    Error::Unsupported("the thread that collects results has failed; this is a bug in flat".into())
}
