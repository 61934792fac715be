//! The code for aarch64.

mod inspection;
mod stubs;

pub(super) use inspection::{QuickHooks, is_self_contained, stack_bytes};

use super::PAGE;
use std::ops::Range;

/// What a uprobe writes over an instruction.
pub(in crate::engine::patch) const BREAKPOINT: &[u8] = &0xd420_00a0_u32.to_le_bytes();
/// What a stub puts on the stack before it enters a thunk, apart from the red zone.
pub(super) const STUB_STACK_BYTES: i64 = 48;
/// How far a jump leads, either way.
pub(in crate::engine::patch) const REACH: u64 = 1 << 27;
/// A NOP and a return.
pub(in crate::engine::patch) const EMPTY_FUNCTION: &[u8] =
    &[0x1f, 0x20, 0x03, 0xd5, 0xc0, 0x03, 0x5f, 0xd6];
/// Its two windows, and the offset of its return.
pub(in crate::engine::patch) const EMPTY_WINDOWS: ([Range<u64>; 2], u64) = ([0..4, 4..8], 4);

/// Four of these are no instruction.
pub(super) const TRAP: u8 = 0;
const B: u32 = 0x1400_0000;
const BL: u32 = 0x9400_0000;
const ADR: u32 = 0x1000_0000;
const ADRP: u32 = 0x9000_0000;

/// A `b` or an `adrp` that names an address in the file.
#[derive(Clone, Copy)]
pub(super) struct Relocation {
    pub offset: usize,
    /// The instruction, with a distance of 0.
    word: u32,
    pub target: u64,
}

impl Relocation {
    /// Whether its target must be within [`REACH`].
    pub fn is_near(&self) -> bool {
        self.word == B
    }

    /// Fills it in, for `bytes` at the address `start`. `None` if the target is too far.
    pub fn apply(&self, bytes: &mut [u8], start: u64, bias: u64) -> Option<()> {
        let word = aim(self.word, start + self.offset as u64, self.target.wrapping_add(bias))?;
        bytes[self.offset..][..4].copy_from_slice(&word.to_le_bytes());
        Some(())
    }
}

/// Gives a `b`, `bl` or `adrp` at the address `from` its distance, if that fits.
fn aim(word: u32, from: u64, to: u64) -> Option<u32> {
    let field = |distance: i64, bits: u32| {
        let low = distance as u32 & ((1 << bits) - 1);
        (signed(low, bits) == distance).then_some(low)
    };
    if word & 0x9f00_0000 != ADRP {
        return Some(word | field(to.wrapping_sub(from) as i64 / 4, 26)?);
    }
    let pages = field((to / PAGE).wrapping_sub(from / PAGE) as i64, 21)?;
    Some(word | (pages & 3) << 29 | pages >> 2 << 5)
}

/// The low `bits` bits of `field`, as a signed number.
fn signed(field: u32, bits: u32) -> i64 {
    i64::from((field << (32 - bits)) as i32 >> (32 - bits))
}

/// An instruction, as far as its own address matters to it.
enum Form {
    /// `b` or `bl`, by this distance.
    Jump(i64),
    Call(i64),
    /// A conditional jump. `distance_bits` marks the field that holds its distance.
    Branch {
        distance: i64,
        distance_bits: u32,
    },
    /// `adr` or `adrp`. The second counts in pages.
    Address(i64),
    Page(i64),
    /// `br`, `blr` or `ret`, in any form.
    ThroughRegister,
    Other,
}

impl Form {
    fn of(word: u32) -> Self {
        let branch = |bits| Self::Branch {
            distance: 4 * signed(word >> 5, bits),
            distance_bits: ((1 << bits) - 1) << 5,
        };
        let address = signed(word >> 5, 19) << 2 | i64::from(word >> 29 & 3);
        match word {
            _ if word & 0xfc00_0000 == B => Self::Jump(4 * signed(word, 26)),
            _ if word & 0xfc00_0000 == BL => Self::Call(4 * signed(word, 26)),
            _ if word & 0xff00_0000 == 0x5400_0000 || word & 0x7e00_0000 == 0x3400_0000 => {
                branch(19)
            }
            _ if word & 0x7e00_0000 == 0x3600_0000 => branch(14),
            _ if word & 0x9f00_0000 == ADR => Self::Address(address),
            _ if word & 0x9f00_0000 == ADRP => Self::Page(address),
            _ if word & 0xfe00_0000 == 0xd600_0000 => Self::ThroughRegister,
            _ => Self::Other,
        }
    }
}

/// The jump that takes exactly these addresses, if one reaches `to`.
pub(super) fn jump(place: Range<u64>, to: u64) -> Option<Vec<u8>> {
    Some(aim(B, place.start, to)?.to_le_bytes().into())
}

/// Where the [`jump`] at `address` leads, with which these bytes start.
pub(super) fn destination(address: u64, bytes: [u8; 8]) -> u64 {
    address.wrapping_add_signed(4 * signed(u64::from_le_bytes(bytes) as u32, 26))
}

pub(in crate::engine::patch) fn can_read_thread_pointer() -> bool {
    true
}
