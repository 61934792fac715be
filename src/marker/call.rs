//! The guard that `#[flat::probe]` puts at the top of a function.
//!
//! A guard, rather than a closure around the body, keeps `return`, `?`, drop order and
//! `#[track_caller]` as the author wrote them. Nothing here is generic, so that a program holds one
//! copy of it, and nothing large is inlined, so that a debug build's frames stay small.

use super::function::Function;
use super::guard::{Guard, Note, identity, site};
use super::operands::{MAX_OPERANDS, Values, Words};
use super::returned::Unbound;
use crate::hooks::{self, CountedCall, HookedCall};
use crate::recorder::ThisProcess;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::panic::{RefUnwindSafe, UnwindSafe};
use flat_recorder::host::Host;
use flat_recorder::outcome::Outcome;
use flat_recorder::timing::{Timing, reads_arguments};
use std::thread::panicking;

/// Passes one of a function's marker sites, with the call's identity and the operands. The result is
/// for [`Function`].
pub type Sites = fn(u8, usize, &Words) -> &'static str;

/// One call of an annotated function.
pub struct Call {
    /// An idle call pays for setting and testing this tag. `leave` frees what it holds.
    running: ManuallyDrop<Option<Running>>,
}

/// A call that someone is watching. The dearer a watcher, the further out it is, so that it is not
/// in the others' times.
struct Running {
    function: &'static Function,
    /// Present if a tool had raised the semaphore at the entry.
    sites: Option<Sites>,
    hooked: Option<Box<HookedCall>>,
    counted: Option<CountedCall>,
    timing: Timing<'static>,
    state: State,
    /// Called by a destructor during a panic, so `panicking()` says nothing about this call.
    began_in_panic: bool,
    has_failed: bool,
    value: Option<Unbound>,
    value_size: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The guard is on the function's stack, and is dropped as that returns.
    Called,
    /// The guard is in a future, so if it is dropped, the future has not completed.
    Polled,
    Suspended,
}

// A panic ends the call, and leaves nothing half done for anyone to see.
impl UnwindSafe for Call {}
impl RefUnwindSafe for Call {}

impl Call {
    #[inline]
    pub fn idle() -> Self {
        Self { running: ManuallyDrop::new(None) }
    }

    #[cold]
    #[inline(never)]
    pub fn enter(&mut self, function: &'static Function, semaphore: u32, sites: Sites) {
        self.begin(
            function,
            (semaphore != 0).then_some(sites),
            enabled_runs(),
            Some(&Values::NONE),
        );
    }

    #[cold]
    #[inline(never)]
    pub fn enter_with(
        &mut self,
        function: &'static Function,
        semaphore: u32,
        sites: Sites,
        args: &Values,
    ) {
        self.begin(function, (semaphore != 0).then_some(sites), enabled_runs(), Some(args));
    }

    /// Returns whether someone reads the arguments. If nobody does, it enters the call without them.
    #[cold]
    #[inline(never)]
    pub fn needs_arguments(&mut self, function: &'static Function, semaphore: u32) -> bool {
        // A run that begins from now on does not get this call, whose arguments it might want.
        let runs = enabled_runs();
        let is_read = semaphore != 0
            || hooks::reads_arguments(function)
            || reads_arguments(ThisProcess, runs, function);
        if !is_read {
            self.begin(function, None, runs, None);
        }
        is_read
    }

    /// Enters a call that has no sites, since its name is known only at run time.
    pub(crate) fn enter_named(&mut self, function: &'static Function, args: Values) {
        self.begin(function, None, enabled_runs(), Some(&args));
    }

    /// `args` is `None` if they have not been evaluated. They go on by reference, because a wide copy
    /// of words that have just been written stalls the processor.
    #[inline(always)]
    fn begin(
        &mut self,
        function: &'static Function,
        sites: Option<Sites>,
        runs: u32,
        args: Option<&Values>,
    ) {
        let audience = hooks::audience(function);
        if runs == 0 && sites.is_none() && audience.is_empty() {
            return;
        }
        self.running = ManuallyDrop::new(Some(Running {
            function,
            sites,
            hooked: None,
            counted: None,
            timing: Timing::new(identity(self, function.flags)),
            state: State::Called,
            began_in_panic: panicking(),
            has_failed: false,
            value: None,
            value_size: 0,
        }));
        let Some(running) = &mut *self.running else { return };
        if sites.is_some() || !audience.is_empty() {
            running.tell_of_entry(audience, args);
        }
        if runs != 0 {
            running.begin_timing(runs, args.unwrap_or(&Values::NONE));
        }
    }

    /// Ends the call as its guard is dropped.
    #[cold]
    #[inline(never)]
    fn leave(&mut self) {
        let Some(running) = &mut *self.running else { return };
        let is_unwound = running.state != State::Called || !running.began_in_panic && panicking();
        let is_usual = !is_unwound && running.is_only_timed() && !running.function.is_future();
        if !is_usual {
            running.end(is_unwound);
        } else if running.timing.end_quickly().is_none() {
            running.end_timing(Outcome::Completed);
        }
        self.running = ManuallyDrop::new(None);
    }

    pub(crate) fn finish(&mut self, is_unwound: bool) {
        if let Some(running) = &mut *self.running {
            running.end(is_unwound);
        }
        self.running = ManuallyDrop::new(None);
    }
}

#[inline(always)]
fn enabled_runs() -> u32 {
    ThisProcess.control().enabled_runs()
}

impl Running {
    #[inline(never)]
    fn tell_of_entry(&mut self, audience: hooks::Audience, args: Option<&Values>) {
        if let Some(args) = args {
            if let Some(sites) = self.sites {
                sites(site::ENTRY, self.timing.id(), &args.words());
            }
            if audience.has_hooks {
                self.hooked = HookedCall::begin(self.function, args.all);
            }
        }
        if audience.has_counters {
            self.counted = CountedCall::begin(self.function);
        }
    }

    #[inline(never)]
    fn begin_timing(&mut self, runs: u32, args: &Values) {
        self.timing.begin(ThisProcess, runs, self.function, args);
    }

    /// Whether the recorder is the only watcher, and the call has not failed.
    #[inline(always)]
    fn is_only_timed(&self) -> bool {
        self.sites.is_none() && self.hooked.is_none() && self.counted.is_none() && !self.has_failed
    }

    fn pass(&self, site: u8) {
        if let Some(sites) = self.sites {
            let mut words = [MaybeUninit::new(0); MAX_OPERANDS];
            for (place, word) in words.iter_mut().zip(self.value.map_or([0; 2], Unbound::words)) {
                place.write(word);
            }
            sites(site, self.timing.id(), &words);
        }
    }

    #[inline(never)]
    fn end(&mut self, is_unwound: bool) {
        let (outcome, site) = if is_unwound {
            (Outcome::Unwound, site::UNWIND)
        } else if self.has_failed {
            (Outcome::Failed, site::FAILURE)
        } else if self.value.is_some() {
            (Outcome::Completed, site::RETURN)
        } else {
            (Outcome::Completed, site::RETURN_UNSEEN)
        };
        if self.timing.is_active() {
            self.end_timing(outcome);
        }
        if let Some(counted) = self.counted.take() {
            counted.end(outcome);
        }
        if let Some(hooked) = self.hooked.take() {
            hooked.end(outcome);
        }
        self.pass(site);
    }

    #[inline(never)]
    #[allow(unsafe_code)]
    fn end_timing(&mut self, outcome: Outcome) {
        let value = self.value.filter(|_| outcome != Outcome::Unwound).and_then(|value| {
            // Where a second panic would go unnoticed, the result may have been dropped.
            if self.began_in_panic {
                return value.scalar();
            }
            // SAFETY: the call is returning this value, and no panic has come in between. Its
            // string is on the heap or is borrowed from the caller, so it has not moved with it.
            Some(unsafe { value.value() })
        });
        let result = Values { all: value.as_slice(), sizes: self.value_size.into() };
        self.timing.end(ThisProcess, self.function.is_future(), outcome, &result);
    }
}

impl Guard for Call {
    #[inline(always)]
    fn is_running(&self) -> bool {
        self.running.is_some()
    }

    #[inline(never)]
    fn resume(&mut self) {
        let Some(running) = &mut *self.running else { return };
        if core::mem::replace(&mut running.state, State::Polled) != State::Suspended {
            return;
        }
        running.pass(site::RESUME);
        if let Some(counted) = &running.counted {
            counted.resume();
        }
        if running.timing.is_active() {
            running.timing.resume(ThisProcess);
        }
    }

    #[inline(never)]
    fn suspend(&mut self) {
        let Some(running) = &mut *self.running else { return };
        running.state = State::Suspended;
        if running.timing.is_active() {
            running.timing.suspend(ThisProcess);
        }
        if let Some(counted) = &running.counted {
            counted.suspend();
        }
        running.pass(site::SUSPEND);
    }

    #[inline]
    fn note(&mut self, Note { value, size, has_failed }: Note) {
        let Some(running) = &mut *self.running else { return };
        running.has_failed = has_failed;
        if let Some(value) = value {
            (running.value, running.value_size) = (Some(Unbound::new(value)), size);
            if let Some(hooked) = &mut running.hooked {
                hooked.keep(value);
            }
        }
    }

    #[inline(never)]
    fn complete(&mut self) {
        self.finish(false);
    }

    #[inline(never)]
    fn unwind(&mut self) {
        self.finish(true);
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if self.running.is_some() {
            self.leave();
        }
    }
}
