//! What patching must know of x86-64's instructions.

mod exec_sites;
mod mobility;
mod operand;
mod references;
mod stack;

pub(crate) use exec_sites::exec_sites;
pub(super) use mobility::Inspector;
pub(crate) use operand::MemoryOperand;
pub(super) use stack::{
    calls_without_frame, checks_stack, frame_bytes, growth_before_entry, makes_calls,
};

use super::Code;
use iced_x86::{Decoder, DecoderOptions};
use std::ops::Range;

pub(crate) const JUMP_BYTES: u64 = 5;
pub(super) const SHORT_JUMP_BYTES: u64 = 2;
/// What a call puts on the stack.
pub(crate) const RETURN_ADDRESS_BYTES: i64 = 8;
/// What a stub and the recorder take at most. The engine checks the injected code against this.
pub(crate) const HOOK_STACK_BYTES: i64 = 384;

/// The instructions at these addresses, in full.
fn decode_fully<'a>(
    code: &Code<'a>,
    addresses: Range<u64>,
) -> impl Iterator<Item = iced_x86::Instruction> + use<'a> {
    let bytes = code.bytes(addresses.clone()).unwrap_or_default();
    let decoder = Decoder::with_ip(64, bytes, addresses.start, DecoderOptions::NONE);
    decoder.into_iter().take_while(|instruction| !instruction.is_invalid())
}
