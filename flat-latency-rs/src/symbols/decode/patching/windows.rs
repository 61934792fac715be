//! Chooses the instructions that make way for jumps, in one file.

use super::machine::{Inspector, JUMP_BYTES, SHORT_JUMP_BYTES, growth_before_entry};
use super::outline::movable_body;
use super::{Mobility, Outline};
use crate::symbols::decode::body::{Body, BodyPart};
use crate::symbols::decode::{Code, Flow, Instruction, Reserved};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const PAGE: u64 = 4096;
/// How many instructions on each side of a hook's own a window may take in.
const NEIGHBOURS: usize = 5;
/// How many windows are tried whose only use is to hold an island.
const MAX_DONORS: usize = 16;
/// How far into a function its entry's hook may go.
const LATEST_ENTRY: usize = 12;

/// Instructions that run in a stub, and whose first bytes are replaced by a jump there.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window {
    pub instructions: Range<u64>,
    /// Set if there is room only for a short jump. It leads to a full one at this address.
    pub island: Option<u64>,
}

impl Window {
    /// The bytes that its own jump replaces. They may run on into padding.
    pub fn replaced(&self) -> Range<u64> {
        let length = if self.island.is_some() { SHORT_JUMP_BYTES } else { JUMP_BYTES };
        self.instructions.start..self.instructions.start + length
    }

    /// The bytes that no longer run in place.
    pub fn span(&self) -> Range<u64> {
        self.instructions.start..self.instructions.end.max(self.replaced().end)
    }
}

/// What to do about an instruction that may fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Faults {
    /// Move it where nothing else will do. The program does not recover from faults.
    Move,
    /// Leave it, and let the call begin after it where nothing else will do.
    Skip,
    Leave,
}

/// Why there is no window at some place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    NoRoom,
    MayFault,
    Reserved,
}

/// Where a function's calls are seen to begin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Entry {
    pub address: u64,
    /// What the function has put on the stack by then.
    pub stack_bytes: i64,
}

enum Change {
    Added(u64),
    Removed(Window),
}

pub(crate) struct Windows<'a> {
    pub(super) code: &'a Code<'a>,
    pub(super) faults: Faults,
    /// What must stay as it is, for the sake of uprobes.
    pub(super) reserved: Reserved,
    /// The key is the start.
    pub(super) windows: BTreeMap<u64, Window>,
    pub(super) islands: BTreeSet<u64>,
    /// A marker stays in place for the sake of other tools, unless it gets a hook.
    hooked_markers: BTreeSet<u64>,
    journal: Vec<Change>,
    inspector: Inspector,
}

impl<'a> Windows<'a> {
    pub fn new(code: &'a Code<'a>, faults: Faults, reserved: Reserved) -> Self {
        let (windows, islands, hooked_markers, journal) = Default::default();
        Self {
            code,
            faults,
            reserved,
            windows,
            islands,
            hooked_markers,
            journal,
            inspector: Inspector::default(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Window> {
        self.windows.values()
    }

    /// Names the present state, for [`Self::roll_back`].
    pub fn checkpoint(&self) -> usize {
        self.journal.len()
    }

    pub fn roll_back(&mut self, checkpoint: usize) {
        for change in self.journal.split_off(checkpoint).into_iter().rev() {
            match change {
                Change::Added(start) => drop(self.remove(start)),
                Change::Removed(window) => self.insert(window),
            }
        }
    }

    /// Makes sure that this instruction of the function is in a window.
    pub fn cover(&mut self, outline: &Outline, address: u64) -> Result<(), Obstacle> {
        self.cover_in(&outline.body, address)
    }

    pub fn cover_entry(&mut self, outline: &Outline) -> Result<Entry, Obstacle> {
        let first = outline.first_instruction();
        let obstacle = match self.cover(outline, first) {
            Ok(()) => return Ok(Entry { address: first, stack_bytes: 0 }),
            Err(obstacle) => obstacle,
        };
        if obstacle != Obstacle::MayFault || self.faults != Faults::Skip {
            return Err(obstacle);
        }
        let mut stack_bytes = 0;
        let instructions = outline.body.parts[0].instructions.iter();
        for instruction in instructions.skip_while(|it| it.address < first).take(LATEST_ENTRY) {
            let next = instruction.end();
            let is_straight = instruction.flow == Flow::Next && !self.code.targets().contains(next);
            let growth = growth_before_entry(self.code, instruction);
            let Some(growth) = growth.filter(|_| is_straight) else { break };
            stack_bytes += growth;
            if self.cover(outline, next).is_ok() {
                return Ok(Entry { address: next, stack_bytes });
            }
        }
        Err(obstacle)
    }

    /// Covers the instruction that a call returns to, if nothing else leads there.
    pub fn cover_return_site(&mut self, address: u64) -> Result<(), Obstacle> {
        let code = self.code;
        let body = code.extent(address).and_then(|extent| movable_body(code, extent.start).ok());
        match body.filter(|_| !code.targets().contains(address)) {
            Some(body) => self.cover_in(&body, address),
            None => Err(Obstacle::NoRoom),
        }
    }

    /// Covers any one instruction, which may be a marker.
    pub fn cover_site(&mut self, address: u64) -> Result<(), Obstacle> {
        let code = self.code;
        let body = code.extent(address).and_then(|extent| movable_body(code, extent.start).ok());
        self.cover_in(&body.ok_or(Obstacle::NoRoom)?, address)
    }

    /// The same in a function that faults only in a program that is broken, such as `setjmp`.
    pub fn cover_sound_site(&mut self, address: u64) -> Result<(), Obstacle> {
        let faults = std::mem::replace(&mut self.faults, Faults::Move);
        let outcome = self.cover_site(address);
        self.faults = faults;
        outcome
    }

    /// Lets windows take in this instruction, even if it is a marker.
    pub fn free_marker(&mut self, address: u64) {
        self.hooked_markers.insert(address);
    }

    /// Covers an instruction that is known to be movable, and to have room for a jump by itself.
    pub fn cover_alone(&mut self, instruction: Range<u64>) -> Result<(), Obstacle> {
        if self.reserved.overlaps(instruction.clone()) {
            return Err(Obstacle::Reserved);
        }
        if !self.is_covered(instruction.start) {
            self.add(Window { instructions: instruction, island: None });
        }
        Ok(())
    }

    /// Covers the first instruction of a function, of which nothing else is wanted.
    pub fn cover_start(&mut self, function: u64) -> Result<u64, Obstacle> {
        let body = Body::around(self.code, function).ok_or(Obstacle::NoRoom)?;
        let first = body.parts[0].instructions.iter().find(|instruction| !instruction.is_landing);
        let address = first.ok_or(Obstacle::NoRoom)?.address;
        self.cover_in(&body, address).map(|()| address)
    }

    pub(super) fn is_covered(&self, address: u64) -> bool {
        let before = self.windows.range(..=address).next_back();
        before.is_some_and(|(_, window)| window.instructions.contains(&address))
    }

    fn cover_in(&mut self, body: &Body, address: u64) -> Result<(), Obstacle> {
        if self.is_covered(address) {
            return Ok(());
        }
        let part = body.parts.iter().find(|part| part.extent.contains(&address));
        let part = part.ok_or(Obstacle::NoRoom)?;
        let Err(obstacle) = self.choose(part, address) else { return Ok(()) };
        if self.allows_islands() {
            for donor in self.donors(part, address).into_iter().take(MAX_DONORS) {
                let checkpoint = self.checkpoint();
                self.add(donor);
                if self.is_covered(address) || self.choose(part, address).is_ok() {
                    return Ok(());
                }
                self.roll_back(checkpoint);
            }
        }
        Err(obstacle)
    }

    /// Adds the best of the windows that hold this instruction.
    fn choose(&mut self, part: &BodyPart, address: u64) -> Result<(), Obstacle> {
        let mut obstacle = Obstacle::NoRoom;
        for (mobility, window) in self.candidates(part, address) {
            if self.reserved.overlaps(window.span()) {
                obstacle = Obstacle::Reserved;
            } else if mobility == Mobility::Free || self.faults == Faults::Move {
                self.add(window);
                return Ok(());
            } else {
                obstacle = Obstacle::MayFault;
            }
        }
        Err(obstacle)
    }

    /// The windows that hold this instruction, the best first.
    fn candidates(&mut self, part: &BodyPart, address: u64) -> Vec<(Mobility, Window)> {
        let all = &part.instructions;
        let Ok(index) = all.binary_search_by_key(&address, |it| it.address) else {
            return Vec::new();
        };
        // A window that is there already may have to be taken in whole.
        let near = index.saturating_sub(3 * NEIGHBOURS)..all.len().min(index + 3 * NEIGHBOURS);
        let (index, near) = (index - near.start, &all[near]);
        let mut mobilities = vec![None; near.len()];
        let mut mobility_of = |windows: &mut Self, at: usize| {
            *mobilities[at].get_or_insert_with(|| windows.mobility_of(&near[at]))
        };
        // Whether control gets from instruction `at` to the next, and there in no other way.
        let targets = self.code.targets();
        let runs_on = |at: usize| {
            let (one, next) = (&near[at], &near[at + 1]);
            matches!(one.flow, Flow::Next | Flow::Branch(_))
                && one.end() == next.address
                && !targets.contains(next.address)
        };

        let mut candidates = Vec::new();
        for first in (0..=index).rev() {
            if first < index && !runs_on(first) {
                break;
            }
            for last in index..near.len() {
                if last > index && !runs_on(last - 1) {
                    break;
                }
                let Some(window) = self.fit(near[first].address..near[last].end()) else {
                    continue;
                };
                let worst = (first..=last).map(|at| mobility_of(self, at)).max();
                let is_full = window.island.is_none();
                candidates.extend(worst.filter(|it| *it != Mobility::Fixed).map(|it| (it, window)));
                if is_full {
                    break;
                }
            }
            let is_done = near[index].end() - near[first].address >= 2 * JUMP_BYTES;
            if is_done && !self.is_covered(near[first].address) {
                break;
            }
        }
        candidates.sort_by_key(|(mobility, window)| {
            let length = window.instructions.end - window.instructions.start;
            (*mobility, window.island.is_some(), length)
        });
        candidates
    }

    /// The window of these instructions, if a jump fits and no other window is cut in two.
    fn fit(&self, instructions: Range<u64>) -> Option<Window> {
        let Range { start, end } = instructions;
        let targets = self.code.targets();
        let is_cut = |at: u64| self.is_covered(at) && !self.windows.contains_key(&at);
        if is_cut(start) || is_cut(end) || targets.first_in(start + 1..end).is_some() {
            return None;
        }
        let padding = targets.padding_in(end..end + 1).first().filter(|run| run.start == end);
        let next_island = self.islands.range(end..).next().map_or(u64::MAX, |start| *start);
        let room = padding.map_or(end, |run| run.end.min(next_island)) - start;
        // A jump is written by one call, which a fatal signal can interrupt between two pages.
        if room >= JUMP_BYTES && is_in_one_page(start, JUMP_BYTES) {
            return Some(Window { instructions, island: None });
        }
        if room < SHORT_JUMP_BYTES || !is_in_one_page(start, SHORT_JUMP_BYTES) {
            return None;
        }
        let island = self.free_island(&instructions)?;
        Some(Window { instructions, island: Some(island) })
    }

    pub(super) fn mobility_of(&mut self, instruction: &Instruction) -> Mobility {
        // Padding is room for other jumps.
        let (targets, address) = (self.code.targets(), instruction.address);
        // The long NOP of a marker of flat's follows its first byte.
        let is_hooked =
            self.hooked_markers.range(address.saturating_sub(1)..=address).next().is_some();
        if targets.is_marker(address) && !is_hooked || targets.is_padding(address) {
            return Mobility::Fixed;
        }
        self.inspector.mobility(self.code, address..instruction.end())
    }

    fn add(&mut self, window: Window) {
        let absorbed = self.windows.range(window.instructions.clone());
        for start in Vec::from_iter(absorbed.map(|(start, _)| *start)) {
            let removed = self.remove(start);
            self.journal.extend(removed.map(Change::Removed));
        }
        self.journal.push(Change::Added(window.instructions.start));
        self.insert(window);
    }

    fn insert(&mut self, window: Window) {
        if let Some(island) = window.island {
            self.islands.insert(island);
        }
        self.windows.insert(window.instructions.start, window);
    }

    fn remove(&mut self, start: u64) -> Option<Window> {
        let window = self.windows.remove(&start)?;
        if let Some(island) = window.island {
            self.islands.remove(&island);
        }
        Some(window)
    }
}

pub(super) fn is_in_one_page(start: u64, length: u64) -> bool {
    start % PAGE + length <= PAGE
}
