//! What patching must know of aarch64's instructions.

use super::waits::{MAX_DISTANCE, is_in_go_caller};
use super::{Code, Mobility, Targets};
use crate::symbols::decode::aarch64::{
    STACK_POINTER, decode, is_bti, is_exclusive, is_literal_load, is_part_of_copy,
    sets_stack_pointer, signed,
};
use crate::symbols::decode::body::Body;
use crate::symbols::decode::{Flow, Instruction};
use std::ops::Range;

pub(crate) const JUMP_BYTES: u64 = 4;
pub(super) const SHORT_JUMP_BYTES: u64 = JUMP_BYTES;
/// A call leaves the stack pointer as it is.
pub(crate) const RETURN_ADDRESS_BYTES: i64 = 0;
/// What a stub and the recorder take at most. The engine checks the injected code against this.
pub(crate) const HOOK_STACK_BYTES: i64 = 512;

const SVC: u32 = 0xd400_0001;
/// `ldr x16, [x28, #16]`, with which most Go functions begin.
const LOAD_STACK_LIMIT: u32 = 0xf940_0b90;
/// A prologue has no more instructions than this.
const PROLOGUE: usize = 12;

/// No jump here takes its destination from memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MemoryOperand {}

impl MemoryOperand {
    pub fn of_jump(_: &Code, _: u64) -> Option<Self> {
        None
    }
}

fn words<'a>(code: &Code<'a>, addresses: Range<u64>) -> impl Iterator<Item = u32> + use<'a> {
    code.bytes(addresses).unwrap_or_default().as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

fn word_of(code: &Code, instruction: &Instruction) -> u32 {
    words(code, instruction.address..instruction.end()).next().unwrap_or(0)
}

#[derive(Default)]
pub(super) struct Inspector {}

impl Inspector {
    pub fn mobility(&mut self, code: &Code, instruction: Range<u64>) -> Mobility {
        let bytes = code.bytes(instruction.clone()).unwrap_or_default();
        let Some(decoded) = decode(bytes, instruction.start).next() else { return Mobility::Fixed };
        let word = word_of(code, &decoded);
        // `b.al` and `b.nv` always jump, which a stub would not expect of a condition.
        let is_always_taken = word & 0xff00_000e == 0x5400_000e;
        // A call would leave the new address in a register, and so would a signal in a system call.
        if matches!(decoded.flow, Flow::Call(_) | Flow::Trap)
            || is_always_taken
            || is_bti(word)
            || is_literal_load(word)
            || is_exclusive(word)
            || is_part_of_copy(word)
        {
            return Mobility::Fixed;
        }
        let is_scalar_access = word & 0x0a00_0000 == 0x0800_0000;
        let is_vector_access = word & 0x9e00_0000 == 0x8400_0000;
        let is_cache_operation = word & 0xfff8_0000 == 0xd508_0000;
        let is_always_mapped =
            word >> 5 & 31 == STACK_POINTER || word == LOAD_STACK_LIMIT && code.binary.is_go();
        if is_scalar_access && !is_always_mapped || is_vector_access || is_cache_operation {
            Mobility::MayFault
        } else {
            Mobility::Free
        }
    }
}

impl Targets {
    /// Adds what these pieces of code lead to, as far as that lies in `span`.
    pub(super) fn add_named_in(&mut self, code: &Code, pieces: Vec<Range<u64>>, span: &Range<u64>) {
        for piece in pieces {
            let mut has_switch = false;
            for instruction in decode(code.bytes(piece.clone()).unwrap_or_default(), piece.start) {
                has_switch |= instruction.flow == Flow::Switch;
                let callee = if let Flow::Call(callee) = instruction.flow { callee } else { None };
                let named = [instruction.target(), callee, instruction.takes];
                self.addresses.extend(named.into_iter().flatten().filter(|it| span.contains(it)));
            }
            // Its tables come in many forms, and are not read.
            if has_switch {
                self.addresses.extend(piece.step_by(JUMP_BYTES as usize));
            }
        }
    }
}

/// Whether the Go function at these addresses checks that its frame fits.
pub(super) fn checks_stack(code: &Code, function: Range<u64>) -> bool {
    words(code, function).take(PROLOGUE).any(|word| word == LOAD_STACK_LIMIT)
}

/// The frame of a Go function.
pub(super) fn frame_bytes(code: &Code, function: Range<u64>) -> i64 {
    let growth = |word: u32| match word {
        // `str x30, [sp, #-N]!`
        _ if word & 0xffe0_0fff == 0xf800_0ffe => -signed(word >> 12, 9),
        // `sub x20, sp, #N`, for a larger frame.
        _ if word & 0xff80_03ff == 0xd100_03f4 => {
            i64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1))
        }
        _ => 0,
    };
    words(code, function).take(PROLOGUE).map(growth).sum()
}

/// By how much it lowers the stack pointer, if an entry's hook may come after it. The return address
/// must still be in its register there.
pub(super) fn growth_before_entry(_: &Code, instruction: &Instruction) -> Option<i64> {
    (!instruction.moves_stack).then_some(0)
}

pub(super) fn makes_calls(code: &Code, body: &Body) -> bool {
    body.instructions().any(|it| matches!(it.flow, Flow::Call(_)) && word_of(code, it) != SVC)
}

/// Whether its callees have the same stack pointer as itself, since it keeps its return address in
/// another register.
pub(super) fn calls_without_frame(code: &Code, body: &Body) -> bool {
    makes_calls(code, body) && !body.instructions().any(|it| sets_stack_pointer(word_of(code, it)))
}

/// The instructions that set the number of an `exec`.
pub(crate) fn exec_sites(code: &Code) -> Vec<Range<u64>> {
    let text = code.binary.elf.section_range(".text").unwrap_or_default();
    let is_exec = |&(address, word): &(u64, u32)| {
        // `mov`, of either width, with the number of `execve` or `execveat`.
        if word & 0x7fe0_0000 != 0x5280_0000 || !matches!(word >> 5 & 0xffff, 221 | 281) {
            return false;
        }
        let after = decode(code.bytes(address..text.end).unwrap_or_default(), address);
        let Some(call) = after.take(MAX_DISTANCE).find(|it| it.flow != Flow::Next) else {
            return false;
        };
        match (word & 31, call.flow) {
            (8, _) => word_of(code, &call) == SVC,
            (0, Flow::Call(_)) => code.binary.is_go() && is_in_go_caller(code, address),
            _ => false,
        }
    };
    let all = (text.start..).step_by(JUMP_BYTES as usize).zip(words(code, text.clone()));
    all.filter(is_exec).map(|(address, _)| address..address + JUMP_BYTES).collect()
}
