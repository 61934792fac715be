//! One arena, from the tool's side.

use crate::engine::recorder::program::{Geometry, Program, too_many_functions};
use crate::engine::recorder::reader::ScriptedArena;
use crate::engine::recorder::remote_memory::RemoteMemory;
use crate::engine::recorder::settings::Settings;
use crate::engine::recorder::snapshot::{ArenaSnapshot, WritablePositions};
use crate::model::error::{Error, OrCannot, Result};
use crate::os::sys;
use flat_recorder::layout::arena;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use std::fs::File;
use std::sync::Arc;

const INHERITED_BYTES: u64 = 8 * arena::INHERITED_WORDS as u64;
/// How long an arena stays a run's after a heartbeat.
const LEASE_NANOS: u64 = 5_000_000_000;

/// How the tool reaches an arena.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// It reads a file of its own, at this offset. The figures then outlive every process.
    File(u64),
    /// It reads the memory of a process that maps the arena, which is called its *keeper*.
    Keeper,
}

pub(super) struct ArenaHandle {
    pub words: RemoteMemory,
    pub access: Access,
    capacity: usize,
    /// How much was in use at the last reading.
    used: usize,
    pub snapshot: ArenaSnapshot,
    places: WritablePositions,
    /// Present if the run has a program.
    pub scripted: Option<ScriptedArena>,
}

impl ArenaHandle {
    pub fn new(words: RemoteMemory, access: Access, capacity: usize) -> Self {
        let (snapshot, places) = Default::default();
        Self { words, access, capacity, used: 0, snapshot, places, scripted: None }
    }

    /// Fails if the program does not fit.
    pub fn with_program(self, program: Option<&Arc<Program>>) -> Result<Self> {
        let Some(program) = program else { return Ok(self) };
        let geometry = Geometry::within(program, self.capacity).ok_or_else(too_many_functions)?;
        let arena =
            ScriptedArena::new(self.words.clone(), Arc::clone(program), geometry, self.capacity);
        Ok(Self { scripted: Some(arena), ..self })
    }

    /// From now on, it is read through the process that `words` are in.
    pub fn read_through(&mut self, words: &RemoteMemory) {
        self.words = words.clone();
        if let Some(arena) = &mut self.scripted {
            arena.words = words.clone();
        }
    }

    /// A new one, for a command to inherit.
    pub fn create(settings: &Settings, program: Option<&Arc<Program>>) -> Result<Self> {
        if getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(limit, _)| limit < INHERITED_BYTES) {
            return Err(Error::Limit(
                "the recorder needs a sparse file of 32 MiB in memory: raise `ulimit -f`".into(),
            ));
        }
        let action = "make the recorder's shared memory";
        let file = File::from(
            memfd_create("flat", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)
                .or_cannot(action)?,
        );
        file.set_len(INHERITED_BYTES).or_cannot(action)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).or_cannot(action)?;
        let words = RemoteMemory::new(Arc::new(file), 0);
        let handle =
            Self::new(words, Access::File(0), arena::INHERITED_WORDS).with_program(program)?;
        if !handle.reset(settings) {
            return Err(std::io::ErrorKind::OutOfMemory).or_cannot(action);
        }
        Ok(handle)
    }

    pub fn file(&self) -> &File {
        &self.words.file
    }

    /// Clears what an earlier run left, and writes the header.
    pub fn reset(&self, settings: &Settings) -> bool {
        let used = self.words.get(arena::USED).map_or(0, |used| used.min(self.capacity as u64));
        let mut start =
            self.scripted.as_ref().map_or(settings.header().into(), ScriptedArena::image);
        start[arena::LEASE] = sys::now() + LEASE_NANOS;
        self.words.write(0, &vec![0; used as usize]) && self.words.write(0, &start)
    }

    /// Another run may have taken it while this one was stopped.
    pub fn is_ours(&self, settings: &Settings) -> bool {
        self.words.get(arena::RUN) == Some(settings.run)
    }

    /// Gives it up, and frees its memory where that is possible. A process that still records there
    /// sees that, and stops.
    pub fn wipe(&self, settings: &Settings) {
        if !self.is_ours(settings) {
            return;
        }
        self.words.set(arena::RUN, 0);
        if let Access::File(offset) = self.access {
            let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let _ = fallocate(self.file(), hole, offset as i64, 8 * self.capacity as i64);
        }
        // The time lets the next run pick the arena that has rested longest.
        self.words.set(arena::LEASE, sys::now());
    }

    pub fn beat(&self, settings: &Settings) {
        if self.is_ours(settings) {
            self.words.set(arena::HEARTBEAT, settings.heartbeat);
            self.words.set(arena::LEASE, sys::now() + LEASE_NANOS);
        }
    }

    /// Whether it may hold a function that has not been seen yet.
    pub fn has_grown(&self) -> bool {
        self.words.arena_in_use(self.capacity).is_some_and(|used| used != self.used)
    }

    /// Reads the figures, and marks the functions that are not wanted. If the arena has gone, with
    /// its process or to another run, the last figures stay.
    pub fn read(
        &mut self,
        settings: &Settings,
        is_wanted: &mut dyn FnMut(&str) -> bool,
    ) -> Option<()> {
        self.used = self.words.arena_in_use(self.capacity)?;
        if self.words.get(arena::RUN)? != settings.run {
            self.places = WritablePositions::default();
            self.snapshot.is_damaged = true;
            return None;
        }
        if let Some(arena) = &mut self.scripted {
            let figures = arena.read()?;
            (self.snapshot, self.places) = (figures.snapshot, figures.places);
            for node in figures.nodes {
                let key = (node.subject.name.to_string(), node.group);
                self.snapshot.scripted.entry(key).or_default().merge(&node.totals);
            }
        } else {
            let words = self.words.copy_of_arena(self.capacity, 0..0)?;
            words.get(arena::RUN).filter(|run| **run == settings.run)?;
            (self.snapshot, self.places) =
                ArenaSnapshot::read(&words, settings.shards, settings.clock.now());
        }
        for (_, flag) in self.places.ignore_flags.iter().filter(|(text, _)| !is_wanted(text)) {
            self.words.set(*flag, 1);
        }
        Some(())
    }

    /// A minimum or maximum cannot be subtracted, so each interval starts without one.
    pub fn forget_extremes(&mut self) {
        for at in self.places.extremes.drain(..) {
            self.words.set(at, 0);
        }
        self.snapshot.forget_extremes();
    }
}
