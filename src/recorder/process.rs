//! This process's control block and arenas, and what happens to them at start, fork and exit.

#![allow(unsafe_code)]

use super::arena::Arena;
use super::control::Control;
use super::layout::{RUNS, VERSION, answer, arena, control, slot, state};
use super::link;
use super::timing::Arenas;
use core::sync::atomic::{AtomicU64, Ordering::*};

/// How long an exiting process waits for its private arena to be read.
const EXIT_PATIENCE_NANOS: u64 = 250_000_000;

#[repr(C, align(64))]
struct Block([AtomicU64; control::WORDS]);

/// The tool finds this by its section, which stripping leaves in place.
#[used]
#[unsafe(link_section = ".flat.control")]
static BLOCK: Block = {
    let mut words = [const { AtomicU64::new(0) }; control::WORDS];
    words[control::MAGIC] = AtomicU64::new(control::MAGIC_VALUE);
    words[control::VERSION] = AtomicU64::new(VERSION);
    words[control::SIZE] = AtomicU64::new(control::WORDS as u64);
    Block(words)
};

#[inline(always)]
pub(crate) fn own_control() -> Control<'static> {
    Control(&BLOCK.0)
}

#[repr(C, align(64))]
struct PrivateArenas([[AtomicU64; arena::PRIVATE_WORDS]; RUNS]);

/// Zeroes that take no memory until a run needs them. Using them takes no system call.
static PRIVATE: PrivateArenas =
    PrivateArenas([const { [const { AtomicU64::new(0) }; arena::PRIVATE_WORDS] }; RUNS]);

pub(super) fn private_arena(run: usize) -> Arena<'static> {
    Arena(&PRIVATE.0[run % RUNS])
}

#[derive(Clone, Copy)]
pub(crate) struct ThisProcess;

impl Arenas<'static> for ThisProcess {
    #[inline(always)]
    fn connect(self, run: usize) -> Option<&'static [AtomicU64]> {
        self.current(run).or_else(|| link::connect(run))
    }

    fn provisional(self, run: usize) -> &'static [AtomicU64] {
        private_arena(run).0
    }

    #[inline(always)]
    fn current(self, run: usize) -> Option<&'static [AtomicU64]> {
        match own_control().slot(run, slot::STATE).load(Acquire) {
            state::SHARED => link::shared_arena(run),
            state::PRIVATE => Some(private_arena(run).0),
            _ => None,
        }
    }
}

/// Before the program's own constructors, so that their calls count.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static ON_START: extern "C" fn() = on_start;

/// After the program's own destructors.
#[used]
#[unsafe(link_section = ".fini_array.00100")]
static ON_EXIT: extern "C" fn() = on_exit;

extern "C" fn on_start() {
    // SAFETY: the handlers neither allocate nor lock, so they are safe around any fork.
    unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_fork_child)) };
    link::join_runs_in_environment();
    // Last, since from here on a tool may arm a slot.
    BLOCK.0[control::PRIVATE_ARENAS]
        .store((&raw const PRIVATE).expose_provenance() as u64, Release);
}

/// A child that inherits a shared arena needs no handshake, and may end in any way.
extern "C" fn before_fork() {
    for run in (0..RUNS).filter(|run| own_control().is_open(*run)) {
        ThisProcess.connect(run);
    }
}

extern "C" fn in_fork_child() {
    crate::hooks::leave_behind();
    for run in 0..RUNS {
        let field = |field| own_control().slot(run, field);
        if field(slot::RUN).load(Relaxed) == 0 {
            continue;
        }
        field(slot::EPOCH).fetch_add(1, Relaxed);
        field(slot::KNOWN_AS).store(0, Relaxed);
        let private = private_arena(run);
        let arena = ThisProcess.current(run).map_or(private, Arena);
        if arena.get(arena::FLAGS) & arena::FLAG_NO_DESCENDANTS != 0 {
            own_control().set_gate(run, false);
        }
        if !own_control().is_open(run) {
            continue;
        }
        // This copy holds the parent's counts.
        if has_private_figures(run) {
            let used = private.get(arena::USED) as usize;
            private.0.iter().take(used).skip(arena::USED).for_each(|word| word.store(0, Relaxed));
            private.add(arena::USED, arena::FIRST_BLOCK as u64);
        }
        if field(slot::STATE).load(Relaxed) != state::SHARED {
            field(slot::ANSWER).store(0, Relaxed);
            field(slot::STATE).store(state::PRIVATE, Release);
        }
    }
}

fn has_private_figures(run: usize) -> bool {
    private_arena(run).get(arena::USED) > arena::FIRST_BLOCK as u64
}

/// The tool must be able to tell an exit from an `exec`. A private arena dies with the process, so
/// the tool also gets a moment to read it.
extern "C" fn on_exit() {
    for run in (0..RUNS).filter(|run| own_control().is_open(*run)) {
        let field = |field| own_control().slot(run, field);
        let shared =
            link::shared_arena(run).filter(|_| field(slot::STATE).load(Acquire) == state::SHARED);
        if let Some(words) = shared.filter(|_| field(slot::KNOWN_AS).load(Relaxed) != 0) {
            Arena(words).add(arena::FAREWELLS, 1);
        }
        let is_awaited = shared.is_none() && field(slot::KNOWN_AS).load(Relaxed) != 0;
        if is_awaited || has_private_figures(run) {
            field(slot::EXITING).store(1, Release);
            link::wait_for(run, own_control().now(), EXIT_PATIENCE_NANOS, || {
                field(slot::ANSWER).load(Acquire) == answer::READ
            });
        }
    }
}
