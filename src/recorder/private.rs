//! Private arenas, through which the first release's `flat-probe` records a running program.
//!
//! That tool knows no capability. It arms a slot of the block that it finds in the file, and reads
//! the slot's private arena through `/proc/PID/mem`.

use super::home::{ThisProcess, own_control};
use super::process::wait_for_answer;
use core::sync::atomic::Ordering::*;
use flat_recorder::arena::Arena;
use flat_recorder::control::Control;
use flat_recorder::host::Host;
use flat_recorder::layout::{RUNS, arena, control, slot, state};

/// The slot's arena, if it is a private one.
pub(super) fn arena_of(run: usize) -> Option<Arena<'static>> {
    let present = own_control().slot(run, slot::STATE).load(Acquire);
    if !matches!(present, state::ARMED | state::PRIVATE) {
        return None;
    }
    ThisProcess.arena(run).map(Arena)
}

/// That tool would write to a block that is not the home, where nothing looks, and report no calls.
/// A block whose slots are all taken makes it refuse, or use the perf engine.
pub(super) fn turn_first_tool_away(block: Control) {
    for run in 0..RUNS {
        block.set_enabled(run, true);
    }
    // It passes over a block in which this is zero, and never follows the address of a full one.
    block.0[control::PRIVATE_ARENAS].store(1, Release);
}

/// The child of a fork has a copy of the arena, with its parent's counts in it.
pub(super) fn start_afresh(run: usize, copy: Arena) {
    let home = own_control();
    if copy.get(arena::FLAGS) & arena::FLAG_NO_DESCENDANTS != 0 {
        home.set_enabled(run, false);
    }
    if home.is_enabled(run) && copy.has_figures() {
        copy.clear_figures();
    }
    home.slot(run, slot::ANSWER).store(0, Relaxed);
}

/// The arena dies with the process, so the tool gets a moment to read it.
pub(super) fn hand_over(run: usize, arena: Arena) {
    let home = own_control();
    if home.slot(run, slot::KNOWN_AS).load(Relaxed) != 0 || arena.has_figures() {
        home.slot(run, slot::EXITING).store(1, Release);
        wait_for_answer(run, arena, ThisProcess.now(), state::PRIVATE_READ);
    }
}
