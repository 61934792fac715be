//! The memory in which a process and its forks record, from the tool's side.
//!
//! The tool holds the file, so the figures outlive every process. The target may have written
//! anything there.

use super::figures::{ByTally, TallyKey};
use super::planning::Tallies;
use crate::engine::recorder::reader::ScriptedArena;
use crate::engine::recorder::remote_memory::RemoteMemory;
use crate::engine::recorder::settings::Settings;
use crate::engine::recorder::snapshot::{FunctionTotals, PlacedSnapshot};
use crate::model::error::{OrCannot, Result};
use crate::os::stopping::Memory;
use flat_recorder::layout::arena;
use flat_recorder::patch::layout::{self as home, destination, slot, state, tally};
use flat_recorder::patch::table::Key;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::unistd::{Whence, lseek};
use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// For how long a process goes on recording without a sign from the tool.
const LEASE_NANOS: u64 = 3_000_000_000;
/// The longest that a thread waits for the tool at `exec` or in the loader.
const PATIENCE_NANOS: u64 = 500_000_000;

pub(super) struct Home {
    words: RemoteMemory,
    settings: Settings,
    /// Where its processes have it.
    pub address: u64,
    pub inode: u64,
    /// Its figures at the last reading that made sense, and the places of their minima and maxima.
    pub recorded: ByTally,
    /// Present if the run has a program.
    pub scripted: Option<ScriptedArena>,
    extremes: Vec<usize>,
    /// What has gone wrong up to the last [`Self::take_trouble`], and whether it has been damaged since.
    reported: Trouble,
    /// The waits that have been noticed, how many of them have not been answered, and since when.
    waits: u64,
    open_waits: u64,
    last_wait: Instant,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Trouble {
    /// Calls that could not be recorded.
    pub lost: u64,
    /// Waits that the tool did not answer in time.
    pub unanswered: u64,
    pub is_damaged: bool,
}

/// All that was recorded of one tally.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Recorded {
    pub totals: FunctionTotals,
    pub unwound: u64,
    pub unseen: u64,
    /// The calls whose processes have gone, and the age of the oldest in ticks.
    pub unfinished: u64,
    pub oldest_unfinished: u64,
}

impl Recorded {
    pub fn merge(&mut self, other: &Self) {
        self.totals.merge(&other.totals);
        self.unwound = self.unwound.saturating_add(other.unwound);
        self.unseen = self.unseen.saturating_add(other.unseen);
        self.unfinished += other.unfinished;
        self.oldest_unfinished = self.oldest_unfinished.max(other.oldest_unfinished);
    }

    pub fn forget_extremes(&mut self) {
        self.totals.forget_extremes();
        self.oldest_unfinished = 0;
    }
}

pub(super) struct OpenCall {
    slot: usize,
    pub key: TallyKey,
    /// Whether it has passed the filters so far.
    pub is_wanted: bool,
    pub process: u64,
    pub start: u64,
    /// Whether it has jumped to code that is not patched, and so may be over.
    pub may_have_ended: bool,
}

impl Home {
    pub const FIRST_PROCESS: u64 = 1;

    pub fn bytes(tallies: &Tallies) -> u64 {
        8 * (home::ARENA + tallies.arena_words()) as u64
    }

    /// Fills in an empty file. Nothing records there until [`Self::start`].
    pub fn create(
        settings: &Settings,
        tallies: &Tallies,
        file: File,
        address: u64,
    ) -> Result<Self> {
        let action = "make the recorder's shared memory";
        file.set_len(Self::bytes(tallies)).or_cannot(action)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).or_cannot(action)?;
        let inode = file.metadata().or_cannot(action)?.ino();
        let words = RemoteMemory::new(Arc::new(file), 0);

        let scripted = tallies.program.clone().map(|(program, geometry)| {
            ScriptedArena::new(words.skip(home::ARENA), program, geometry, tallies.arena_words())
                .in_home_at(address)
        });
        let mut start = scripted.as_ref().map_or(settings.header().into(), ScriptedArena::image);
        start[arena::USED] = tallies.end() as u64;
        let is_written = words.write(home::ARENA, &start)
            && words.write(home::TICK, &[settings.clock.tick, settings.has_descendants().into()])
            && words.set(home::PROCESSES, Self::FIRST_PROCESS);
        if !is_written {
            return Err(std::io::ErrorKind::OutOfMemory).or_cannot(action);
        }
        let (recorded, extremes, reported, waits, open_waits) = Default::default();
        let (settings, last_wait) = (*settings, Instant::now());
        let new = Self {
            words,
            settings,
            address,
            inode,
            recorded,
            scripted,
            extremes,
            reported,
            waits,
            open_waits,
            last_wait,
        };
        new.renew();
        Ok(new)
    }

    fn word_in(&self, memory: &Memory, word: usize) -> Option<u64> {
        memory.words(self.address + 8 * word as u64).map(|[value]| value)
    }

    /// Whether a process has one of this run's homes at this one's address.
    pub fn is_in(&self, memory: &Memory) -> bool {
        self.word_in(memory, home::ARENA + arena::RUN) == Some(self.settings.run)
    }

    /// The number under which a process records here.
    pub fn number_in(&self, memory: &Memory) -> Option<u64> {
        self.word_in(memory, home::PROCESS).filter(|_| self.is_in(memory))
    }

    /// The highest of those numbers.
    pub fn processes(&self) -> u64 {
        self.words.get(home::PROCESSES).unwrap_or(0)
    }

    pub fn renew(&self) {
        let clock = self.settings.clock;
        self.words.set(home::LEASE, clock.now() + clock.ticks(LEASE_NANOS));
        self.words.set(home::PATIENCE, clock.ticks(PATIENCE_NANOS));
    }

    pub fn start(&self) {
        self.renew();
        self.words.set(home::STATE, state::RECORDING);
    }

    /// Lets calls end, and no more begin.
    pub fn drain(&self) {
        self.words.set(home::STATE, state::DRAINING);
    }

    pub fn stop(&self) {
        self.words.set(home::STATE, state::OFF);
    }

    /// A process switches it off when the lease has run out.
    pub fn is_recording(&self) -> bool {
        self.words.get(home::STATE) == Some(state::RECORDING)
    }

    /// Looks for new waits. Returns whether any thread may be waiting.
    pub fn has_waiters(&mut self) -> bool {
        let waits = self.words.get(home::WAITS).unwrap_or(self.waits);
        if waits != self.waits {
            self.open_waits = self.open_waits.saturating_add(waits.wrapping_sub(self.waits));
            (self.waits, self.last_wait) = (waits, Instant::now());
        } else if self.last_wait.elapsed() > Duration::from_nanos(PATIENCE_NANOS) {
            // They have given up, or been killed.
            self.open_waits = 0;
        }
        self.expects_waiters()
    }

    pub fn expects_waiters(&self) -> bool {
        self.open_waits > 0
    }

    /// Whether a thread waits in this memory, which a child of `vfork` shares with its parent.
    pub fn is_waiting(&self, memory: &Memory) -> bool {
        self.is_in(memory) && self.word_in(memory, home::WAITING) != Some(0)
    }

    pub fn set_followed(&self, memory: &Memory, is_followed: bool) {
        let _ =
            memory.write_words(self.address + 8 * home::IS_FOLLOWED as u64, &[is_followed.into()]);
    }

    pub fn note_answer(&mut self) {
        self.open_waits = self.open_waits.saturating_sub(1);
    }

    /// In this interval.
    pub fn longest_wait(&self) -> Duration {
        Duration::from_nanos(
            self.settings.clock.nanos(self.words.get(home::LONGEST_WAIT).unwrap_or(0)),
        )
    }

    /// What has gone wrong since the last call.
    pub fn take_trouble(&mut self) -> Trouble {
        let [unpaired, unrecorded, unanswered] =
            [home::LOST, home::ARENA + arena::LOST, home::UNANSWERED]
                .map(|word| self.words.get(word).unwrap_or(0));
        let lost = unpaired.saturating_add(unrecorded);
        let before =
            std::mem::replace(&mut self.reported, Trouble { lost, unanswered, is_damaged: false });
        Trouble {
            lost: lost.saturating_sub(before.lost),
            unanswered: unanswered.saturating_sub(before.unanswered),
            is_damaged: before.is_damaged,
        }
    }

    /// Whether no process maps it any more. Only then can the file be sealed, and it is.
    pub fn seal_if_unused(&self) -> bool {
        fcntl(&*self.words.file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE)).is_ok()
    }

    /// Brings [`Self::recorded`] up to date.
    pub fn read(&mut self, tallies: &Tallies) {
        if self.scripted.is_some() {
            return self.read_nodes();
        }
        let words = self
            .words
            .skip(home::ARENA)
            .copy_of_arena(tallies.arena_words(), 0..0)
            .unwrap_or_default();
        let positions =
            Vec::from_iter((0..tallies.probes.len()).map(|index| tallies.position(index)));
        let snapshot = PlacedSnapshot::read(&words, tallies.cells_each(), &positions);
        let Some(snapshot) = snapshot.filter(|_| words.get(arena::RUN) == Some(&self.settings.run))
        else {
            self.reported.is_damaged = true;
            return;
        };
        let recorded = |(totals, position): (FunctionTotals, usize)| Recorded {
            totals,
            unwound: words[position + tally::UNWOUND],
            unseen: words[position + tally::UNSEEN],
            ..Recorded::default()
        };
        let keys = (0..).map(|tally| TallyKey { tally, group: None });
        let all = keys.zip(snapshot.totals.into_iter().zip(positions).map(recorded));
        self.recorded = all.filter(|(_, recorded)| *recorded != Recorded::default()).collect();
        self.extremes = snapshot.extremes;
    }

    fn read_nodes(&mut self) {
        let figures = self.scripted.as_mut().and_then(ScriptedArena::read);
        let Some(figures) = figures.filter(|figures| !figures.snapshot.is_damaged) else {
            self.reported.is_damaged = true;
            return;
        };
        self.recorded.clear();
        for node in figures.nodes {
            let Some(tally) = node.subject.index else { continue };
            let recorded = Recorded {
                totals: node.totals,
                unwound: node.unwound,
                unseen: node.unseen,
                ..Recorded::default()
            };
            if recorded != Recorded::default() {
                self.recorded
                    .entry(TallyKey { tally, group: node.group })
                    .or_default()
                    .merge(&recorded);
            }
        }
        self.extremes = figures.places.extremes;
    }

    /// A minimum or maximum cannot be subtracted, so each interval starts without one.
    pub fn forget_extremes(&mut self) {
        for position in self.extremes.drain(..) {
            self.words.set(home::ARENA + position, 0);
        }
        self.words.set(home::LONGEST_WAIT, 0);
    }

    pub fn open_calls(&self, tallies: &Tallies) -> Vec<OpenCall> {
        let mut slots = self.used_slots();
        slots.retain(|(_, words)| words[slot::START] != 0);
        let mut unwatched = HashSet::new();
        for (_, head) in slots.iter().filter(|(_, it)| it[slot::DESTINATION] != destination::NONE) {
            let ranks = 0..=(head[slot::HOLDER] >> 32).min(u8::MAX.into());
            unwatched.extend(ranks.map(|rank| Key(head[slot::KEY]).follower(rank)));
        }
        let call = |(index, words): &(usize, [u64; slot::WORDS])| {
            let tally = tallies.index_at(words[slot::TALLY] as u32 as usize)?;
            let node = slot::group_of(words[slot::TALLY]) as usize;
            let group = self.scripted.as_ref().and_then(|arena| arena.label(node)?.group.clone());
            Some(OpenCall {
                slot: *index,
                key: TallyKey { tally, group },
                is_wanted: self.scripted.is_none() || node != 0,
                process: words[slot::PROCESS],
                start: words[slot::START],
                may_have_ended: unwatched.contains(&Key(words[slot::KEY])),
            })
        };
        slots.iter().filter_map(call).collect()
    }

    /// Reads only the pages of the table that have been touched.
    fn used_slots(&self) -> Vec<(usize, [u64; slot::WORDS])> {
        let seek = |word: usize, whence| {
            let found = lseek(&*self.words.file, 8 * word as i64, whence);
            found.map_or(home::ARENA, |offset| home::ARENA.min(offset as usize / 8))
        };
        let (mut slots, mut start) = (Vec::new(), seek(home::TABLE, Whence::SeekData));
        while start < home::ARENA {
            let end = seek(start, Whence::SeekHole).max(start + slot::WORDS);
            let words = self.words.read(start, end - start).unwrap_or_default();
            let all =
                ((start - home::TABLE) / slot::WORDS..).zip(words.as_chunks().0.iter().copied());
            slots.extend(all.filter(|(_, words): &(_, [u64; slot::WORDS])| words[slot::KEY] != 0));
            start = seek(end, Whence::SeekData);
        }
        slots
    }

    /// Forgets a call that no process will end.
    pub fn discard(&self, call: &OpenCall) {
        self.set_in_slot(call.slot, slot::START, 0);
        if call.slot >= home::KEPT_SLOTS {
            self.set_in_slot(call.slot, slot::KEY, 0);
        }
    }

    /// Frees the slots that are kept for the frames of dead processes.
    pub fn free_kept_slots(&self, is_dead: impl Fn(u64) -> bool) {
        for (index, words) in self.used_slots() {
            // A slot that has just been taken has no process yet.
            if index < home::KEPT_SLOTS
                && words[slot::PROCESS] != 0
                && is_dead(words[slot::PROCESS])
            {
                self.set_in_slot(index, slot::PROCESS, 0);
                self.set_in_slot(index, slot::KEY, 0);
            }
        }
    }

    fn set_in_slot(&self, index: usize, word: usize, value: u64) {
        self.words.set(home::TABLE + index * slot::WORDS + word, value);
    }
}

impl Drop for Home {
    /// Frees its memory. To a process that still maps it, all zeroes mean that no run is there.
    fn drop(&mut self) {
        self.stop();
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let length = self.words.file.metadata().map_or(0, |metadata| metadata.len());
        let _ = fallocate(&*self.words.file, hole, 0, length as i64);
    }
}
