//! Stopping the threads of a process, and making system calls in it, so that it cannot tell.
//!
//! A `ptrace` stop wakes a sleeping thread as a signal would. Most system calls then start again by
//! themselves. The rest need care:
//!
//! | The call | What is done |
//! |---|---|
//! | Fails with `EINTR`, as `epoll_wait` does | It is made to start again |
//! | Would then wait its whole timeout again | [`Sleepers`] finds a moment at which it has just begun |
//! | Has written only a part | The thread writes the rest before it goes on |
//!
//! All of this runs in [`tracer::run`](crate::os::sys::tracer::run). No step leaves a thread in a
//! state that needs the next, so the tracer may die at any of them.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod borrowed;
mod descriptors;
mod memory;
pub(crate) mod privileges;
mod seccomp;
mod signal_frames;
mod sleepers;
pub(crate) mod tasks;
mod threads;
mod transfers;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as machine;
#[cfg(target_arch = "x86_64")]
use x86_64 as machine;

pub(crate) use borrowed::{Borrowed, Scratch};
pub(crate) use machine::Registers;
pub(crate) use memory::Memory;
pub(crate) use seccomp::Inherited;
pub(crate) use signal_frames::{SavedAddress, saved_addresses};
pub(crate) use sleepers::Sleepers;
pub(crate) use threads::{Bystanders, Stopped, Thread, next_stop};

use crate::model::error::Error;
use nix::errno::Errno;

/// Why something was not done to a process.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// It may work a moment later. The text says what is in the way.
    #[error("{0}")]
    Busy(String),
    #[error("it has exited")]
    Gone,
    #[error("{0}")]
    Refused(Error),
}

impl Failure {
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self::Refused(Error::Unsupported(reason.into()))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if matches!(error, Error::NotFound(_)) { Self::Gone } else { Self::Refused(error) }
    }
}

impl From<Errno> for Failure {
    fn from(cause: Errno) -> Self {
        match cause {
            Errno::ESRCH => Self::Gone,
            _ => Self::unsupported(format!(
                "the system refuses a request of ptrace: {}",
                cause.desc()
            )),
        }
    }
}

/// The kernel's own result for a call that starts again unless a handler forbids that.
const RESTART_IF_ALLOWED: i64 = -512;

/// The registers by which a thread shows that it waits for the tool. See the injected `flat_spin`.
pub(crate) struct Spin {
    pub mark: u64,
    /// Where its loop begins.
    pub start: u64,
    pub request: u64,
}

/// What lets a borrowed thread go on by itself, if the tracer dies.
struct Recovery {
    /// It has a system call at each of `OPENING`, `CLOSING` and `PLAIN`. After any of them, it closes
    /// what is open, puts the signal mask and the registers back, and returns to where the thread was.
    program: Vec<u8>,
    /// What it needs besides, and the stack pointer from which it reads that.
    frame: Vec<u8>,
    stack_pointer: u64,
}
