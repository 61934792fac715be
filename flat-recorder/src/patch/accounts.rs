//! What is done with a patched call once it has been paired: one histogram, or a script.

use super::hooks::Home;
use super::layout::{self as home, Site, slot, state, tally};
use super::table::{Key, Slot};
use crate::clock::{counter, cpu_of};
use crate::script::calls::{Begun, Call, Ending, Subject};
use crate::script::layout::step;
use crate::script::value::{Source, Value};
use crate::script::{CallId, Hit, Program, mix};
use core::sync::atomic::Ordering::Relaxed;

/// `tally` is the word that [`Self::begin`] has put into the call's slot.
pub trait Accounts: Copy {
    /// Returns the time at which the call begins.
    fn begin(self, site: &Site, call: Slot) -> u64;

    /// `kept` is the frame's key, if that keeps its slot.
    fn complete(self, site: &Site, tally: u64, start: u64, end: u64, kept: Option<Key>);

    /// The call has ended at some earlier time. It was unwound if all its exits were watched.
    fn give_up(self, tally: u64, start: u64, was_watched: bool);
}

/// One histogram for each function.
impl Accounts for Home<'_> {
    #[inline(always)]
    fn begin(self, site: &Site, call: Slot) -> u64 {
        call.set(slot::TALLY, site.tally.into());
        counter()
    }

    #[inline(always)]
    fn complete(self, site: &Site, tally: u64, start: u64, end: u64, kept: Option<Key>) {
        self.record(site, tally as u32 as usize, end.saturating_sub(start), kept);
    }

    #[inline(always)]
    fn give_up(self, tally: u64, _: u64, was_watched: bool) {
        let fate = if was_watched { tally::UNWOUND } else { tally::UNSEEN };
        self.arena.add(tally as u32 as usize + fate, 1);
    }
}

/// A stub on aarch64 passes the place where it has saved the return address. This is how far that
/// is below the stack pointer, by which the kernel's probes know the frame.
pub const BELOW_STACK_POINTER: u64 = if cfg!(target_arch = "aarch64") { 24 } else { 0 };

/// What a hook of a run with scripts knows.
pub struct PatchedHit<'a> {
    pub home: Home<'a>,
    /// Where the call is on its stack. A goroutine's is given by its depth.
    pub call: CallId,
    /// What the stub has collected.
    pub words: &'a [u64; Site::MAX_WORDS],
    /// 0 unless the run needs it.
    pub thread_id: u32,
    pub shard: usize,
}

impl Hit for PatchedHit<'_> {
    const HAS_TEXT: bool = false;

    #[inline(always)]
    fn value(&self, source: Source) -> Value<'_> {
        source.pick(self.words[source.index() % Site::MAX_WORDS])
    }

    fn matches(&self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    #[inline(always)]
    fn call(&self) -> CallId {
        self.call
    }

    #[inline(always)]
    fn is_under_way(&self, position: u64, start: u64) -> bool {
        // A goroutine's calls are in a tree of its own, whichever thread runs it.
        self.call.stack != 0
            || self
                .home
                .start_of(position.wrapping_sub(BELOW_STACK_POINTER))
                .is_some_and(|it| it <= start)
    }

    #[inline(always)]
    fn task(&self) -> u64 {
        if self.home.get(home::PID) == 0 {
            let tag = self.home.get(home::PROCESS) % u64::from(u32::MAX >> home::PID_BITS) + 1;
            let guess = tag << home::PID_BITS | u64::from(self.thread_id);
            let _ = self.home.fixed[home::PID].compare_exchange(0, guess, Relaxed, Relaxed);
        }
        self.home.get(home::PID) << 32 | u64::from(self.thread_id)
    }

    #[inline(always)]
    fn strand(&self) -> u64 {
        let own = if self.call.stack == 0 { self.thread_id.into() } else { self.call.stack };
        own ^ mix(self.home.get(home::PROCESS)) << 16
    }

    #[inline(always)]
    fn cpu(&self) -> u32 {
        cpu_of(self.shard)
    }

    #[inline(always)]
    fn shard(&self) -> usize {
        self.shard
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        counter()
    }
}

/// The subject and the call that a slot's tally stands for.
#[inline(always)]
fn unpack(tally: u64) -> (Subject, Call) {
    let node = tally as u32 as usize;
    (
        Subject { node, site: node },
        Call { group: slot::group_of(tally), tree: (tally >> 32) as u32 & 1 },
    )
}

impl PatchedHit<'_> {
    #[inline(never)]
    fn begin_unusually(&self, node: usize) -> Begun {
        Program(self.home.arena).begin(Subject { node, site: node }, false, self)
    }

    #[inline(never)]
    fn end(&self, tally: u64, step: u8, start: u64, ticks: u64) {
        let (subject, call) = unpack(tally);
        Program(self.home.arena).end(
            subject,
            call,
            Ending { step, has_failed: false, start, ticks, polls: None },
            self,
        );
    }

    /// A site is passed that has no end of its own.
    #[inline(always)]
    pub fn pass(&self, site: &Site) {
        if self.home.get(home::STATE) == state::RECORDING && self.home.join() {
            let node = site.tally as usize;
            self.home
                .check_lease(Program(self.home.arena).pass(Subject { node, site: node }, self));
        }
    }
}

impl Accounts for &PatchedHit<'_> {
    #[inline(always)]
    fn begin(self, site: &Site, slot: Slot) -> u64 {
        let node = site.tally as usize;
        let usual = Program(self.home.arena).begin_usually(Subject { node, site: node }, self);
        let Begun { call, start } = usual.unwrap_or_else(|| self.begin_unusually(node));
        let rest = call.map_or(0, |call| call.group | call.tree);
        slot.set(slot::TALLY, u64::from(rest) << 32 | u64::from(site.tally));
        start
    }

    #[inline(always)]
    fn complete(self, _: &Site, tally: u64, start: u64, end: u64, _: Option<Key>) {
        let ((subject, call), ticks) = (unpack(tally), end.saturating_sub(start));
        if Program(self.home.arena).end_usually(subject, call, ticks, self).is_none() {
            self.end(tally, step::COMPLETED, start, ticks);
        }
    }

    #[inline(always)]
    fn give_up(self, tally: u64, start: u64, was_watched: bool) {
        self.end(tally, if was_watched { step::GONE } else { step::UNSEEN }, start, 0);
    }
}
