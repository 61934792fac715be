//! What instructions do to the stack.

use super::{Code, decode_fully};
use crate::symbols::decode::Instruction as Decoded;
use crate::symbols::decode::body::Body;
use crate::symbols::decode::go;
use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use std::ops::Range;

/// A prologue has no more instructions than this.
const PROLOGUE: usize = 12;

/// Whether the Go function at these addresses checks that its frame fits.
pub(in crate::symbols::decode::patching) fn checks_stack(
    code: &Code,
    function: Range<u64>,
) -> bool {
    decode_fully(code, function).take(PROLOGUE).any(|raw| is_stack_check(&raw))
}

/// The frame of a Go function, with the return address of a call that it makes.
pub(in crate::symbols::decode::patching) fn frame_bytes(code: &Code, function: Range<u64>) -> i64 {
    let prologue = decode_fully(code, function).take(PROLOGUE);
    let prologue = prologue.filter(|raw| raw.flow_control() == FlowControl::Next);
    8 + prologue.filter_map(|raw| stack_growth(&raw)).filter(|growth| *growth > 0).sum::<i64>()
}

/// By how much it lowers the stack pointer, if an entry's hook may come after it.
pub(in crate::symbols::decode::patching) fn growth_before_entry(
    code: &Code,
    instruction: &Decoded,
) -> Option<i64> {
    let raw = decode_fully(code, instruction.address..instruction.end()).next()?;
    stack_growth(&raw).filter(|_| !raw.is_string_instruction())
}

pub(in crate::symbols::decode::patching) fn makes_calls(_: &Code, body: &Body) -> bool {
    go::makes_calls(body)
}

/// Whether its callees have the same stack pointer as itself. Here every call pushes an address.
pub(in crate::symbols::decode::patching) fn calls_without_frame(_: &Code, _: &Body) -> bool {
    false
}

/// Whether it compares with the goroutine's stack limit, as most Go functions do first.
pub(super) fn is_stack_check(raw: &Instruction) -> bool {
    raw.mnemonic() == Mnemonic::Cmp
        && (raw.memory_base(), raw.memory_displacement64()) == (Register::R14, 16)
}

/// By how much it lowers the stack pointer, if that is known.
fn stack_growth(raw: &Instruction) -> Option<i64> {
    let sets_it = raw.op0_register().full_register() == Register::RSP;
    match raw.mnemonic() {
        Mnemonic::Sub if sets_it => raw.try_immediate(1).ok().map(|amount| amount as i64),
        Mnemonic::Add if sets_it => raw.try_immediate(1).ok().map(|amount| -(amount as i64)),
        Mnemonic::Cmp | Mnemonic::Test => Some(0),
        Mnemonic::Leave | Mnemonic::Enter | Mnemonic::Xchg => None,
        _ if sets_it => None,
        _ => Some(-i64::from(raw.stack_pointer_increment())),
    }
}
