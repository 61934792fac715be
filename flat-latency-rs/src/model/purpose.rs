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
    /// Stands for some of the [`SharedMarks`].
    Shared,
    Cause(Cause),
}

/// What a thread may spend its time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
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
    KernelLock,
}
