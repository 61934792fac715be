//! One arena that holds a program, from the tool's side.

use super::nodes::{Label, NodeFigures, Nodes};
use super::rings::Rings;
use super::tasks::{RawTask, Tasks};
use super::trial::floor_of;
use crate::engine::recorder::program::{Geometry, Program};
use crate::engine::recorder::remote_memory::RemoteMemory;
use crate::engine::recorder::snapshot::{ArenaParser, ArenaSnapshot, WritablePositions};
use flat_recorder::layout::arena;
use flat_recorder::script::layout::{BUFFER_WORDS, head, program};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const REAPING_PERIOD: Duration = Duration::from_millis(100);

/// A tree whose outermost call will not be seen to end.
pub(super) struct OpenTree {
    pub task: RawTask,
    pub entries: Vec<u64>,
    /// Its calls were under way at least until this tick, or until the latest that it holds.
    pub until: u64,
}

/// What one reading has found.
pub(in crate::engine) struct ArenaFigures {
    /// It has only the functions of programs that know no scripts.
    pub snapshot: ArenaSnapshot,
    pub places: WritablePositions,
    pub nodes: Vec<NodeFigures>,
}

pub(in crate::engine) struct ScriptedArena {
    pub words: RemoteMemory,
    /// No other arena of this process has it.
    pub(super) id: u64,
    pub(super) program: Arc<Program>,
    geometry: Geometry,
    capacity: usize,
    pub(super) rings: Rings,
    pub(super) nodes: Nodes,
    pub(super) tasks: Tasks,
    pub(super) open_trees: Vec<OpenTree>,
    pub(super) mishaps: u64,
    /// The heads that had a dead task at the last look.
    orphans: HashSet<(usize, RawTask)>,
    /// The tick at which each task that has a head was last known to be alive.
    alive_at: HashMap<RawTask, u64>,
    next_reaping: Instant,
    is_closed: bool,
}

impl ScriptedArena {
    pub fn new(
        words: RemoteMemory,
        program: Arc<Program>,
        geometry: Geometry,
        capacity: usize,
    ) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            words,
            id: LAST_ID.fetch_add(1, Relaxed),
            rings: Rings::new(&geometry),
            program,
            geometry,
            capacity,
            nodes: Nodes::default(),
            tasks: Tasks::new(),
            open_trees: Vec::new(),
            mishaps: 0,
            orphans: HashSet::new(),
            alive_at: HashMap::new(),
            next_reaping: Instant::now(),
            is_closed: false,
        }
    }

    /// The words that it must start with.
    pub fn image(&self) -> Vec<u64> {
        self.program.image(&self.geometry)
    }

    /// The processes that record here, as far as the engine knows.
    pub fn set_members(&mut self, pids: &[u32]) {
        self.tasks.set_members(pids);
    }

    /// For the arena of patched processes, which have their home at this address.
    pub fn in_home_at(mut self, address: u64) -> Self {
        self.tasks.pid_address = Some(address + 8 * flat_recorder::patch::layout::PID as u64);
        self
    }

    pub fn label(&self, node: usize) -> Option<&Label> {
        self.nodes.labels.get(&node)
    }

    /// See [`floor_of`].
    pub fn floor(&self) -> u64 {
        let words =
            self.words.arena_in_use(self.capacity).and_then(|used| self.words.read(0, used));
        words.map_or(0, |words| floor_of(&words, &self.program, &self.geometry))
    }

    pub(super) fn has_rings(&self) -> bool {
        self.geometry.rings > 0
    }

    /// Whether it is closed, and all that it held has been taken.
    pub fn is_spent(&self) -> bool {
        self.is_closed
            && self.rings.earliest().is_none()
            && self.open_trees.is_empty()
            && self.mishaps == 0
    }

    /// Empties the rings, unless too much of their earlier contents is still waiting.
    pub fn collect_if_keeping_up(&mut self) {
        if self.rings.has_room() {
            self.collect();
        }
    }

    pub fn collect(&mut self) {
        self.rings.collect(&self.words, &self.geometry, &self.program.settings);
    }

    /// `None` if the arena has gone, with its process or to another run.
    pub fn read(&mut self) -> Option<ArenaFigures> {
        let (settings, reserved) = (self.program.settings, self.geometry.reserved.clone());
        let words = self.words.copy_of_arena(self.capacity, reserved.clone())?;
        words.get(arena::RUN).filter(|run| **run == settings.run && !self.is_closed)?;
        let mut parser = ArenaParser::new(&words, reserved, settings.shards);
        let nodes = parser
            .functions(settings.clock.now())
            .and_then(|()| self.nodes.read(&mut parser, &self.program, &mut self.tasks));
        let (mut snapshot, places) = parser.finish();
        snapshot.is_damaged = nodes.is_none();
        Some(ArenaFigures { snapshot, places, nodes: nodes.unwrap_or_default() })
    }

    /// From now on, the target looks for the slowest calls of a new interval.
    pub fn restart_slowest(&mut self) {
        if self.program.limits.slowest > 0 && self.read().is_some() {
            for &list in
                self.nodes.slowest_lists.iter().filter(|at| **at >= self.geometry.reserved.end)
            {
                let length = 1 + self.program.limits.slowest;
                self.words.write(list, &vec![0; length.min(self.capacity.saturating_sub(list))]);
            }
        }
    }

    /// Takes what is left in it. Afterwards its memory may go.
    pub fn close(&mut self) {
        let now = self.program.settings.clock.now();
        self.collect();
        while self.rings.copied_until() < now {
            std::thread::sleep(Duration::from_millis(1));
            self.collect();
        }
        self.read();
        self.read_mishaps();
        let heads = self.taken_heads();
        self.find_dead(&heads);
        for (index, task) in heads {
            self.give_up_tree(index, task);
        }
        self.rings.close();
        self.is_closed = true;
    }

    /// Takes over the [`program::MISHAPS`] that the target has noted.
    pub(super) fn read_mishaps(&mut self) {
        if self.is_closed || self.words.get(arena::RUN) != Some(self.program.settings.run) {
            return;
        }
        if let Some(mishaps @ 1..) = self.words.get(program::MISHAPS) {
            self.mishaps |= mishaps;
            self.words.set(program::MISHAPS, 0);
        }
    }

    /// A thread that dies in a call leaves its head taken.
    pub(super) fn reap_heads(&mut self) {
        let start = Instant::now();
        if self.geometry.heads == 0 || start < self.next_reaping {
            return;
        }
        let mut orphans = self.taken_heads();
        let dead = self.find_dead(&orphans);
        self.next_reaping = start + REAPING_PERIOD.max(20 * start.elapsed());
        orphans.retain(|(_, task)| dead.contains(task));
        // A head that has just been taken still names its last owner, so each is seen twice.
        let before = std::mem::replace(&mut self.orphans, orphans.iter().copied().collect());
        for (index, task) in orphans.into_iter().filter(|orphan| before.contains(orphan)) {
            if let Some(buffer) = self.give_up_tree(index, task) {
                self.words.set(buffer, 0);
            }
            self.words.write(self.geometry.head(index), &[0; head::ENTRIES]);
            self.words.set(self.geometry.keys + index, 0);
            self.orphans.remove(&(index, task));
        }
    }

    /// Returns those of the heads' tasks that have ended, and notes that the others are alive.
    fn find_dead(&mut self, heads: &[(usize, RawTask)]) -> HashSet<RawTask> {
        let now = self.program.settings.clock.now();
        let mut tasks = HashSet::<_>::from_iter(heads.iter().map(|(_, task)| *task));
        self.alive_at.retain(|task, _| tasks.contains(task));
        tasks.retain(|task| {
            let has_ended = self.tasks.has_ended(*task);
            if !has_ended {
                self.alive_at.insert(*task, now);
            }
            has_ended
        });
        tasks
    }

    /// The index and the task of each.
    fn taken_heads(&self) -> Vec<(usize, RawTask)> {
        if self.is_closed || self.words.get(arena::RUN) != Some(self.program.settings.run) {
            return Vec::new();
        }
        let keys = self.words.read(self.geometry.keys, self.geometry.heads).unwrap_or_default();
        let taken = (0..keys.len()).filter(|index| keys[*index] != 0);
        taken
            .filter_map(|index| {
                Some((index, self.words.get(self.geometry.head(index) + head::TASK)?))
            })
            .collect()
    }

    /// Keeps the tree of this head for a trace. Returns the position of its buffer, if it has one.
    fn give_up_tree(&mut self, index: usize, task: RawTask) -> Option<usize> {
        let position = self.geometry.head(index);
        let words = self.words.read(position, head::ENTRIES)?;
        let buffers = self.geometry.buffers[0].0..self.geometry.reserved.end;
        let buffer =
            (words[head::BUFFER] as u32 as usize).checked_sub(1).filter(|at| buffers.contains(at));
        if self.program.limits.threshold.is_some() {
            let start = buffer.map_or(position + head::ENTRIES, |buffer| buffer + 1);
            let entries = self.words.read(start, BUFFER_WORDS[1].min(words[head::USED] as usize));
            let until = self.alive_at.get(&task).copied().unwrap_or(0);
            self.open_trees.extend(entries.map(|entries| OpenTree { task, entries, until }));
        }
        buffer
    }
}
