//! The guards that `#[flat::probe]` puts at the top of a function.
//!
//! A guard, rather than a closure around the body, keeps `return`, `?`, drop order and
//! `#[track_caller]` as the author wrote them.

use super::function::Function;
use super::operands::{List, Operands, Returned, Shape};
use super::value::Value;
use crate::hooks::{self, HookedCall};
use crate::recorder::{LiveOperands, ThisProcess, Timing, is_watched};
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use std::thread::panicking;

/// The marker sites of one annotated function. `call` identifies a call while it lasts.
pub trait Sites {
    /// Whether the sites wait for their semaphore.
    const GATED: bool;

    fn function() -> &'static Function;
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
pub trait Report {
    type Shape: Shape;
}

pub trait Reports<T> {
    fn value(returned: &T) -> Option<Value<'_>>;
}

pub struct NoValue;
pub struct TheValue<S>(PhantomData<fn() -> S>);

impl Report for NoValue {
    type Shape = ();
}

impl<S: Shape> Report for TheValue<S> {
    type Shape = S;
}

impl<T> Reports<T> for NoValue {
    #[inline(always)]
    fn value(_: &T) -> Option<Value<'_>> {
        None
    }
}

impl<T: Returned<Shape = S>, S> Reports<T> for TheValue<S> {
    #[inline(always)]
    fn value(returned: &T) -> Option<Value<'_>> {
        Some(returned.returned())
    }
}

/// A call that someone is watching.
#[derive(Default)]
struct Running {
    /// Called by a destructor during a panic, so `panicking()` says nothing about this call.
    began_in_panic: bool,
    /// The operands of the value, once it is on its way out.
    value: Option<[u64; 2]>,
    timing: Timing<'static>,
    hooked: Option<Box<HookedCall>>,
}

// These functions are not generic, so that a program holds one copy of each.
impl Running {
    #[inline(never)]
    fn begin(
        place: &mut ManuallyDrop<Option<Self>>,
        function: &'static Function,
        args: LiveOperands,
    ) {
        *place = ManuallyDrop::new(Some(Self::default()));
        let Some(running) = &mut **place else { return };
        running.timing.begin(ThisProcess, function, args);
    }

    /// Returns whether that was all there was to do.
    #[inline(never)]
    fn end_quickly(&self) -> bool {
        self.timing.end_quickly().is_some()
    }

    #[inline(never)]
    fn end(&mut self, is_future: bool, unwound: bool, result: LiveOperands) {
        // Where a second panic would go unnoticed, the result may have been dropped.
        let is_alive = self.value.is_some() && !self.began_in_panic;
        self.timing.end(
            ThisProcess,
            is_future,
            unwound,
            if is_alive { result } else { LiveOperands::NONE },
        );
        if let Some(hooked) = self.hooked.take() {
            hooked.end(unwound);
        }
    }
}

/// One call of an annotated function. It must not move once entered: its address names the call.
pub struct Call<F: Sites, R: Report> {
    /// An idle call pays for setting and testing this tag. `leave` frees what it holds.
    running: ManuallyDrop<Option<Running>>,
    function: PhantomData<fn() -> (F, R)>,
}

impl<F: Sites, R: Report> Call<F, R> {
    #[inline(always)]
    pub fn idle() -> Self {
        Self { running: ManuallyDrop::new(None), function: PhantomData }
    }

    #[inline(always)]
    pub fn wanted(&self) -> bool {
        !F::GATED || F::semaphore_raised() | is_watched()
    }

    #[inline(always)]
    pub fn enter(&mut self, args: &impl List) {
        if const { F::GATED } {
            self.enter_watched(args);
        } else {
            self.running = ManuallyDrop::new(Some(Running::default()));
            F::entry(self.identity(), &args.operands());
        }
    }

    /// The dearer a watcher, the further out it is, so that it is not in the others' times.
    // `inline` keeps the sites in the same linked file as the semaphore test.
    #[cold]
    #[inline]
    fn enter_watched(&mut self, args: &impl List) {
        let operands = args.operands();
        F::entry(self.identity(), &operands);
        if hooks::any() || panicking() {
            return self.enter_unusually(args);
        }
        Running::begin(&mut self.running, F::function(), LiveOperands::of(&operands));
    }

    #[cold]
    #[inline(never)]
    fn enter_unusually(&mut self, args: &impl List) {
        let hooked = hooks::any().then(|| HookedCall::begin(F::function(), args)).flatten();
        Running::begin(&mut self.running, F::function(), LiveOperands::of(&args.operands()));
        if let Some(running) = &mut *self.running {
            (running.hooked, running.began_in_panic) = (hooked, panicking());
        }
    }

    /// Notes a value on its way to the caller.
    #[inline(always)]
    pub fn returning<T>(returned: T, call: &mut Self) -> T
    where
        R: Reports<T>,
    {
        if let Some(running) = &mut *call.running {
            let value = R::value(&returned);
            running.value = Some(value.map_or([0; 2], Value::words));
            if let (Some(hooked), Some(value)) = (&mut running.hooked, value) {
                hooked.keep(value);
            }
        }
        returned
    }

    #[inline(always)]
    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    #[inline(always)]
    fn identity(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    /// A later poll begins.
    #[inline]
    pub(super) fn resume(&mut self) {
        F::resumed(self.identity());
        let Some(running) = &mut *self.running else { return };
        if let Some(hooked) = &mut running.hooked {
            hooked.resume();
        }
        if running.timing.is_active() {
            running.timing.resume(ThisProcess);
        }
    }

    /// A poll returns `Pending`.
    #[inline]
    pub(super) fn suspend(&mut self) {
        let Some(running) = &mut *self.running else { return };
        if running.timing.is_active() {
            running.timing.suspend(ThisProcess);
        }
        if let Some(hooked) = &mut running.hooked {
            hooked.suspend();
        }
        F::suspended(self.identity());
    }

    #[cold]
    #[inline]
    fn leave_watched(&mut self) {
        self.leave(
            false,
            self.running.as_ref().is_some_and(|running| !running.began_in_panic) && panicking(),
        );
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, is_future: bool, unwound: bool) {
        let call = self.identity();
        let Some(running) = &mut *self.running else { return };
        if const { F::GATED }
            && (is_future || unwound || running.hooked.is_some() || !running.end_quickly())
        {
            let result = Operands::<R::Shape>::single(running.value.unwrap_or_default());
            running.end(is_future, unwound, LiveOperands::of(&result));
        }
        match running.value {
            _ if unwound => F::unwound(call),
            None if const { <R::Shape>::LAYOUT.count > 0 } => {
                F::returned_unseen(call, &Operands::<R::Shape>::single([0; 2]))
            }
            value => F::returned(call, &Operands::<R::Shape>::single(value.unwrap_or_default())),
        }
        self.running = ManuallyDrop::new(None);
    }
}

impl<F: Sites, R: Report> Drop for Call<F, R> {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(running) = &*self.running else { return };
        if const { F::GATED } {
            self.leave_watched();
        } else {
            // On a path that went through `returning`, the compiler folds this to the NOP.
            self.leave(false, running.value.is_none() && panicking());
        }
    }
}

/// A value of any type for a branch that is never taken. Unlike `unreachable!()`, it does not
/// make the code after it look dead to the compiler's lints.
pub fn absent<T>() -> T {
    unreachable!()
}
