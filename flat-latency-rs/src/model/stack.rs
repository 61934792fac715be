//! Stacks by name.

use super::event::{Event, Registers, Stack};
use std::sync::Arc;

/// Turns addresses into names. The real one opens the target's files, which the analysis may not do.
pub(crate) trait Symbolizer: Send {
    /// Follows what each process maps.
    fn observe(&mut self, event: &Event);

    /// At most `most` frames, innermost first. It ends early where the copy of the stack does.
    fn user_frames(&mut self, pid: u32, stack: &Stack, most: usize) -> Vec<Frame>;

    /// Returns the frames innermost first, as addresses where the kernel gives no names.
    fn kernel_frames(&mut self, stack: &Stack) -> Vec<Frame>;

    /// The static variable of a process that holds `address`.
    fn variable(&mut self, pid: u32, address: u64) -> Option<String>;

    /// The kernel's static variable that holds `address`.
    fn kernel_variable(&mut self, address: u64) -> Option<String>;
}

/// A function on a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    /// The function's name, or else `FILE+0xOFFSET`.
    pub label: Arc<str>,
    /// Whether it has no name, and is in the C library or another that implements locks.
    pub is_anonymous_runtime: bool,
}

impl Frame {
    pub fn named(label: &str) -> Self {
        Self { label: label.into(), is_anonymous_runtime: false }
    }
}

/// A user stack that is unwound only if it turns out to matter.
pub(crate) struct SavedStack {
    pid: u32,
    registers: Option<Registers>,
    bytes: Vec<u8>,
}

impl SavedStack {
    pub fn of(pid: u32, stack: &Stack) -> Self {
        Self { pid, registers: stack.registers, bytes: stack.user.to_vec() }
    }

    /// The names of at most `most` frames, innermost first.
    pub fn callers(&self, symbolizer: &mut dyn Symbolizer, most: usize) -> Vec<String> {
        let stack = Stack { registers: self.registers, user: &self.bytes, ..Stack::NONE };
        let frames = symbolizer.user_frames(self.pid, &stack, most);
        frames.iter().map(|frame| frame.label.to_string()).collect()
    }
}
