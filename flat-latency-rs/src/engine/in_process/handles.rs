//! The arenas of a run, and which of them each control block records in.

use super::connection::{ArenaId, SlotConnection};
use super::control_block::ControlBlock;
use super::discover::Memory;
use super::handle::{Access, ArenaHandle};
use super::standing;
use crate::engine::recorder::program::Program;
use crate::engine::recorder::reader::ScriptedArena;
use crate::engine::recorder::settings::Settings;
use crate::engine::recorder::snapshot::ArenaSnapshot;
use crate::model::error::{Error, Result};
use crate::model::mapping::Mapping;
use flat_recorder::layout::{arena, capability};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// What a control block has to do with this run.
pub(super) enum ConnectOutcome {
    /// Its program has not run its constructors yet, or a fork has not run its handlers.
    NotReady,
    /// It has been recording for this run, through a fork or its environment.
    Joined(SlotConnection),
    /// It starts to record only now.
    Claimed(SlotConnection),
}

/// A process that is being examined.
pub(super) struct ExaminedProcess<'a> {
    pub pid: u32,
    pub memory: &'a Memory,
    pub mappings: &'a [Mapping],
}

#[derive(Default)]
pub(super) struct OpenArenas {
    pub open: BTreeMap<ArenaId, ArenaHandle>,
    /// The index of each standing arena.
    indices: BTreeMap<ArenaId, usize>,
    /// The figures of arenas that are gone.
    pub departed: ArenaSnapshot,
    /// Those of them whose last records are still to be read.
    closed: Vec<ScriptedArena>,
    pub program: Option<Arc<Program>>,
}

impl OpenArenas {
    /// Connects to the block at `address`. A new claim is armed, but not yet enabled.
    pub fn connect(
        &mut self,
        subject: &ExaminedProcess,
        address: u64,
        settings: &Settings,
    ) -> Result<ConnectOutcome> {
        let ExaminedProcess { pid, memory, mappings } = *subject;
        let block = memory.at(address);
        let _turn = take_turn(&block.file);
        let Some(control_block) = ControlBlock::read(&block) else {
            return Ok(ConnectOutcome::NotReady);
        };
        if control_block.home().is_some_and(|home| home != address) {
            return Ok(ConnectOutcome::NotReady);
        }
        let joined = control_block.slot_of(settings);
        if joined.is_some_and(|run| control_block.is_borrowed(run, pid)) {
            return Ok(ConnectOutcome::NotReady);
        }
        let run = joined.map_or_else(|| control_block.free_slot(pid, settings), Ok)?;
        let connection =
            |id, arena| SlotConnection::new(pid, block.clone(), &control_block, run, id, arena);
        let arenas = memory.at(control_block.arenas());
        if joined.is_some() && control_block.has_inherited_arena(run) {
            return Ok(ConnectOutcome::Joined(connection(ArenaId::Inherited, arenas)));
        }

        let refused = |cause: &str| Error::Unsupported(format!("process {pid} {cause}"));
        let unwritable = || refused("would not take a write to its memory");
        let mut is_recording = joined.is_some() && control_block.is_enabled(run);
        let (connection, index) = if !control_block.has(capability::STANDING_ARENAS) {
            let (id, words) =
                (ArenaId::Private { pid, block: address }, arenas.skip(run * arena::PRIVATE_WORDS));
            let handle = ArenaHandle::new(words.clone(), Access::Keeper, arena::PRIVATE_WORDS);
            if !is_recording && !handle.reset(settings) {
                return Err(unwritable());
            }
            self.open.insert(id.clone(), handle);
            (connection(id, words), 0)
        } else {
            let mapping = standing::mapping_at(mappings, control_block.arenas())
                .ok_or_else(|| refused("had no memory for the recorder when it started"))?;
            let id = ArenaId::Standing(mapping.file.clone());
            if !self.open.contains_key(&id) {
                let (index, handle) =
                    standing::claim(pid, mapping, &arenas, settings, self.program.as_ref())?;
                self.open.insert(id.clone(), handle);
                self.indices.insert(id.clone(), index);
                is_recording = false;
            }
            let index = self.indices[&id];
            (connection(id, standing::arena_of(&arenas, index)), index)
        };
        if is_recording {
            Ok(ConnectOutcome::Joined(connection))
        } else if connection.arm(&control_block, index, settings) {
            Ok(ConnectOutcome::Claimed(connection))
        } else {
            Err(unwritable())
        }
    }

    /// Keeps an arena's figures as they were last read, and lets go of it.
    pub fn retire(&mut self, id: &ArenaId, settings: &Settings) {
        if let Some(mut handle) = self.open.remove(id) {
            self.departed.merge(&handle.snapshot);
            if let Some(mut arena) = handle.scripted.take() {
                arena.close();
                self.closed.push(arena);
            }
            handle.wipe(settings);
        }
        self.indices.remove(id);
    }

    /// All that may still hold records, if the run has a program.
    pub fn scripted(&mut self) -> Vec<&mut ScriptedArena> {
        self.closed.retain(|arena| !arena.is_spent());
        let open = self.open.values_mut().filter_map(|handle| handle.scripted.as_mut());
        open.chain(&mut self.closed).collect()
    }

    /// The figures of all arenas.
    pub fn total(&self) -> ArenaSnapshot {
        let mut total = self.departed.clone();
        self.open.values().for_each(|handle| total.merge(&handle.snapshot));
        total
    }

    pub fn forget_extremes(&mut self) {
        self.departed.forget_extremes();
        self.open.values_mut().for_each(ArenaHandle::forget_extremes);
    }
}

/// An exclusive lock on the process's memory file, if it can be had soon. Tools cannot swap a word
/// of the target's atomically, so they take turns.
fn take_turn(memory: &std::fs::File) -> Option<nix::fcntl::Flock<std::fs::File>> {
    let mut file = memory.try_clone().ok()?;
    for _ in 0..200 {
        match nix::fcntl::Flock::lock(file, nix::fcntl::FlockArg::LockExclusiveNonblock) {
            Ok(lock) => return Some(lock),
            Err((unlocked, _)) => file = unlocked,
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    None
}
