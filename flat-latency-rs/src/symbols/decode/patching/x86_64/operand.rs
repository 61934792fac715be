//! The operand of a jump through memory.

use super::{Code, decode_fully};
use iced_x86::{OpKind, Register};

const REX_WIDE: u8 = 0x48;
const LEA: u8 = 0x8d;
const RDX: u8 = 2;

/// An address that is made of general registers and a constant, as an instruction encodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MemoryOperand {
    /// The bits of the REX prefix that belong to the base and the index.
    extensions: u8,
    /// What follows the opcode.
    bytes: [u8; 6],
    length: u8,
}

impl MemoryOperand {
    /// `None` unless the operand means the same in a stub.
    pub fn of_jump(code: &Code, address: u64) -> Option<Self> {
        let raw = decode_fully(code, address..code.extent(address)?.end).next()?;
        let bytes = code.bytes(address..raw.next_ip())?;
        let is_plain = |register: Register| {
            register == Register::None || register.is_gpr64() && register != Register::RSP
        };
        let is_usable = raw.is_jmp_near_indirect()
            && raw.op0_kind() == OpKind::Memory
            && !matches!(raw.segment_prefix(), Register::FS | Register::GS)
            && is_plain(raw.memory_base())
            && is_plain(raw.memory_index());
        let opcode = bytes.iter().position(|byte| *byte == 0xff).filter(|_| is_usable)?;
        let rex = bytes[..opcode].last().filter(|byte| **byte & 0xf0 == 0x40);
        let (rest, mut copy) = (&bytes[opcode + 1..], [0; 6]);
        copy.get_mut(..rest.len())?.copy_from_slice(rest);
        Some(Self {
            extensions: rex.map_or(0, |rex| rex & 3),
            bytes: copy,
            length: rest.len() as u8,
        })
    }

    /// The code of `lea rdx, OPERAND`.
    pub fn address_to_rdx(mut self) -> Vec<u8> {
        self.bytes[0] = self.bytes[0] & !(7 << 3) | RDX << 3;
        [&[REX_WIDE | self.extensions, LEA], &self.bytes[..self.length.into()]].concat()
    }
}
