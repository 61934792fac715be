//! What happens when this copy of the crate is loaded and unloaded, and when the process forks.

#![allow(unsafe_code)]

use super::environment::{Ids, join_runs, process_id};
use super::home::{ThisProcess, has_moved_in, move_in, own_control};
use super::private;
use core::sync::atomic::Ordering::*;
use flat_recorder::arena::Arena;
use flat_recorder::clock::to_nanos;
use flat_recorder::host::Host;
use flat_recorder::layout::{EXIT_PATIENCE_NANOS, RUNS, arena, control, slot};

/// Before the program's own constructors, so that their calls count.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static ON_LOAD: extern "C" fn() = on_load;

/// After the program's own destructors.
#[used]
#[unsafe(link_section = ".fini_array.00100")]
static ON_UNLOAD: extern "C" fn() = on_unload;

/// The runs that are recording, each with its arena.
fn enabled_runs() -> impl Iterator<Item = (usize, Arena<'static>)> {
    (0..RUNS)
        .filter(|run| own_control().is_enabled(*run))
        .filter_map(|run| Some((run, Arena(ThisProcess.arena(run)?))))
        .filter(|(run, arena)| own_control().owns(*run, *arena))
}

extern "C" fn on_load() {
    // SAFETY: `errno` is this thread's own. The handlers neither allocate nor lock, so they are safe
    // around any fork.
    unsafe {
        let errno = *libc::__errno_location();
        libc::pthread_atfork(Some(before_fork), None, Some(in_fork_child));
        if move_in(join_runs) && own_control().0[control::USERS].fetch_add(1, AcqRel) == 0 {
            resume_runs();
        }
        *libc::__errno_location() = errno;
    }
}

/// Takes up the runs in a home that had no user. Meanwhile there was no fork handler, so this may
/// be a child of the process that a run knows.
fn resume_runs() {
    for (run, arena) in enabled_runs() {
        let field = |field| own_control().slot(run, field);
        if own_control().has_program(run) {
            field(slot::PID).store(process_id(), Relaxed);
        }
        let known_as = field(slot::KNOWN_AS).load(Relaxed);
        if known_as != 0 && Ids::read().is_none_or(|ids| ids.process != known_as) {
            part_from_parent(run);
        } else if field(slot::HAS_LEFT).swap(0, Relaxed) != 0 {
            arena.add(arena::CLEAN_EXITS, u64::MAX);
        }
    }
}

/// Asking for a private arena tells the first release's tool that it is in use. That tool then looks
/// for forks at once, and warns of those that it may lose.
extern "C" fn before_fork() {
    for run in (0..RUNS).filter(|run| own_control().is_enabled(*run)) {
        private::arena_of(run);
    }
}

extern "C" fn in_fork_child() {
    crate::hooks::leave_behind();
    for run in 0..RUNS {
        if own_control().slot(run, slot::RUN).load(Relaxed) != 0 {
            // The child's one thread has the id of its process.
            own_control().slot(run, slot::PID).store(ThisProcess.thread_id().into(), Relaxed);
            part_from_parent(run);
        }
    }
}

fn follows_forks(run: usize) -> bool {
    own_control().slot(run, slot::FLAGS).load(Relaxed) & arena::FLAG_NO_DESCENDANTS == 0
}

/// A child goes on recording in its parent's arena, but the calls under way are the parent's.
fn part_from_parent(run: usize) {
    let home = own_control();
    home.slot(run, slot::EPOCH).fetch_add(1, Relaxed);
    for field in [slot::KNOWN_AS, slot::IS_KEEPER, slot::HAS_LEFT] {
        home.slot(run, field).store(0, Relaxed);
    }
    if let Some(copy) = private::arena_of(run) {
        private::start_afresh(run, copy);
    } else if !follows_forks(run) {
        home.set_enabled(run, false);
    }
}

/// Runs at exit and at `dlclose`. An `exec` or a crash skips it, which is how the tool tells them apart.
extern "C" fn on_unload() {
    if !has_moved_in() || own_control().0[control::USERS].fetch_sub(1, AcqRel) != 1 {
        return;
    }
    for (run, arena) in enabled_runs() {
        if private::arena_of(run).is_some() {
            private::hand_over(run, arena);
            continue;
        }
        let field = |field| own_control().slot(run, field);
        if field(slot::KNOWN_AS).load(Relaxed) != 0 {
            field(slot::HAS_LEFT).store(1, Relaxed);
            arena.add(arena::CLEAN_EXITS, 1);
        }
        if field(slot::IS_KEEPER).load(Relaxed) != 0 {
            let start = ThisProcess.now();
            field(slot::EXITING).store(start, Release);
            wait_for_answer(run, arena, start, start);
        }
    }
}

/// The recorder's only wait. It spins, because sleeping takes a system call.
pub(super) fn wait_for_answer(run: usize, arena: Arena, start: u64, answer: u64) {
    let home = own_control();
    // The floor keeps the wait finite if the header has been overwritten.
    let tick = arena.get(arena::TICK).max(1 << 29);
    while home.slot(run, slot::ANSWER).load(Acquire) != answer
        && start < home.slot(run, slot::LEASE).load(Relaxed)
        && to_nanos(ThisProcess.now().saturating_sub(start), tick) < EXIT_PATIENCE_NANOS
    {
        core::hint::spin_loop();
    }
}
