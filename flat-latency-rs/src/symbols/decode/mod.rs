//! Machine code, reduced to what decides where a probe may go and where a call ends.

mod aarch64;
mod body;
mod callers;
mod code;
mod frames;
mod function_sites;
mod go;
pub(crate) mod patching;
mod prologue;
#[cfg(test)]
mod tests;
mod thread_ids;
mod x86;

pub(crate) use callers::{CallSite, Callers};
pub(crate) use code::{Code, Reserved};
pub(crate) use function_sites::{FunctionSites, choices};
pub(crate) use go::{GoFrame, goroutine_list};
pub(crate) use prologue::Spills;
pub(crate) use thread_ids::{ThreadId, ThreadIds, knows_goroutine, moves_thread_pointer};

use crate::model::cost::TrapCost;
use sdt_reader::Architecture;

/// An address in one of the files that were searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Location {
    pub file: usize,
    pub address: u64,
}

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CodeSite {
    pub file: usize,
    pub address: u64,
    pub cost: TrapCost,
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
    /// A jump through an element of the array at this address: labels, or else functions.
    JumpIndexed(u64),
    /// A jump to a sum, or one that is exempt from landing checks. That is a `switch` if there is a table.
    Switch,
    /// Any other jump through a pointer: a tail call, or a computed `goto`.
    JumpUnknown,
    Trap,
}

#[derive(Clone, Copy, Debug)]
struct Instruction {
    address: u64,
    length: u8,
    flow: Flow,
    /// `None` if the kernel refuses to probe it, or would get it wrong.
    cost: Option<TrapCost>,
    /// It may change the stack pointer, or the register that holds the return address.
    moves_stack: bool,
    /// It changes no argument and not the stack pointer: `endbr64`, `bti`, a NOP.
    is_hint: bool,
    /// An indirect branch may have to land on it: `endbr64`, `bti`, `paciasp`.
    is_landing: bool,
    /// An address that it reads or takes, relative to itself.
    reads: Option<u64>,
    /// An address that it may put in a register or in memory.
    takes: Option<u64>,
}

impl Instruction {
    fn place(&self, file: usize) -> Option<CodeSite> {
        Some(CodeSite { file, address: self.address, cost: self.cost? })
    }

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
