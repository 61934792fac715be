//! The guards that `#[flat::probe]` puts at the top of a function.
//!
//! A guard, rather than a closure around the body, keeps `return`, `?`, drop order and
//! `#[track_caller]` as the author wrote them.

use super::operands::{Operands, Returned, Shape};
use core::marker::PhantomData;
use std::thread::panicking;

/// The marker sites of one annotated function. `call` identifies a call while it lasts.
pub trait Sites {
    /// Whether the sites wait for their semaphore.
    const GATED: bool;

    fn semaphore_raised() -> bool;
    fn entry<S: Shape>(call: usize, args: &Operands<S>);
    fn returned<S: Shape>(call: usize, value: &Operands<S>);
    fn unwound(call: usize);

    /// A `return` inside a macro left the function, so `ret` did not see the value.
    #[inline(always)]
    fn returned_unseen<S: Shape>(call: usize, zeroes: &Operands<S>) {
        Self::returned(call, zeroes);
    }

    #[inline(always)]
    fn resumed(_call: usize) {}

    #[inline(always)]
    fn suspended(_call: usize) {}
}

/// What the return marker carries: nothing, or with `ret` the value.
pub trait Reports<T> {
    fn words(value: &T) -> [u64; 2];
}

pub trait Report {
    type Shape: Shape;
}

pub struct Nothing;
pub struct Value<S>(PhantomData<fn() -> S>);

impl Report for Nothing {
    type Shape = ();
}

impl<S: Shape> Report for Value<S> {
    type Shape = S;
}

impl<T> Reports<T> for Nothing {
    #[inline(always)]
    fn words(_: &T) -> [u64; 2] {
        [0; 2]
    }
}

impl<T: Returned<Shape = S>, S> Reports<T> for Value<S> {
    #[inline(always)]
    fn words(value: &T) -> [u64; 2] {
        value.returned_words()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Running,
    /// Called by a destructor during a panic, so `panicking()` says nothing about this call.
    RunningInPanic,
}

/// One call of an annotated function. It must not move once entered: its address names the call.
pub struct Call<F: Sites, R: Report> {
    state: State,
    value: Option<[u64; 2]>,
    function: PhantomData<fn() -> (F, R)>,
}

impl<F: Sites, R: Report> Call<F, R> {
    #[inline(always)]
    pub fn idle() -> Self {
        Self { state: State::Idle, value: None, function: PhantomData }
    }

    #[inline(always)]
    pub fn wanted(&self) -> bool {
        !F::GATED || F::semaphore_raised()
    }

    #[inline(always)]
    pub fn enter<S: Shape>(&mut self, args: &Operands<S>) {
        if const { F::GATED } {
            self.enter_watched(args);
        } else {
            self.state = State::Running;
            F::entry(self.identity(), args);
        }
    }

    // `inline` keeps the sites in the same linked file as the semaphore test.
    #[cold]
    #[inline]
    fn enter_watched<S: Shape>(&mut self, args: &Operands<S>) {
        self.state = if panicking() { State::RunningInPanic } else { State::Running };
        F::entry(self.identity(), args);
    }

    /// Notes a value on its way to the caller.
    #[inline(always)]
    pub fn returning<T>(value: T, call: &mut Self) -> T
    where
        R: Reports<T>,
    {
        call.value = Some(R::words(&value));
        value
    }

    #[inline(always)]
    pub(super) fn is_running(&self) -> bool {
        self.state != State::Idle
    }

    #[inline(always)]
    pub(super) fn identity(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    #[cold]
    #[inline]
    fn leave_watched(&mut self) {
        self.leave(self.state == State::Running && panicking());
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, unwound: bool) {
        self.state = State::Idle;
        let call = self.identity();
        match self.value {
            _ if unwound => F::unwound(call),
            None if const { <R::Shape>::LAYOUT.count > 0 } => {
                F::returned_unseen(call, &Operands::<R::Shape>::pair([0; 2]));
            }
            value => F::returned(call, &Operands::<R::Shape>::pair(value.unwrap_or_default())),
        }
    }
}

impl<F: Sites, R: Report> Drop for Call<F, R> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_running() {
        } else if const { F::GATED } {
            self.leave_watched();
        } else {
            // On a path that went through `returning`, the compiler folds this to the NOP.
            self.leave(self.value.is_none() && panicking());
        }
    }
}

/// A value of any type for a branch that is never taken. Unlike `unreachable!()`, it does not
/// make the code after it look dead to the compiler's lints.
pub fn absent<T>() -> T {
    unreachable!()
}
