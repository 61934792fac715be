//! This run's slot in one control block of one process.
//!
//! The tool cannot check a word and write to it in one step. So it connects only to a block that
//! stays mapped for as long as the program runs.
//!
//! | From | When | To |
//! |---|---|---|
//! | `Recording` | The process, a keeper, has ended its recording, and its arena has been read | `Left` |
//! | `Left` | An annotated library is loaded again | `Recording` |
//! | Either | The program has exited or run `exec`, or another run has the slot | `is_gone` is set, for good |

use super::control_block::{ControlBlock, position};
use crate::engine::recorder::remote_memory::RemoteMemory;
use crate::engine::recorder::settings::Settings;
use crate::model::mapping::MappedFile;
use crate::os::procfs;
use flat_recorder::layout::{EXIT_PATIENCE_NANOS, capability, control, slot, state};
use flat_recorder::script::mix;
use std::time::Duration;

/// A keeper also waits when its last annotated library is unloaded. One that reloads a library again
/// and again is excused after this many waits.
const MAX_WAITS: u32 = 3;
/// How long a slot stays this run's after each renewal.
const LEASE_NANOS: u64 = 1_000_000_000;

/// Names an arena of a run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ArenaId {
    /// The one that a command inherits.
    Inherited,
    /// One that a process shares with its forks, by the device and inode of its mapping.
    Standing(MappedFile),
    /// The arena of one control block, in a program that has no standing arenas.
    Private { pid: u32, block: u64 },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConnectionState {
    Recording,
    /// The process has ended its recording, and the arena was read after that.
    Left,
}

pub(super) struct SlotConnection {
    block: RemoteMemory,
    run: usize,
    known_as: u64,
    /// A program without standing arenas knows only the first release's protocol.
    has_standing_arenas: bool,
    pub arena_id: ArenaId,
    /// The arena that `arena_id` names, as the process maps it.
    pub arena: RemoteMemory,
    /// Whether the tool reads the arena through this process, which then waits at its exit.
    pub is_keeper: bool,
    pub phase: ConnectionState,
    pub is_gone: bool,
    waits: u32,
}

impl SlotConnection {
    pub fn new(
        pid: u32,
        block: RemoteMemory,
        copy: &ControlBlock,
        run: usize,
        arena_id: ArenaId,
        arena: RemoteMemory,
    ) -> Self {
        Self {
            block,
            run,
            known_as: procfs::own_id(pid).into(),
            has_standing_arenas: copy.has(capability::STANDING_ARENAS),
            arena_id,
            arena,
            is_keeper: false,
            phase: ConnectionState::Recording,
            is_gone: false,
            waits: 0,
        }
    }

    /// Takes the slot, and leaves it disabled. `standing` is the index of a standing arena. Returns
    /// whether every write succeeded.
    pub fn arm(&self, before: &ControlBlock, standing: usize, settings: &Settings) -> bool {
        let mut fields = vec![
            (slot::EPOCH, before.field(self.run, slot::EPOCH).wrapping_add(1)),
            (slot::LEASE, lease(settings)),
            (slot::KNOWN_AS, self.known_as),
            (slot::ANSWER, 0),
            (slot::CHECK_AT, 0),
            (slot::SEEN_HEARTBEAT, 0),
            (slot::EXITING, 0),
        ];
        if self.has_standing_arenas {
            fields.extend([
                (slot::HAS_LEFT, 0),
                (slot::IS_KEEPER, 0),
                (slot::FLAGS, settings.flags),
                (slot::ARENA, standing as u64),
                (slot::STATE, state::STANDING),
            ]);
        } else {
            // In any other state, the program's next call would wait for the tool.
            fields.push((slot::STATE, state::PRIVATE));
        }
        if settings.has_program() {
            fields.extend([(slot::PID, self.known_as), (slot::SALT, mix(settings.clock.now()))]);
        }
        fields.push((slot::RUN, settings.run));
        self.set_enabled(false)
            && self.block.set(control::CLOCK, settings.clock.which)
            && fields.into_iter().all(|(field, word)| self.set(field, word))
    }

    fn set(&self, field: usize, word: u64) -> bool {
        self.block.set(position(self.run, field), word)
    }

    fn set_enabled(&self, is_enabled: bool) -> bool {
        self.block.set_byte(control::ENABLE_MASK, self.run, is_enabled.into())
    }

    /// The block, if the slot is still this run's. Nothing is written without this check.
    fn read_if_ours(&mut self, settings: &Settings) -> Option<ControlBlock> {
        let copy = ControlBlock::read(&self.block)
            .filter(|copy| copy.field(self.run, slot::RUN) == settings.run);
        if copy.is_none() {
            self.is_gone = true;
        }
        copy
    }

    /// Renews the lease, and enables the slot: at first, or again after the target gave up on the tool.
    pub fn renew(&mut self, settings: &Settings) {
        let Some(copy) = self.read_if_ours(settings) else { return };
        self.set(slot::LEASE, lease(settings));
        if copy.field(self.run, slot::KNOWN_AS) == 0 {
            self.set(slot::KNOWN_AS, self.known_as);
        }
        if self.has_standing_arenas && copy.has_users() {
            self.phase = ConnectionState::Recording;
        }
        self.announce_keeping();
        if !copy.is_enabled(self.run) {
            self.set_enabled(true);
        }
    }

    /// Whether the process can be expected to map the arena for a while yet.
    pub fn is_staying(&self) -> bool {
        self.phase == ConnectionState::Recording && !self.is_gone
    }

    pub fn has_private_arena(&self) -> bool {
        matches!(self.arena_id, ArenaId::Private { .. })
    }

    pub fn make_keeper(&mut self) {
        self.is_keeper = true;
        self.announce_keeping();
    }

    /// A program with a private arena waits without being told to.
    fn announce_keeping(&self) {
        if self.has_standing_arenas {
            self.set(slot::IS_KEEPER, self.may_wait().into());
        }
    }

    pub fn may_wait(&self) -> bool {
        self.is_keeper && self.waits < MAX_WAITS
    }

    /// What the process has written, if it is waiting for its last reading.
    pub fn request(&mut self, settings: &Settings) -> Option<u64> {
        let copy = self.read_if_ours(settings)?;
        let request = copy.field(self.run, slot::EXITING);
        let is_answered = copy.field(self.run, slot::ANSWER) == self.answer_to(request);
        (request != 0 && !is_answered).then_some(request)
    }

    fn answer_to(&self, request: u64) -> u64 {
        if self.has_standing_arenas { request } else { state::PRIVATE_READ }
    }

    /// Lets the process go on, and returns how long it has waited. The first release's programs do
    /// not say when they began to, which was at most `unwatched` ago.
    pub fn answer(&mut self, request: u64, unwatched: Duration, settings: &Settings) -> Duration {
        self.waits += 1;
        // One that is excused may load the library again, and then end without a last reading.
        self.phase =
            if self.waits < MAX_WAITS { ConnectionState::Left } else { ConnectionState::Recording };
        self.announce_keeping();
        self.set(slot::ANSWER, self.answer_to(request));
        let waited = if self.has_standing_arenas {
            Duration::from_nanos(settings.clock.nanos(settings.clock.now().saturating_sub(request)))
        } else {
            unwatched
        };
        waited.min(Duration::from_nanos(EXIT_PATIENCE_NANOS))
    }

    /// Whether it has been seen to end in order. Only a private arena does not count such ends itself.
    pub fn has_exited_cleanly(&self) -> bool {
        !self.has_standing_arenas && self.phase == ConnectionState::Left
    }

    /// Stops new calls from being recorded, and frees the slot.
    pub fn release(&mut self, settings: &Settings) {
        if self.read_if_ours(settings).is_some() {
            self.set_enabled(false);
            self.set(slot::LEASE, 0);
        }
    }
}

fn lease(settings: &Settings) -> u64 {
    settings.clock.now() + settings.clock.ticks(LEASE_NANOS)
}
