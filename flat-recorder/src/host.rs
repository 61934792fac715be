//! What the recorder needs from the program that it runs in.

use crate::control::Control;
use crate::functions::Function;
use crate::layout::clock;
use crate::script::Program;
use crate::script::value::{Source, Value};
use core::sync::atomic::AtomicU64;

/// Provides the recorder's memory, and the one clock that takes a C library.
pub trait Host<'a>: Copy {
    fn control(self) -> Control<'a>;

    /// The arena of the run in this slot, if it has one.
    fn arena(self, run: usize) -> Option<&'a [AtomicU64]>;

    /// The monotonic clock in nanoseconds.
    fn monotonic(self) -> u64;

    /// The calling thread's id, without a system call.
    fn thread_id(self) -> u32;

    /// Finds or makes the function's binding in this program.
    fn bind(self, program: Program, function: &impl Function) -> Option<usize>;

    /// The time on the clock that the runs have chosen, in its own ticks.
    #[inline(always)]
    fn now(self) -> u64 {
        if self.control().clock() == clock::COUNTER {
            crate::clock::counter()
        } else {
            self.monotonic()
        }
    }
}

/// The arguments of an annotated call, or its result.
pub trait Arguments: Copy {
    /// `names` has the [`ARGUMENTS`](crate::script::layout::node::ARGUMENTS) of the function's binding.
    fn value(&self, source: Source, names: u64) -> Value<'_>;

    /// Whether the text matches a shell's glob.
    fn matches(glob: &[u8], text: &[u8]) -> bool;
}

impl Arguments for () {
    fn value(&self, _: Source, _: u64) -> Value<'_> {
        Value::MISSING
    }

    fn matches(_: &[u8], _: &[u8]) -> bool {
        false
    }
}
