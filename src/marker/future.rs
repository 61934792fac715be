//! The wrapper that `#[flat::probe]` puts around the body of an `async fn`.

#![allow(unsafe_code)]

use super::call::{Call, Report, Reports, Sites};
use core::pin::Pin;
use core::task::{Context, Poll};

/// A [`Call`] that lives in a future. If it is dropped before the body completes, it is unwound.
pub struct FutureCall<F: Sites, R: Report>(pub Call<F, R>);

impl<F: Sites, R: Report> FutureCall<F, R> {
    /// Polls `body`, marking where each poll begins and ends. The entry begins the first.
    #[inline(always)]
    pub fn drive<B>(&mut self, body: B) -> Driven<'_, F, R, B> {
        Driven { call: &mut self.0, polled: false, body }
    }
}

impl<F: Sites, R: Report> Drop for FutureCall<F, R> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_running() {
            self.0.leave(true, true);
        }
    }
}

pub struct Driven<'call, F: Sites, R: Report, B> {
    call: &'call mut Call<F, R>,
    polled: bool,
    body: B,
}

impl<F: Sites, R: Report + Reports<B::Output>, B: Future> Future for Driven<'_, F, R, B> {
    type Output = B::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<B::Output> {
        // SAFETY: nothing is moved out of `self`.
        let Self { call, polled, body } = unsafe { self.get_unchecked_mut() };
        // SAFETY: `body` is pinned whenever `self` is: `Driven` has no `Drop` of its own, never
        // moves the field, and is `Unpin` only if `B` is.
        let body = unsafe { Pin::new_unchecked(body) };

        if call.is_running() && core::mem::replace(polled, true) {
            call.resume();
        }
        let poll = body.poll(context);
        if !call.is_running() {
            return poll;
        }
        match poll {
            Poll::Ready(value) => {
                let value = Call::returning(value, call);
                call.leave(true, false);
                Poll::Ready(value)
            }
            Poll::Pending => {
                call.suspend();
                Poll::Pending
            }
        }
    }
}
