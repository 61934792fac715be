//! The guard of a function that has `semaphore = false`. All of it folds away but the NOPs.

use super::guard::{Guard, Note, flag, identity, site};
use super::operands::{List, MAX_OPERANDS, Words};
use core::mem::MaybeUninit;
use std::thread::panicking;

/// `S` is the function that holds the sites.
pub struct Ungated<S: Fn(u8, usize, &Words) -> &'static str> {
    sites: S,
    /// 0 unless it is a future's.
    id: usize,
    state: State,
    /// The site at which it returns, and the operands, once its value is on the way out.
    returned: Option<(u8, [u64; 2])>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Called,
    Polled,
    Suspended,
    Ended,
}

impl<S: Fn(u8, usize, &Words) -> &'static str> Ungated<S> {
    #[inline(always)]
    pub fn new(sites: S) -> Self {
        Self { sites, id: 0, state: State::Called, returned: None }
    }

    #[inline(always)]
    pub fn enter(&mut self, flags: u8, args: &impl List) {
        if flags & flag::FUTURE != 0 {
            self.id = identity(self, flags);
        }
        (self.sites)(site::ENTRY, self.id, &args.words());
    }

    #[inline(always)]
    fn pass(&self, site: u8, [first, second]: [u64; 2]) {
        let mut words = [MaybeUninit::uninit(); MAX_OPERANDS];
        words[0].write(first);
        words[1].write(second);
        (self.sites)(site, self.id, &words);
    }

    #[inline(always)]
    fn pass_return(&self) {
        let (site, operands) = self.returned.unwrap_or((site::RETURN_UNSEEN, [0; 2]));
        self.pass(site, operands);
    }
}

impl<S: Fn(u8, usize, &Words) -> &'static str> Guard for Ungated<S> {
    #[inline(always)]
    fn is_running(&self) -> bool {
        self.state != State::Ended
    }

    #[inline(always)]
    fn resume(&mut self) {
        if core::mem::replace(&mut self.state, State::Polled) == State::Suspended {
            self.pass(site::RESUME, [0; 2]);
        }
    }

    #[inline(always)]
    fn suspend(&mut self) {
        self.state = State::Suspended;
        self.pass(site::SUSPEND, [0; 2]);
    }

    #[inline(always)]
    fn note(&mut self, note: Note) {
        let site = if note.has_failed { site::FAILURE } else { site::RETURN };
        self.returned = Some((site, note.value.map_or([0; 2], crate::Value::words)));
    }

    #[inline(always)]
    fn complete(&mut self) {
        self.pass_return();
        self.state = State::Ended;
    }

    #[inline(always)]
    fn unwind(&mut self) {
        if core::mem::replace(&mut self.state, State::Ended) != State::Ended {
            self.pass(site::UNWIND, [0; 2]);
        }
    }
}

impl<S: Fn(u8, usize, &Words) -> &'static str> Drop for Ungated<S> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.state {
            State::Ended => {}
            // On a path that has noted its value, the compiler folds this to the NOP.
            State::Called if self.returned.is_some() || !panicking() => self.pass_return(),
            _ => self.pass(site::UNWIND, [0; 2]),
        }
    }
}
