//! Why a probe is in a plan.

use super::event::InterruptLevel;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    #[default]
    Measured,
    On,
    Off,
    Within,
    Outside,
    /// A handler that runs in this context.
    Interrupt(InterruptLevel),
    /// Shows where unwinding ends.
    Landing,
    /// Shows when a descriptor is closed.
    Closing,
    /// Stands for some of the [`SharedMarks`].
    Shared,
    Cause(SlowCause),
}

impl Purpose {
    /// Without such a probe, a suspension is not split into the times before and after its wake-up.
    pub fn follows_tasks(self) -> bool {
        matches!(self, Self::Cause(SlowCause::TaskPoll | SlowCause::TaskWake))
    }
}

/// What a thread may spend its time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SlowCause {
    Syscall,
    MinorFault,
    MajorFault,
    Switch,
    Wakeup,
    Futex,
    FutexWake,
    /// Go's scheduler takes the thread from a goroutine, or gives it to the one in `arg0`.
    GoroutineOut,
    GoroutineIn,
    /// The goroutine that is about to leave the thread cannot run on.
    GoroutinePark,
    /// An async runtime polls the task in `arg0`.
    TaskPoll,
    /// The task or goroutine in `arg0` can run again.
    TaskWake,
    KernelLock,
    /// A timer interrupts the thread, and its stacks are copied. The argument is the timer's period.
    Sample,
    /// The thread leaves its CPU to sleep, and its stacks are copied.
    Sleep,
    /// The thread asks the kernel for more work, as by `epoll_wait`; or by `poll` or `select`.
    EventLoop,
    Poll,
}

/// What a probe reports of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Observes {
    /// Each call, from its beginning to its end.
    #[default]
    Calls,
    /// Each entry, as a single event.
    Entries,
    /// Each return, as a single event.
    Returns,
}

/// What is wanted of the probes that one typed name stands for.
#[derive(Clone, Copy)]
pub(crate) struct Duty {
    pub purpose: Purpose,
    pub observes: Observes,
}

impl From<Purpose> for Duty {
    fn from(purpose: Purpose) -> Self {
        Self { purpose, observes: Observes::Calls }
    }
}
