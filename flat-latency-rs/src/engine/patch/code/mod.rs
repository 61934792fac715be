//! The machine code that goes into a process: the recorder, and a stub for each window.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod image;
mod injected;
mod patches;
mod stubs;
mod words;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as machine;
#[cfg(target_arch = "x86_64")]
use x86_64 as machine;

pub(super) use image::{Image, Placement};
pub(super) use injected::Injected;
pub(super) use machine::{
    BREAKPOINT, EMPTY_FUNCTION, EMPTY_WINDOWS, REACH, can_read_thread_pointer,
};
pub(super) use patches::Patch;
pub(super) use words::{Word, Words};

use crate::symbols::decode::patching::MemoryOperand;
use flat_recorder::patch::layout::Site;

pub(super) const PAGE: u64 = 4096;

/// What a stub does before one of its instructions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hook {
    pub event: Event,
    /// Its addresses are the file's, and it has no home yet.
    pub site: Site,
    /// How far above the stack pointer the frame's return address is.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    pub frame_offset: i64,
    /// Whether it runs after the instruction instead, on the way to the next.
    pub is_trailing: bool,
    /// Go keeps nothing below the stack pointer, and has little room there.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    pub has_red_zone: bool,
    /// Whether calls that are not timed should be told by the jump filter.
    pub is_filtered: bool,
    /// What it collects, in a run that has a program.
    pub words: Words,
}

impl Hook {
    pub fn new(event: Event, site: Site, has_red_zone: bool) -> Self {
        let words = Words::default();
        Self {
            event,
            site,
            frame_offset: 0,
            is_trailing: false,
            has_red_zone,
            is_filtered: false,
            words,
        }
    }

    /// The thunk that takes its words, if it is one of those.
    fn thunk_with_words(&self, injected: &Injected) -> Option<&'static str> {
        match self.event {
            _ if !injected.is_scripted => None,
            Event::Point => Some("point"),
            Event::Enter => Some("enter"),
            Event::Exit => Some("exit"),
            Event::Returned => Some("returned"),
            _ => None,
        }
    }
}

/// The hooks of one instruction run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Returned,
    /// The thread waits for the tool, with this request.
    Wait(u64),
    /// A place is passed that has no end of its own. A count needs no script.
    Point,
    Count,
    Enter,
    /// On a conditional jump, the rest run only if it is taken.
    Exit,
    Jump(JumpTarget),
    /// It enters the function with this number in the middle.
    Join(u32),
    /// It goes back to its function's entry, and skips the hooks there.
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum JumpTarget {
    /// The patched function with this number.
    Function(u32),
    /// One of several patched functions.
    Import,
    Unpatched,
    /// Wherever the instruction's operand leads.
    Operand,
    /// Wherever a later jump leads that stays in place, since reading this may fault.
    InMemory(MemoryOperand),
}
