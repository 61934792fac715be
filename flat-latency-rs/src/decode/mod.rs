//! Machine code, reduced to what decides where a probe may go and where a call ends.

mod aarch64;
mod code;
mod exits;
mod leaf;
#[cfg(test)]
mod tests;
mod x86;

pub(crate) use code::Code;
pub(crate) use exits::{Anatomy, Place};

use sdt_reader::Architecture;

/// What a probe on an instruction costs, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Cost {
    /// The kernel turns the long NOP into a call.
    TrapFree,
    /// The kernel's return trampoline.
    Trampoline,
    /// One trap: the kernel does the instruction's work itself.
    Emulated,
    /// Two traps: the instruction is single-stepped elsewhere.
    Stepped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flow {
    Next,
    /// A call, to this address if it is direct, or a system call.
    Call(Option<u64>),
    Return,
    Jump(u64),
    Branch(u64),
    /// A jump through the pointer at this address.
    JumpThrough(u64),
    /// A jump through a register: a `switch`, or a tail call to somewhere unknown.
    JumpUnknown,
    Trap,
}

/// What an instruction does with the stack, in as much detail as [`leaf`] needs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum StackUse {
    None,
    /// Adds this to the stack pointer.
    Moves(i64),
    /// Accesses memory, or forms an address, that ends this far above the stack pointer.
    Reaches(i64),
    /// Copies the stack pointer to the frame pointer.
    SetsFrame,
    /// As `Reaches`, from the frame pointer.
    ReachesFromFrame(i64),
    /// Anything else.
    Opaque,
}

#[derive(Clone, Copy, Debug)]
struct Instruction {
    address: u64,
    length: u8,
    flow: Flow,
    /// `None` if the kernel refuses to probe it, or would get it wrong.
    cost: Option<Cost>,
    stack: StackUse,
    /// It changes no argument and not the stack pointer: `endbr64`, `bti`, a NOP.
    is_hint: bool,
    /// An address that it reads or takes, relative to itself.
    reads: Option<u64>,
}

impl Instruction {
    fn end(&self) -> u64 {
        self.address + u64::from(self.length)
    }

    fn target(&self) -> Option<u64> {
        match self.flow {
            Flow::Jump(target) | Flow::Branch(target) => Some(target),
            _ => None,
        }
    }

    fn falls_through(&self) -> bool {
        matches!(self.flow, Flow::Next | Flow::Call(_) | Flow::Branch(_))
    }
}

/// Decodes from the start of `code`, which is at `address`, up to its end or to invalid bytes.
fn decode(
    architecture: Architecture,
    code: &[u8],
    address: u64,
) -> Box<dyn Iterator<Item = Instruction> + '_> {
    match architecture {
        Architecture::Aarch64 => Box::new(aarch64::decode(code, address)),
        _ => Box::new(x86::decode(code, address)),
    }
}
