//! The places at which a process is about to run `exec`.

use super::{Code, JUMP_BYTES, decode_fully};
use crate::symbols::decode::patching::waits::{MAX_DISTANCE, is_in_go_caller};
use iced_x86::{FlowControl, Mnemonic};
use std::ops::Range;

/// `mov eax, N`, for the numbers of `execve` and `execveat`.
const SETS_NUMBER: [[u8; 5]; 2] = [[0xb8, 59, 0, 0, 0], [0xb8, 66, 1, 0, 0]];
const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// The instructions that set the number of an `exec`. Each has room for a jump by itself, so the
/// file need not be searched for branches.
pub(crate) fn exec_sites(code: &Code) -> Vec<Range<u64>> {
    let text = code.binary.elf.section_range(".text").unwrap_or_default();
    let bytes = code.bytes(text.clone()).unwrap_or_default();
    let offsets = SETS_NUMBER.iter().flat_map(|pattern| memchr::memmem::find_iter(bytes, pattern));
    let is_exec = |offset: &usize| {
        let address = text.start + *offset as u64;
        let after = decode_fully(code, address..text.end).take(MAX_DISTANCE);
        let mut after = after.skip_while(|raw| raw.flow_control() == FlowControl::Next);
        let is_made = after.next().is_some_and(|raw| match raw.mnemonic() {
            Mnemonic::Syscall => true,
            Mnemonic::Call => code.binary.is_go() && is_in_go_caller(code, address),
            _ => false,
        });
        is_made
            && match code.extent(address) {
                Some(extent) => decode_fully(code, extent).any(|raw| raw.ip() == address),
                // Stripped musl shows no functions. These seven bytes are nothing else.
                None => bytes[offset + JUMP_BYTES as usize..].starts_with(&SYSCALL),
            }
    };
    let addresses = offsets.filter(is_exec).map(|offset| text.start + offset as u64);
    addresses.map(|address| address..address + JUMP_BYTES).collect()
}
