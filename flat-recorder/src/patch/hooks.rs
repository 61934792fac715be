//! What a patched function does as it is entered, jumps to another, and returns.
//!
//! | Hook | The frame's head is | Then |
//! |---|---|---|
//! | Entry | Absent | A call begins |
//! | | Jumping here | The frame goes on, and this function's call joins it |
//! | | In unpatched code, which may have led here | A function that is not timed leaves it alone |
//! | | Anything else | That frame is gone, and a call begins |
//! | Jump | Held by this function | It notes the destination |
//! | Exit | Held by this function | Every call in the frame ends |
//! | Return site | Jumping to code that is not patched | Every call in the frame ends |

use super::accounts::Accounts;
use super::layout::{self as home, Site, destination, slot, state, tally};
use super::table::{Key, Slot, Table};
use crate::arena::Arena;
use crate::clock::{counter, shard, to_nanos};
use crate::outcome::Outcome;
use crate::script::calls::COUNTS_PER_CHECK;
use core::sync::atomic::{AtomicU64, Ordering::*};

/// A frame's calls past this many are lost. It also bounds the work if the table is overwritten.
const MAX_FOLLOWERS: u64 = 255;

/// A frame, as it is at its function's entry.
#[derive(Clone, Copy)]
pub struct Frame {
    /// See [`Key::of`].
    pub stack: u64,
    pub position: u64,
    pub return_address: u64,
}

/// The memory that [`super::layout`] describes.
#[derive(Clone, Copy)]
pub struct Home<'a> {
    pub fixed: &'a [AtomicU64; home::ARENA],
    pub arena: Arena<'a>,
}

impl<'a> Home<'a> {
    #[inline(always)]
    pub(super) fn get(self, word: usize) -> u64 {
        self.fixed[word].load(Relaxed)
    }

    /// It is 0 in a fork that has not asked for its task yet.
    #[inline(always)]
    pub fn process_id(self) -> u32 {
        self.get(home::PID) as u32 % (1 << home::PID_BITS)
    }

    #[inline(always)]
    fn table(self) -> Option<Table<'a>> {
        self.fixed.last_chunk().map(Table)
    }

    /// The key of a frame, unless this process records nothing yet.
    #[inline(always)]
    fn key(self, frame: Frame) -> Option<Key> {
        let process = self.get(home::PROCESS);
        if process == 0 || self.get(home::STATE) == state::OFF {
            return None;
        }
        Some(Key::of(process, frame.stack, frame.position))
    }

    /// When the first call in the frame at this address began, if that is under way.
    #[inline(always)]
    pub(super) fn start_of(self, position: u64) -> Option<u64> {
        let head = self.table()?.find(Key::of(self.get(home::PROCESS), 0, position))?;
        Some(head.get(slot::START)).filter(|start| *start != 0)
    }

    /// Gives a fork its number. Returns whether this process is part of the run.
    pub(super) fn join(self) -> bool {
        if self.get(home::PROCESS) == 0 && self.get(home::HAS_DESCENDANTS) != 0 {
            let number = self.fixed[home::PROCESSES].fetch_add(1, Relaxed).wrapping_add(1);
            let _ = self.fixed[home::PROCESS].compare_exchange(0, number, Relaxed, Relaxed);
        }
        self.get(home::PROCESS) != 0
    }

    /// The slot that this frame keeps. A process that has no number yet keeps none.
    #[inline(always)]
    fn kept_slot(self, frame: Frame) -> Option<(Key, Slot<'a>)> {
        let key = Key::of(self.get(home::PROCESS), frame.stack, frame.position);
        Some((key, self.table()?.kept(key)?))
    }

    /// Does all that [`Self::enter`] does in the usual case, for a function that is timed. With
    /// `None`, it has done nothing.
    #[inline(always)]
    pub fn enter_quickly(self, site: &Site, frame: Frame, accounts: impl Accounts) -> Option<()> {
        let (_, call) = self.kept_slot(frame)?;
        if call.get(slot::START) != 0 || self.get(home::STATE) != state::RECORDING {
            return None;
        }
        self.begin(call, site, frame, accounts);
        Some(())
    }

    #[inline(always)]
    pub fn enter(self, site: &Site, frame: Frame, accounts: impl Accounts) -> Option<()> {
        if self.get(home::STATE) == state::OFF || !self.join() {
            return None;
        }
        let (table, mut key) = (self.table()?, self.key(frame)?);
        let mut head = table.find(key);
        if let Some(stale) = head.take_if(|head| !is_arriving(*head, site, frame)) {
            if site.tally == 0 && may_be_passing(stale, site, frame) {
                return None;
            }
            self.give_up(key, stale, accounts);
        }
        let mut followers = 0;
        if let Some(head) = head {
            followers = followers_of(head);
            head.set(slot::HOLDER, followers << 32 | u64::from(site.function));
            head.set(slot::DESTINATION, destination::NONE);
            // A jump back to a function is no new call of it.
            let mut calls = (0..=followers).filter_map(|rank| table.find(key.follower(rank)));
            if calls.any(|call| call.get(slot::TALLY) as u32 == site.tally) {
                return None;
            }
            followers += 1;
            key = key.follower(followers);
        }
        if site.tally == 0 || self.get(home::STATE) != state::RECORDING {
            return None;
        }
        let call = if followers <= MAX_FOLLOWERS { table.claim(key) } else { None };
        let Some(call) = call else { return self.lose() };
        if let Some(head) = head {
            head.set(slot::HOLDER, followers << 32 | u64::from(site.function));
        }
        call.set(slot::PROCESS, self.get(home::PROCESS));
        self.begin(call, site, frame, accounts);
        Some(())
    }

    #[inline(always)]
    fn begin(self, call: Slot, site: &Site, frame: Frame, accounts: impl Accounts) {
        call.set(slot::RETURN_ADDRESS, frame.return_address);
        call.set(slot::HOLDER, site.function.into());
        call.set(slot::DESTINATION, destination::NONE);
        let now = accounts.begin(site, call);
        call.set(slot::START, now);
        self.check_lease(now);
    }

    #[inline(always)]
    pub(super) fn check_lease(self, now: u64) {
        if now > self.get(home::LEASE) {
            self.fixed[home::STATE].store(state::OFF, Relaxed);
        }
    }

    pub fn lose(self) -> Option<()> {
        self.fixed[home::LOST].fetch_add(1, Relaxed);
        None
    }

    /// Counts the calls of a frame that ended at some earlier time.
    #[inline(always)]
    fn give_up(self, key: Key, head: Slot<'a>, accounts: impl Accounts) {
        let was_watched = head.get(slot::DESTINATION) == destination::NONE;
        for (tally, start) in self.release_frame(key, head) {
            accounts.give_up(tally, start, was_watched);
        }
    }

    /// Frees a frame's slots one by one, and gives each call's tally and start.
    #[inline(always)]
    fn release_frame(self, key: Key, head: Slot<'a>) -> impl Iterator<Item = (u64, u64)> {
        let keys = (0..followers_of(head) + 1).rev().map(move |rank| key.follower(rank));
        keys.filter_map(move |key| {
            let table = self.table()?;
            let call = table.find(key)?;
            let (tally, start) = (call.get(slot::TALLY), call.get(slot::START));
            table.release(key, call);
            // A signal handler may have jumped out of the hook that was filling the slot.
            (start != 0).then_some((tally, start))
        })
    }

    /// The head of this frame, if the function of `site` is running in it.
    #[inline(always)]
    fn held_frame(self, site: &Site, frame: Frame) -> Option<(Key, Slot<'a>)> {
        let key = self.key(frame)?;
        let head = self.table()?.find(key)?;
        let is_held = head.get(slot::HOLDER) as u32 == site.function
            && head.get(slot::RETURN_ADDRESS) == frame.return_address;
        if is_held { Some((key, head)) } else { None }
    }

    /// `to` is one of [`destination`], or an address.
    #[inline(always)]
    pub fn jump(self, site: &Site, frame: Frame, to: u64) -> Option<()> {
        let (_, head) = self.held_frame(site, frame)?;
        let low_bits = frame.position as u16 as usize;
        let (filter, byte) =
            (&self.fixed[home::JUMP_FILTER + low_bits / 8], 1 << (low_bits % 8 * 8));
        if filter.load(Relaxed) & byte == 0 {
            filter.fetch_or(byte, Relaxed);
        }
        head.set(slot::DESTINATION, to);
        Some(())
    }

    /// The frame jumps into the middle of the patched function with this number.
    #[inline(always)]
    pub fn join_function(self, site: &Site, frame: Frame, function: u32) -> Option<()> {
        let (_, head) = self.held_frame(site, frame)?;
        self.jump(site, frame, destination::NONE);
        head.set(slot::HOLDER, followers_of(head) << 32 | u64::from(function));
        Some(())
    }

    /// Does all that [`Self::exit`] does in the usual case. With `None`, that must be called.
    #[inline(always)]
    pub fn exit_quickly(self, site: &Site, frame: Frame) -> Option<()> {
        let (key, call) = self.kept_slot(frame)?;
        let is_alone = call.get(slot::RETURN_ADDRESS) == frame.return_address
            && call.get(slot::HOLDER) == site.function.into()
            && call.get(slot::TALLY) == site.tally.into()
            && self.get(home::STATE) != state::OFF;
        if !is_alone {
            return None;
        }
        let owner = self.arena.0.get(own_cell_link(site, site.tally as usize, key))?.load(Acquire);
        let start = call.get(slot::START);
        if owner >> 32 != key.kept_index() as u64 || start == 0 {
            return None;
        }
        let end = counter();
        if self.arena.record_alone(owner as u32 as usize, self.nanos_since(start, end)).is_none() {
            // The histogram must grow, and for this duration rather than a later one.
            call.set(slot::END, end);
            return None;
        }
        call.set(slot::START, 0);
        Some(())
    }

    /// The same, for accounts that cannot fail.
    #[inline(always)]
    pub fn exit_alone(self, site: &Site, frame: Frame, accounts: impl Accounts) -> Option<()> {
        let (key, call) = self.kept_slot(frame)?;
        let (tally, start) = (call.get(slot::TALLY), call.get(slot::START));
        let is_alone = call.get(slot::RETURN_ADDRESS) == frame.return_address
            && call.get(slot::HOLDER) == site.function.into()
            && self.get(home::STATE) != state::OFF;
        if !is_alone || start == 0 {
            return None;
        }
        call.set(slot::START, 0);
        accounts.complete(site, tally, start, counter(), Some(key));
        Some(())
    }

    #[inline(always)]
    pub fn exit(self, site: &Site, frame: Frame, accounts: impl Accounts) -> Option<()> {
        let (key, head) = self.held_frame(site, frame)?;
        self.complete(key, head, site, accounts);
        Some(())
    }

    /// A call has come back to its caller.
    #[inline(always)]
    pub fn returned(self, site: &Site, frame: Frame, accounts: impl Accounts) -> Option<()> {
        let key = self.key(frame)?;
        let head = self.table()?.find(key)?;
        let has_left = head.get(slot::DESTINATION) != destination::NONE;
        if has_left && head.get(slot::RETURN_ADDRESS) == frame.return_address {
            self.complete(key, head, site, accounts);
        }
        Some(())
    }

    #[inline(always)]
    fn complete(self, key: Key, head: Slot<'a>, site: &Site, accounts: impl Accounts) {
        let is_kept = self.table().is_some_and(|table| table.kept(key).is_some());
        let has_end = is_kept && head.get(slot::END) > head.get(slot::START);
        let now = if has_end { head.get(slot::END) } else { counter() };
        for (tally, start) in self.release_frame(key, head) {
            accounts.complete(site, tally, start, now, is_kept.then_some(key));
        }
    }

    /// Adds a call to its function's one histogram. `kept` is its key, if that keeps its slot.
    #[inline(always)]
    pub(super) fn record(self, site: &Site, position: usize, ticks: u64, kept: Option<Key>) {
        let own = kept.and_then(|key| self.own_cell(site, position, key));
        let shared =
            || self.arena.cell(position + usize::from(site.own_cell_mask) + 1, self.shard(site));
        let nanos = to_nanos(ticks, self.get(home::TICK));
        if own
            .or_else(shared)
            .and_then(|cell| self.arena.record::<true>(cell, Outcome::Completed, nanos))
            .is_none()
        {
            self.lose();
        }
    }

    /// Counts a call that is not timed, in the usual case. With `None`, it has done nothing.
    #[inline(always)]
    pub fn count_quickly(self, site: &Site) -> Option<()> {
        if self.get(home::STATE) != state::RECORDING || self.get(home::PROCESS) == 0 {
            return None;
        }
        let cell = self.arena.existing_cell(site.tally as usize, self.shard(site))?;
        if self.arena.0.get(cell)?.fetch_add(1, Relaxed).is_multiple_of(COUNTS_PER_CHECK) {
            self.check_lease(counter());
        }
        Some(())
    }

    #[inline(always)]
    pub fn count(self, site: &Site) {
        if self.get(home::STATE) != state::RECORDING || !self.join() {
            return;
        }
        match self.arena.count(site.tally as usize, self.shard(site)) {
            Some(count) if count.is_multiple_of(COUNTS_PER_CHECK) => self.check_lease(counter()),
            Some(_) => {}
            None => _ = self.lose(),
        }
    }

    /// The cell of the tally at `position` that belongs to the slot which `key` keeps. It is made if
    /// no other slot has taken its place.
    fn own_cell(self, site: &Site, position: usize, key: Key) -> Option<usize> {
        let (link, index) =
            (self.arena.0.get(own_cell_link(site, position, key))?, key.kept_index() as u64);
        if link.load(Relaxed) == 0 && self.get(home::OWN_CELLS) < home::MAX_OWN_CELLS {
            self.fixed[home::OWN_CELLS].fetch_add(1, Relaxed);
            let cell = self.arena.allocate(crate::layout::cell::WORDS)?;
            let _ = link.compare_exchange(0, index << 32 | cell as u64, Release, Relaxed);
        }
        let owner = link.load(Acquire);
        (owner != 0 && owner >> 32 == index).then_some(owner as u32 as usize)
    }

    #[inline(always)]
    fn nanos_since(self, start: u64, now: u64) -> u64 {
        to_nanos(now.saturating_sub(start), self.get(home::TICK))
    }

    #[inline(always)]
    fn shard(self, site: &Site) -> usize {
        shard(site.flags.into()) & self.arena.shard_mask()
    }

    /// Asks the tool to look at this thread. `spin` waits until the tick that it is given, and
    /// returns whether the tool has answered by then.
    #[inline(always)]
    pub fn wait_for_tool(self, spin: impl FnOnce(u64) -> bool) {
        let (start, patience) = (counter(), self.get(home::PATIENCE));
        if self.get(home::STATE) != state::RECORDING
            || self.get(home::IS_FOLLOWED) != 0
            || !self.join()
        {
            return;
        }
        let mut is_answered = false;
        if patience != 0 && start <= self.get(home::LEASE) {
            self.fixed[home::WAITING].fetch_add(1, SeqCst);
            self.fixed[home::WAITS].fetch_add(1, SeqCst);
            is_answered = spin(start.saturating_add(patience));
            self.fixed[home::WAITING].fetch_sub(1, SeqCst);
            self.fixed[home::LONGEST_WAIT].fetch_max(counter().saturating_sub(start), Relaxed);
        } else {
            self.fixed[home::WAITS].fetch_add(1, SeqCst);
        }
        if !is_answered {
            // Nobody waits again until the tool shows that it is there.
            self.fixed[home::PATIENCE].store(0, Relaxed);
            self.fixed[home::UNANSWERED].fetch_add(1, SeqCst);
        }
    }
}

#[inline(always)]
fn own_cell_link(site: &Site, position: usize, key: Key) -> usize {
    position + tally::CELLS + (key.kept_index() & usize::from(site.own_cell_mask))
}

#[inline(always)]
fn followers_of(head: Slot) -> u64 {
    (head.get(slot::HOLDER) >> 32).min(MAX_FOLLOWERS)
}

/// Whether the frame of `head` has jumped to the function of `site`, rather than ended before.
#[inline(always)]
fn is_arriving(head: Slot, site: &Site, frame: Frame) -> bool {
    let to = head.get(slot::DESTINATION);
    let is_other = head.get(slot::HOLDER) as u32 != site.function;
    (to == destination::function(site.function)
        || to == site.address
        || to == destination::IMPORT && is_other)
        && head.get(slot::RETURN_ADDRESS) == frame.return_address
}

/// Whether the frame of `head` may have come to the function of `site` by way of unpatched code. The
/// exits of that function will not take the frame for their own.
#[inline(always)]
fn may_be_passing(head: Slot, site: &Site, frame: Frame) -> bool {
    head.get(slot::DESTINATION) != destination::NONE
        && head.get(slot::RETURN_ADDRESS) == frame.return_address
        && head.get(slot::HOLDER) as u32 != site.function
}
