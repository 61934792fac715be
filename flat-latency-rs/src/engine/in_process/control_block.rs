//! A copy of a target's control block, and what it says.

use crate::engine::recorder::remote_memory::RemoteMemory;
use crate::engine::recorder::settings::Settings;
use crate::model::error::{Error, Result};
use crate::os::procfs;
use flat_recorder::layout::{RUNS, VERSION, capability, control, slot, state};

/// A slot whose lease has been out for this long is that of a tool that was killed.
const ABANDONED_NANOS: u64 = 4_000_000_000;

pub(super) struct ControlBlock(Vec<u64>);

impl ControlBlock {
    /// `None` unless it is a block of this version whose program has started.
    pub fn read(memory: &RemoteMemory) -> Option<Self> {
        // A shorter block may be the last thing in its mapping.
        let mut words =
            memory.read(0, control::WORDS).or_else(|| memory.read(0, control::BASE_WORDS))?;
        words.resize(control::WORDS, 0);
        let block = Self(words);
        let set_at_start =
            if block.has(capability::HOME) { control::HOME } else { control::PRIVATE_ARENAS };
        let is_ready = block.0[control::MAGIC] == control::MAGIC_VALUE
            && block.0[control::VERSION] == VERSION
            && block.0[set_at_start] != 0;
        is_ready.then_some(block)
    }

    pub fn has(&self, capability: u64) -> bool {
        self.0[control::CAPABILITIES] & capability != 0
    }

    /// The address of the block that is in use, if this one may only lead to it.
    pub fn home(&self) -> Option<u64> {
        self.has(capability::HOME).then_some(self.0[control::HOME])
    }

    /// Whether some copy of `flat` that is loaded uses it.
    pub fn has_users(&self) -> bool {
        self.0[control::USERS] != 0
    }

    /// The address of the standing arenas, or of the private ones where there are no others.
    pub fn arenas(&self) -> u64 {
        if self.has(capability::STANDING_ARENAS) {
            self.0[control::STANDING_ARENAS]
        } else {
            self.0[control::PRIVATE_ARENAS]
        }
    }

    pub fn field(&self, run: usize, field: usize) -> u64 {
        self.0[position(run, field)]
    }

    pub fn is_enabled(&self, run: usize) -> bool {
        self.0[control::ENABLE_MASK].to_ne_bytes()[run] != 0
    }

    /// The slot that records for this run, through a fork or its environment.
    pub fn slot_of(&self, settings: &Settings) -> Option<usize> {
        (0..RUNS).find(|run| self.field(*run, slot::RUN) == settings.run)
    }

    /// Whether that slot's arena is the one that a command inherits.
    pub fn has_inherited_arena(&self, run: usize) -> bool {
        self.field(run, slot::STATE) == state::INHERITED
    }

    /// Whether it is a copy, or the very memory, of another process's that no fork handler has seen.
    pub fn is_borrowed(&self, run: usize, pid: u32) -> bool {
        ![0, procfs::own_id(pid).into()].contains(&self.field(run, slot::KNOWN_AS))
    }

    /// A slot that this run may take.
    pub fn free_slot(&self, pid: u32, settings: &Settings) -> Result<usize> {
        let held = Vec::from_iter((0..RUNS).filter(|run| self.is_held(*run, settings)));
        let refuse = |cause: &str| Err(Error::Unsupported(format!("process {pid} {cause}")));
        if !held.is_empty() && self.0[control::CLOCK] != settings.clock.which {
            return refuse("is being recorded on another clock: end that run first");
        }
        // Strict seccomp also forbids the instruction that reads the CPU's counter.
        let is_strict = procfs::status(pid, "Seccomp").is_some_and(|mode| mode == "1");
        if is_strict || settings.clock.needs_system_call() && is_filtered(pid) {
            return refuse("could not read the clock under its seccomp filter");
        }
        // The slot that has rested longest, in case a slow thread still holds its old arena.
        let free = (0..RUNS).filter(|run| !held.contains(run));
        free.min_by_key(|run| self.field(*run, slot::EPOCH)).ok_or_else(|| too_many_runs(pid))
    }

    fn is_held(&self, run: usize, settings: &Settings) -> bool {
        let (lease, now) = (self.field(run, slot::LEASE), settings.clock.now());
        if !self.is_enabled(run) {
            return lease > now;
        }
        // A process that joined by its environment has no lease until its tool finds it.
        lease == 0 || lease.saturating_add(settings.clock.ticks(ABANDONED_NANOS)) > now
    }
}

/// Where a word of a slot is in the block.
pub(super) fn position(run: usize, field: usize) -> usize {
    control::SLOTS + run * slot::WORDS + field
}

pub(super) fn too_many_runs(pid: u32) -> Error {
    Error::Limit(format!(
        "{RUNS} runs are recording process {pid} or its forks already, which is the limit"
    ))
}

/// Whether any thread of the process is under a seccomp filter, or might be.
fn is_filtered(pid: u32) -> bool {
    let mode = |tid| procfs::status(format!("{pid}/task/{tid}"), "Seccomp");
    procfs::threads(pid).into_iter().filter_map(mode).any(|mode| mode != "0")
        || procfs::stat(pid).is_none()
}
