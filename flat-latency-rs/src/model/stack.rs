//! Stacks by name.

use super::event::{Event, Registers, Stack, Task};
use std::sync::Arc;

/// The most frames of a stack that is wanted whole.
pub(crate) const DEEPEST_STACK: usize = 96;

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

    /// Reads the stacks of a thread that went to sleep with these registers. It costs the thread
    /// nothing. `None` if that fails, or if too much time has gone into such readings.
    fn read_sleeper(&mut self, task: Task, registers: Registers) -> Option<LateStacks>;

    /// The same for the parked goroutine whose record is at this address.
    fn read_goroutine(&mut self, pid: u32, record: u64) -> Option<LateStacks>;

    /// What a descriptor stands for, and when that was read. It was open at the time `since`.
    fn read_descriptor(&mut self, task: Task, descriptor: u32, since: u64)
    -> Option<(String, u64)>;
}

/// Stacks that were read from outside. They are right only if their owner has not run before `read_at`.
pub(crate) struct LateStacks {
    pub user: Vec<Frame>,
    pub kernel: Vec<Frame>,
    pub read_at: u64,
}

/// Knows the source of some code. Asking may take seconds, so it waits until a result is made.
pub(crate) trait CodeOrigin: Send + Sync {
    /// For each address, the functions that are under way there, the innermost first.
    fn places(&self, addresses: &[u64]) -> Vec<Vec<SourcePlace>>;
}

/// A function, and how far it has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SourcePlace {
    /// `None` where the frame's label is the best name.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// An instruction in a file, or in what a process has compiled.
#[derive(Clone)]
pub(crate) struct Instruction {
    pub origin: Arc<dyn CodeOrigin>,
    pub address: u64,
}

impl Instruction {
    /// It is the same for all instructions of one origin, for as long as that is held.
    pub fn origin_id(&self) -> usize {
        Arc::as_ptr(&self.origin).addr()
    }
}

/// A function on a stack.
#[derive(Clone)]
pub(crate) struct Frame {
    /// The function's name, or else `FILE+0xOFFSET`.
    pub label: Arc<str>,
    /// Whether it is in the C library or another that implements locks, and whether it then has no name.
    pub is_runtime: bool,
    pub is_anonymous_runtime: bool,
    pub instruction: Option<Instruction>,
}

impl Frame {
    pub fn named(label: &str) -> Self {
        Self {
            label: label.into(),
            is_runtime: false,
            is_anonymous_runtime: false,
            instruction: None,
        }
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
