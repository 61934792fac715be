//! The code for x86-64.

mod inspection;
mod stubs;
#[cfg(test)]
mod tests;

use inspection::QuickHook;
pub(super) use inspection::{QuickHooks, is_self_contained, stack_bytes};

use std::ops::Range;

/// What a debugger or a uprobe writes over the start of an instruction.
pub(in crate::engine::patch) const BREAKPOINT: &[u8] = &[TRAP];
/// What a stub puts on the stack before it enters a thunk, apart from the red zone.
pub(super) const STUB_STACK_BYTES: i64 = 32;
/// How far a jump leads, either way.
pub(in crate::engine::patch) const REACH: u64 = 1 << 31;
/// Two NOPs that each have room for a jump, and a return.
pub(in crate::engine::patch) const EMPTY_FUNCTION: &[u8] =
    &[0x0f, 0x1f, 0x44, 0, 0, 0x0f, 0x1f, 0x44, 0, 0, 0xc3];
/// Its two windows, and the offset of its return.
pub(in crate::engine::patch) const EMPTY_WINDOWS: ([Range<u64>; 2], u64) = ([0..5, 5..11], 10);

pub(super) const TRAP: u8 = 0xcc;
const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;

/// Four bytes that hold the distance to an address in the file.
#[derive(Clone, Copy)]
pub(super) struct Relocation {
    pub offset: usize,
    /// The offset that the distance counts from.
    from: usize,
    pub target: u64,
}

impl Relocation {
    /// Whether its target must be within [`REACH`].
    pub fn is_near(&self) -> bool {
        true
    }

    /// Fills it in, for `bytes` at the address `start`. `None` if the target is too far.
    pub fn apply(&self, bytes: &mut [u8], start: u64, bias: u64) -> Option<()> {
        let distance = distance(start + self.from as u64, self.target.wrapping_add(bias))?;
        bytes[self.offset..][..4].copy_from_slice(&distance.to_le_bytes());
        Some(())
    }
}

fn distance(from: u64, to: u64) -> Option<i32> {
    i32::try_from(to.wrapping_sub(from) as i64).ok()
}

/// The jump that takes exactly these addresses, if one reaches `to`.
pub(super) fn jump(place: Range<u64>, to: u64) -> Option<Vec<u8>> {
    let distance = distance(place.end, to)?;
    Some(match place.end - place.start {
        2 => vec![SHORT_JUMP, i8::try_from(distance).ok()? as u8],
        _ => [&[JUMP][..], &distance.to_le_bytes()].concat(),
    })
}

/// Where the [`jump`] at `address` leads, with which these bytes start.
pub(super) fn destination(address: u64, bytes: [u8; 8]) -> u64 {
    match bytes {
        [SHORT_JUMP, distance, ..] => address.wrapping_add_signed(2 + i64::from(distance as i8)),
        [_, a, b, c, d, ..] => {
            address.wrapping_add_signed(5 + i64::from(i32::from_le_bytes([a, b, c, d])))
        }
    }
}

/// Whether the kernel has switched `rdfsbase` on. Otherwise that would kill the target.
pub(in crate::engine::patch) fn can_read_thread_pointer() -> bool {
    const FSGSBASE: u64 = 2;
    static CAN: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| crate::os::sys::second_capabilities() & FSGSBASE != 0);
    *CAN
}
