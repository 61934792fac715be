//! Timing a future that is no annotated function's.

#![allow(unsafe_code)]

#[cfg(flat_live)]
use crate::{
    hooks::ThreadId,
    marker::{call::Call, future::poll_guarded, guard::Guard, guard::NoValue, named},
};
use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll};

/// Methods for every future.
pub trait ProbeFuture: Future + Sized + sealed::Sealed {
    /// Times this future as the probe `name`, from its first poll to its completion.
    ///
    /// ```
    /// use flat::ProbeFuture;
    ///
    /// # let test = async {
    /// let lookup = async { 7 }.probed("lookup");
    /// let results = flat::measure_async("lookup", lookup).await;
    /// assert_eq!(results.get("lookup").unwrap().count(), 1);
    /// # };
    /// # let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
    /// # assert!(std::pin::pin!(test).poll(context).is_ready());
    /// ```
    ///
    /// The name is known only at run time, so the probe has no markers of its own. `flat-probe`
    /// times it with the in-process engine, and other tools do not see it.
    #[inline]
    fn probed(self, name: &'static str) -> Probed<Self> {
        Probed { future: self, state: State::named(name) }
    }

    /// Keeps a task that is about to be spawned under the call that spawns it.
    ///
    /// ```
    /// # fn spawn(_: impl Future + Send + 'static) {}
    /// # async fn send_receipt() {}
    /// use flat::ProbeFuture;
    ///
    /// #[flat::probe]
    /// async fn checkout() {
    ///     spawn(send_receipt().in_current_call());
    /// }
    /// ```
    ///
    /// The task becomes a call of the probe `flat::spawned_task`, from now until it completes. A
    /// trace shows that inside the current call, with the task's own calls inside it. A
    /// [recording](crate::record) that hears this thread hears the task too.
    #[inline]
    fn in_current_call(self) -> Probed<Self> {
        Probed { future: self, state: State::spawned() }
    }
}

impl<F: Future> ProbeFuture for F {}

mod sealed {
    pub trait Sealed {}

    impl<F: Future> Sealed for F {}
}

/// A future that is timed. See [`ProbeFuture`].
#[must_use = "a future does nothing unless it is polled"]
pub struct Probed<F> {
    /// It comes first, so that dropping it is a part of the call.
    future: F,
    state: State,
}

impl<F: Future> Future for Probed<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is pinned whenever `self` is. `Probed` has no `Drop` of its own, never
        // moves the field, and is `Unpin` only if `F` is.
        let (state, future) = unsafe {
            let Self { future, state } = self.get_unchecked_mut();
            (state, Pin::new_unchecked(future))
        };
        state.poll(future, context)
    }
}

impl<F> fmt::Debug for Probed<F> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Probed").finish_non_exhaustive()
    }
}

#[cfg(flat_live)]
struct State {
    call: Call,
    /// The name of a call that begins at the next poll.
    pending: Option<&'static str>,
    /// The thread on whose behalf it is polled.
    spawner: ThreadId,
}

#[cfg(flat_live)]
impl State {
    #[inline]
    fn named(name: &'static str) -> Self {
        named::declare();
        Self { call: Call::idle(), pending: Some(name), spawner: ThreadId::UNNAMED }
    }

    #[inline]
    fn spawned() -> Self {
        let mut call = crate::spawned_task();
        if call.is_running() {
            call.suspend();
        }
        Self { call, pending: None, spawner: ThreadId::current() }
    }

    #[inline]
    fn poll<F: Future>(
        &mut self,
        future: Pin<&mut F>,
        context: &mut Context<'_>,
    ) -> Poll<F::Output> {
        if let Some(name) = self.pending.take()
            && crate::recorder::is_watched()
        {
            self.call.enter_named(named::function(name, ""), crate::marker::operands::Values::NONE);
        }
        let poll = || poll_guarded::<NoValue, F>(&mut self.call, future, context);
        self.spawner.stand_in(poll)
    }
}

#[cfg(not(flat_live))]
struct State;

#[cfg(not(flat_live))]
impl State {
    fn named(_: &'static str) -> Self {
        Self
    }

    fn spawned() -> Self {
        Self
    }

    #[inline(always)]
    fn poll<F: Future>(
        &mut self,
        future: Pin<&mut F>,
        context: &mut Context<'_>,
    ) -> Poll<F::Output> {
        future.poll(context)
    }
}
