//! Where jumps can be written into code of this machine's architecture.
//!
//! On x86-64 a jump takes five bytes, and most instructions are shorter. So a [`Window`] of whole
//! instructions is moved out of the way. That is safe only if nothing leads into the middle of the
//! window, which takes a search of the whole file. On aarch64 every window is one instruction.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod edges;
mod go_stack;
mod islands;
mod outline;
mod targets;
mod waits;
mod windows;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as machine;
#[cfg(target_arch = "x86_64")]
use x86_64 as machine;

pub(crate) use edges::Edge;
pub(crate) use go_stack::has_room_for as go_stack_has_room;
pub(crate) use machine::{
    HOOK_STACK_BYTES, JUMP_BYTES, MemoryOperand, RETURN_ADDRESS_BYTES, exec_sites,
};
pub(crate) use outline::{Departure, Destination, FrameKind, Outline};
pub(super) use targets::Targets;
pub(crate) use waits::loader_site;
pub(crate) use windows::{Entry, Faults, Obstacle, Window, Windows};

use super::Code;

/// Whether an instruction does the same at another address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mobility {
    Free,
    /// It does the same unless it faults. No unwinder or runtime knows the new address.
    MayFault,
    Fixed,
}
