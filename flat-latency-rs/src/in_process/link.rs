//! This run's slot in one control block of one process.

use super::settings::Settings;
use super::store::Store;
use super::words::Words;
use crate::error::{Error, Result};
use crate::procfs;
use flat::__private::layout::{RUNS, VERSION, answer, arena, control, slot, state};
use std::time::{Duration, Instant};

/// After its question is answered, a target makes its offer within a few system calls.
const OFFER_PATIENCE: Duration = Duration::from_millis(2);
/// A slot whose lease has been out for this long is that of a tool that was killed.
const ABANDONED_SECONDS: u64 = 4;

/// Whether any thread of the process is under a seccomp filter, or might be.
pub(super) fn is_filtered(pid: u32) -> bool {
    let mode = |tid| procfs::status(format!("{pid}/task/{tid}"), "Seccomp");
    procfs::threads(pid).into_iter().filter_map(mode).any(|mode| mode != "0")
        || procfs::stat(pid).is_none()
}

/// The asking thread is spinning, so it cannot install a filter after this. Looking at it alone
/// keeps the answer quick however many threads there are.
fn is_asker_filtered(pid: u32, asker: u64) -> bool {
    let status = |key| procfs::status(format!("{pid}/task/{asker}"), key);
    let is_our_numbering = status("NSpid") == Some(asker.to_string());
    if is_our_numbering {
        status("Seccomp").is_none_or(|mode| mode != "0")
    } else {
        is_filtered(pid)
    }
}

/// A copy of a control block.
struct Snapshot(Vec<u64>);

impl Snapshot {
    /// `None` unless it is a block of this version whose program has started.
    fn of(block: &Words) -> Option<Self> {
        let words = block.read(0, control::WORDS)?;
        let is_known =
            (words[control::MAGIC], words[control::VERSION]) == (control::MAGIC_VALUE, VERSION);
        (is_known && words[control::PRIVATE_ARENAS] != 0).then_some(Self(words))
    }

    fn field(&self, run: usize, field: usize) -> u64 {
        self.0[position(run, field)]
    }

    fn is_open(&self, run: usize) -> bool {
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

fn position(run: usize, field: usize) -> usize {
    control::SLOTS + run * slot::WORDS + field
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// No call has been made yet, or the handshake is under way.
    Connecting,
    Private,
    Shared,
    /// Its last figures have been read.
    Finished,
    /// The program has exited, run `exec` or unloaded the library; or another run has the slot.
    Gone,
}

/// What a control block has to do with this run.
pub(super) enum Found {
    /// Its program has not run its constructors yet.
    NotReady,
    /// It records for this run already, through a fork or its environment.
    Joined(Link),
    /// It was claimed just now.
    Claimed(Link),
    /// It is a copy, or the very memory, of another process's that no fork handler has seen.
    Borrowed,
}

pub(super) struct Link {
    pid: u32,
    block: Words,
    run: usize,
    /// One offer is all that a target gets, whatever it writes.
    has_offered: bool,
    /// Whether it was seen to exit in order. With a shared arena, that is counted there.
    pub has_said_farewell: bool,
    pub phase: Phase,
    pub private: Store,
    /// Whether calls may have been recorded privately since the last reading.
    pub has_unread_figures: bool,
}

impl Link {
    /// A new claim is armed, but its gate is still shut.
    pub fn establish(pid: u32, block: Words, settings: &Settings) -> Result<Found> {
        // Tools cannot swap a word of the target's atomically, so they take turns.
        let memory = block.file.clone();
        let turn = take_turn(&memory);
        let Some(snapshot) = Snapshot::of(&block) else { return Ok(Found::NotReady) };
        let link = |run: usize| {
            let address = snapshot.0[control::PRIVATE_ARENAS]
                .wrapping_add((run * 8 * arena::PRIVATE_WORDS) as u64);
            Self {
                pid,
                block: block.clone(),
                run,
                phase: Phase::Connecting,
                has_offered: false,
                has_said_farewell: false,
                has_unread_figures: false,
                private: Store::private(Words::new(memory.clone(), address)),
            }
        };
        if let Some(run) = (0..RUNS).find(|run| snapshot.field(*run, slot::RUN) == settings.run) {
            if ![0, pid.into()].contains(&snapshot.field(run, slot::KNOWN_AS)) {
                return Ok(Found::Borrowed);
            }
            block.set(position(run, slot::KNOWN_AS), pid.into());
            return Ok(Found::Joined(link(run)));
        }

        let held = Vec::from_iter((0..RUNS).filter(|run| snapshot.is_held(*run, settings)));
        let refuse = |cause: &str| Err(Error::Unsupported(format!("process {pid} {cause}")));
        if !held.is_empty() && snapshot.0[control::CLOCK] != settings.clock.which {
            return refuse("is being recorded on another clock: end that run first");
        }
        if procfs::status(pid, "Seccomp").is_some_and(|mode| mode == "1")
            || settings.clock.needs_system_call() && is_filtered(pid)
        {
            return refuse("could not read the clock under its seccomp filter");
        }
        // The slot that has rested longest, in case a slow thread still holds its old arena.
        let Some(run) = (0..RUNS)
            .filter(|run| !held.contains(run))
            .min_by_key(|run| snapshot.field(*run, slot::EPOCH))
        else {
            return Err(Error::Limit(format!(
                "{RUNS} runs are recording process {pid} already, which is the limit"
            )));
        };
        let link = link(run);
        let is_armed = link.arm(&snapshot, settings);
        drop(turn);
        if is_armed {
            Ok(Found::Claimed(link))
        } else {
            refuse("would not take a write to its memory")
        }
    }

    fn arm(&self, before: &Snapshot, settings: &Settings) -> bool {
        let fields = [
            (slot::EPOCH, before.field(self.run, slot::EPOCH).wrapping_add(1)),
            (slot::STATE, state::ARMED),
            (slot::RUN, settings.run),
            (slot::LEASE, settings.clock.now() + settings.clock.ticks(1_000_000_000)),
            (slot::KNOWN_AS, self.pid.into()),
        ];
        let cleared = [
            slot::ANSWER,
            slot::CHECK_AT,
            slot::SEEN_HEARTBEAT,
            slot::EXITING,
            slot::ASKER,
            slot::ASKED_AT,
        ]
        .map(|field| (field, 0));
        self.set_gate(false)
            && fields.into_iter().chain(cleared).all(|(field, word)| self.set(field, word))
            && self.block.set(control::CLOCK, settings.clock.which)
            && self.private.reset(settings)
    }

    fn set(&self, field: usize, word: u64) -> bool {
        self.block.set(position(self.run, field), word)
    }

    fn set_gate(&self, is_open: bool) -> bool {
        self.block.set_byte(control::GATE, self.run, is_open.into())
    }

    /// The block, if the slot is still this run's. Nothing is written without this check.
    fn check(&mut self, settings: &Settings) -> Option<Snapshot> {
        let snapshot = Snapshot::of(&self.block)
            .filter(|snapshot| snapshot.field(self.run, slot::RUN) == settings.run);
        if snapshot.is_none() {
            self.phase = Phase::Gone;
        }
        snapshot
    }

    /// Renews the lease and the heartbeat, and opens the gate: at first, or again after a lapse.
    pub fn renew(&mut self, settings: &Settings) {
        let Some(snapshot) = self.check(settings) else { return };
        self.set(slot::LEASE, settings.clock.now() + settings.clock.ticks(1_000_000_000));
        if snapshot.field(self.run, slot::STATE) != state::SHARED {
            self.private.beat(settings);
        }
        if !snapshot.is_open(self.run) {
            self.set_gate(true);
        }
    }

    /// Answers what the target is waiting for. A shared arena that it hands over is returned.
    pub fn answer(
        &mut self,
        settings: &Settings,
        is_wanted: &mut dyn FnMut(&str) -> bool,
    ) -> Option<Store> {
        let start = Instant::now();
        loop {
            let snapshot = self.check(settings)?;
            let field = |field| snapshot.field(self.run, field);
            match (field(slot::STATE), field(slot::ANSWER)) {
                (state::ASKING, 0) if field(slot::ASKER) != 0 => {
                    let may_share = !is_asker_filtered(self.pid, field(slot::ASKER));
                    self.set(
                        slot::ANSWER,
                        if may_share { answer::MAY_SHARE } else { answer::STAY_PRIVATE },
                    );
                }
                (state::ASKING, 0 | answer::MAY_SHARE) if start.elapsed() < OFFER_PATIENCE => {
                    std::thread::yield_now()
                }
                (state::OFFERING, answer::MAY_SHARE)
                    if !std::mem::replace(&mut self.has_offered, true) =>
                {
                    let store = Store::take(
                        procfs::live_thread(self.pid),
                        field(slot::DESCRIPTOR),
                        settings,
                    );
                    self.has_unread_figures = self.private.is_in_use();
                    self.set(
                        slot::ANSWER,
                        if store.is_some() { answer::TAKEN } else { answer::STAY_PRIVATE },
                    );
                    return store;
                }
                (state::ARMED, _) if field(slot::EXITING) == 0 => return None,
                (state::PRIVATE, _) if field(slot::EXITING) == 0 => {
                    (self.phase, self.has_unread_figures) =
                        (Phase::Private, self.private.is_in_use());
                    return None;
                }
                // Beside a shared arena, the private one holds calls that began during the handshake.
                (current @ (state::ARMED | state::PRIVATE | state::SHARED), _) => {
                    self.has_unread_figures = self.private.is_in_use()
                        && self.private.read(settings, is_wanted).is_none();
                    let is_growing =
                        self.private.harvest.functions.values().any(|function| function.open > 0);
                    if !is_growing || field(slot::EXITING) != 0 {
                        self.phase =
                            if current == state::SHARED { Phase::Shared } else { Phase::Finished };
                        self.has_said_farewell = self.phase == Phase::Finished;
                        self.set(slot::ANSWER, answer::READ);
                    }
                    return None;
                }
                _ => return None,
            }
            // A hostile target could ask for ever.
            if start.elapsed() > 2 * OFFER_PATIENCE {
                return None;
            }
        }
    }

    pub fn read_private(&mut self, settings: &Settings, is_wanted: &mut dyn FnMut(&str) -> bool) {
        if self.private.is_in_use() && self.check(settings).is_some() {
            self.private.read(settings, is_wanted);
        }
    }

    /// Stops new calls from being recorded, and frees the slot.
    pub fn release(&mut self, settings: &Settings) {
        if let Some(snapshot) = self.check(settings) {
            self.set_gate(false);
            self.set(slot::LEASE, 0);
            if snapshot.field(self.run, slot::ANSWER) == 0 {
                self.set(slot::ANSWER, answer::STAY_PRIVATE);
            }
        }
    }
}

/// An exclusive lock on the process's memory file, if it can be had soon.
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
