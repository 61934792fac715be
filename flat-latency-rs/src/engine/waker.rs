//! How an engine has its thread woken.

use crate::model::error::{OrCannot, Result};
use crate::os::target::Readers;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub(crate) struct Waker {
    pub readers: Readers,
    /// What the engine's thread sleeps on.
    pub epoll: Arc<Epoll>,
}

impl Waker {
    /// Has the engine polled whenever `source` is readable, until that is closed.
    pub fn watch(&self, source: BorrowedFd) -> Result<()> {
        let readable = EpollEvent::new(EpollFlags::EPOLLIN, 0);
        self.epoll.add(source, readable).or_cannot("watch a descriptor")
    }
}
