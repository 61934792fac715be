//! The wrappers that `#[flat::probe]` puts around a future.

#![allow(unsafe_code)]

use super::guard::{Guard, Reports};
use core::panic::UnwindSafe;
use core::pin::Pin;
use core::task::{Context, Poll};

/// Polls `body`, and marks where the poll begins and ends.
#[inline]
fn poll_within<R: Reports<B::Output>, B: Future>(
    call: &mut impl Guard,
    body: Pin<&mut B>,
    context: &mut Context<'_>,
) -> Poll<B::Output> {
    if call.is_running() {
        call.resume();
    }
    let poll = body.poll(context);
    if call.is_running() {
        if let Poll::Ready(value) = &poll {
            call.note(R::note(value));
            call.complete();
        } else {
            call.suspend();
        }
    }
    poll
}

/// As [`poll_within`], for a guard that a panic does not drop. The executor may keep the future, or
/// drop it on another thread, and this thread must not stay inside the call.
#[inline]
pub(crate) fn poll_guarded<R: Reports<B::Output>, B: Future>(
    call: &mut impl Guard,
    body: Pin<&mut B>,
    context: &mut Context<'_>,
) -> Poll<B::Output> {
    struct Unwinding<'call, G: Guard>(&'call mut G);

    impl<G: Guard> Drop for Unwinding<'_, G> {
        fn drop(&mut self) {
            self.0.unwind();
        }
    }

    let unwinding = Unwinding(call);
    let poll = poll_within::<R, B>(unwinding.0, body, context);
    core::mem::forget(unwinding);
    poll
}

/// The body of an `async fn`, whose guard is in the future around this one.
pub struct Driven<'call, G, R, B> {
    body: B,
    call: &'call mut G,
    _report: R,
}

#[inline(always)]
pub fn drive<G, R, B>(call: &mut G, report: R, body: B) -> Driven<'_, G, R, B> {
    Driven { body, call, _report: report }
}

// The guard is whole at every point at which the body can panic.
impl<G, R, B: UnwindSafe> UnwindSafe for Driven<'_, G, R, B> {}

impl<G: Guard, R: Reports<B::Output>, B: Future> Future for Driven<'_, G, R, B> {
    type Output = B::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<B::Output> {
        // SAFETY: `body` is pinned whenever `self` is. `Driven` has no `Drop` of its own, never
        // moves the field, and is `Unpin` only if `B` is.
        let (call, body) = unsafe {
            let Self { call, body, .. } = self.get_unchecked_mut();
            (&mut **call, Pin::new_unchecked(body))
        };
        poll_within::<R, B>(call, body, context)
    }
}

/// A future that takes over the call which made it.
pub struct Continued<G, B, R> {
    /// It comes first, so that dropping it is a part of the call.
    body: B,
    call: G,
    _report: R,
}

#[inline]
pub fn continue_in<G: Guard, R, B>(body: B, mut call: G, report: R) -> Continued<G, B, R> {
    if call.is_running() {
        call.suspend();
    }
    Continued { body, call, _report: report }
}

impl<G: Guard, R: Reports<B::Output>, B: Future> Future for Continued<G, B, R> {
    type Output = B::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<B::Output> {
        // SAFETY: as for `Driven`.
        let (call, body) = unsafe {
            let Self { call, body, .. } = self.get_unchecked_mut();
            (call, Pin::new_unchecked(body))
        };
        poll_guarded::<R, B>(call, body, context)
    }
}
