//! This run's slot in one control block of one process.
//!
//! The tool cannot check a word and write to it in one step. So a connection is made only to a block that
//! stays mapped for as long as the program runs.

use super::remote_memory::RemoteMemory;
use super::settings::Settings;
use crate::model::error::{Error, Result};
use crate::os::procfs;
use flat::__private::layout::{EXIT_PATIENCE_NANOS, RUNS, VERSION, control, first, slot, state};
use std::time::Duration;

/// A slot whose lease has been out for this long is that of a tool that was killed.
const ABANDONED_SECONDS: u64 = 4;
/// A keeper also waits when its last annotated library is unloaded. One that reloads a library again
/// and again is excused after this many waits.
const MAX_WAITS: u32 = 3;

/// Whether any thread of the process is under a seccomp filter, or might be.
fn is_filtered(pid: u32) -> bool {
    let mode = |tid| procfs::status(format!("{pid}/task/{tid}"), "Seccomp");
    procfs::threads(pid).into_iter().filter_map(mode).any(|mode| mode != "0")
        || procfs::stat(pid).is_none()
}

/// The id that a process has in its own namespace.
fn own_id(pid: u32) -> u64 {
    let innermost = |ids: String| ids.split_whitespace().last()?.parse().ok();
    procfs::status(pid, "NSpid").and_then(innermost).unwrap_or(pid.into())
}

/// A copy of a control block.
pub(super) struct ControlBlock(Vec<u64>);

impl ControlBlock {
    /// `None` unless it is a block of a known version whose program has started.
    pub fn of(block: &RemoteMemory) -> Option<Self> {
        let words = block.read(0, control::WORDS)?;
        let has_started = match words[control::VERSION] {
            VERSION => words[control::HOME] != 0,
            first::VERSION => words[control::ARENAS] != 0,
            _ => false,
        };
        (words[control::MAGIC] == control::MAGIC_VALUE && has_started).then_some(Self(words))
    }

    pub fn is_first_version(&self) -> bool {
        self.0[control::VERSION] == first::VERSION
    }

    /// The address of the block that is in use, if this one only leads to it.
    pub fn home(&self) -> Option<u64> {
        (!self.is_first_version()).then_some(self.0[control::HOME])
    }

    pub fn arenas(&self) -> u64 {
        self.0[control::ARENAS]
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
        ![0, own_id(pid)].contains(&self.field(run, slot::KNOWN_AS))
    }

    /// A slot that this run may take.
    pub fn free_slot(&self, pid: u32, settings: &Settings) -> Result<usize> {
        let held = Vec::from_iter((0..RUNS).filter(|run| self.is_held(*run, settings)));
        let refuse = |cause: &str| Err(Error::Unsupported(format!("process {pid} {cause}")));
        if !held.is_empty() && self.0[control::CLOCK] != settings.clock.which {
            return refuse("is being recorded on another clock: end that run first");
        }
        // Strict seccomp also forbids the instruction that reads the CPU's counter.
        if procfs::status(pid, "Seccomp").is_some_and(|mode| mode == "1")
            || settings.clock.needs_system_call() && is_filtered(pid)
        {
            return refuse("could not read the clock under its seccomp filter");
        }
        // The slot that has rested longest, in case a slow thread still holds its old arena.
        let free = (0..RUNS).filter(|run| !held.contains(run));
        free.min_by_key(|run| self.field(*run, slot::EPOCH)).ok_or_else(|| too_many_runs(pid))
    }

    fn field(&self, run: usize, field: usize) -> u64 {
        self.0[position(run, field)]
    }

    pub fn is_open(&self, run: usize) -> bool {
        self.0[control::GATE].to_ne_bytes()[run] != 0
    }

    fn is_held(&self, run: usize, settings: &Settings) -> bool {
        let lease = self.field(run, slot::LEASE);
        let is_current = |seconds| {
            lease.saturating_add(seconds * settings.clock.ticks(1_000_000_000))
                > settings.clock.now()
        };
        // A process that joined by its environment has no lease until its tool finds it.
        if self.is_open(run) { lease == 0 || is_current(ABANDONED_SECONDS) } else { is_current(0) }
    }
}

pub(super) fn too_many_runs(pid: u32) -> Error {
    Error::Limit(format!(
        "{RUNS} runs are recording process {pid} or its forks already, which is the limit"
    ))
}

fn position(run: usize, field: usize) -> usize {
    control::SLOTS + run * slot::WORDS + field
}

/// Names an arena of a run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ArenaId {
    Inherited,
    /// By the device and inode of the mapping.
    Standing((String, u64)),
    /// That of a block of version 1, by its process and address.
    Private(u32, u64),
}

pub(super) struct SlotConnection {
    block: RemoteMemory,
    run: usize,
    known_as: u64,
    is_first_version: bool,
    pub handle: ArenaId,
    /// That arena, as the process maps it.
    pub arena: RemoteMemory,
    /// Whether the tool reads the arena through this process, which then waits at its exit.
    pub is_keeper: bool,
    /// Whether it has ended its recording, and the arena was read after that.
    pub has_left: bool,
    waits: u32,
    /// Whether the program has exited or run `exec`, or another run has the slot.
    pub is_gone: bool,
}

impl SlotConnection {
    pub fn new(
        pid: u32,
        block: RemoteMemory,
        control_block: &ControlBlock,
        run: usize,
        (handle, arena): (ArenaId, RemoteMemory),
    ) -> Self {
        Self {
            block,
            run,
            known_as: own_id(pid),
            is_first_version: control_block.is_first_version(),
            handle,
            arena,
            is_keeper: false,
            has_left: false,
            waits: 0,
            is_gone: false,
        }
    }

    /// Takes the slot, and leaves its gate shut. `standing` is the index of a standing arena.
    pub fn arm(&self, before: &ControlBlock, standing: usize, settings: &Settings) -> bool {
        let mut fields = vec![
            (slot::EPOCH, before.field(self.run, slot::EPOCH).wrapping_add(1)),
            (slot::LEASE, lease(settings)),
            (slot::KNOWN_AS, self.known_as),
        ];
        fields.extend(
            [slot::ANSWER, slot::CHECK_AT, slot::SEEN_HEARTBEAT, slot::EXITING]
                .map(|field| (field, 0)),
        );
        if self.is_first_version {
            // In any other state, the program's next call would wait for the tool.
            fields.push((slot::STATE, first::PRIVATE));
        } else {
            fields.extend([
                (slot::HAS_LEFT, 0),
                (slot::IS_KEEPER, 0),
                (slot::FLAGS, settings.flags),
                (slot::ARENA, standing as u64),
                (slot::STATE, state::STANDING),
            ]);
        }
        fields.push((slot::RUN, settings.run));
        self.set_gate(false)
            && self.block.set(control::CLOCK, settings.clock.which)
            && fields.into_iter().all(|(field, word)| self.set(field, word))
    }

    fn set(&self, field: usize, word: u64) -> bool {
        self.block.set(position(self.run, field), word)
    }

    fn set_gate(&self, is_open: bool) -> bool {
        self.block.set_byte(control::GATE, self.run, is_open.into())
    }

    /// The block, if the slot is still this run's. Nothing is written without this check.
    fn check(&mut self, settings: &Settings) -> Option<ControlBlock> {
        let control_block = ControlBlock::of(&self.block)
            .filter(|control_block| control_block.field(self.run, slot::RUN) == settings.run);
        self.is_gone |= control_block.is_none();
        control_block
    }

    /// Renews the lease, and opens the gate: at first, or again after a heartbeat timeout.
    pub fn renew(&mut self, settings: &Settings) {
        let Some(control_block) = self.check(settings) else { return };
        self.set(slot::LEASE, lease(settings));
        if control_block.field(self.run, slot::KNOWN_AS) == 0 {
            self.set(slot::KNOWN_AS, self.known_as);
        }
        if !self.is_first_version {
            // The library may have been loaded again.
            self.has_left &= control_block.0[control::USERS] == 0;
            self.announce_keeping();
        }
        if !control_block.is_open(self.run) {
            self.set_gate(true);
        }
    }

    pub fn make_keeper(&mut self) {
        self.is_keeper = true;
        self.announce_keeping();
    }

    /// A block of version 1 always waits, unless it has the command's arena.
    fn announce_keeping(&self) {
        if !self.is_first_version {
            self.set(slot::IS_KEEPER, self.may_wait().into());
        }
    }

    pub fn may_wait(&self) -> bool {
        self.is_keeper && self.waits < MAX_WAITS
    }

    /// What the process has written, if it is waiting for its last reading.
    pub fn request(&mut self, settings: &Settings) -> Option<u64> {
        let control_block = self.check(settings)?;
        let request = control_block.field(self.run, slot::EXITING);
        let is_answered = control_block.field(self.run, slot::ANSWER) == self.answer_to(request);
        (request != 0 && !is_answered).then_some(request)
    }

    fn answer_to(&self, request: u64) -> u64 {
        if self.is_first_version { first::READ } else { request }
    }

    /// Lets it go on, and returns how long it has waited. Version 1 does not say when it began,
    /// which was at most `unwatched` ago.
    pub fn answer(&mut self, request: u64, unwatched: Duration, settings: &Settings) -> Duration {
        self.waits += 1;
        self.has_left = self.waits < MAX_WAITS;
        self.announce_keeping();
        self.set(slot::ANSWER, self.answer_to(request));
        let waited = match self.is_first_version {
            true => unwatched,
            false => Duration::from_nanos(
                settings.clock.nanos(settings.clock.now().saturating_sub(request)),
            ),
        };
        waited.min(Duration::from_nanos(EXIT_PATIENCE_NANOS))
    }

    /// Whether it has been seen to end in order, which the arena does not show.
    pub fn has_exited_cleanly(&self) -> bool {
        self.is_first_version && self.has_left
    }

    /// Stops new calls from being recorded, and frees the slot.
    pub fn release(&mut self, settings: &Settings) {
        if self.check(settings).is_some() {
            self.set_gate(false);
            self.set(slot::LEASE, 0);
        }
    }
}

fn lease(settings: &Settings) -> u64 {
    settings.clock.now() + settings.clock.ticks(1_000_000_000)
}

/// An exclusive lock on the process's memory file, if it can be had soon. Tools cannot swap a word
/// of the target's atomically, so they take turns.
pub(super) fn take_turn(memory: &std::fs::File) -> Option<nix::fcntl::Flock<std::fs::File>> {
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
