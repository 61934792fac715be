//! Reads the machine code of the recorder, to check it.

use super::{Form, signed};
use std::collections::HashSet;

const RET: u32 = 0xd65f_03c0;
/// Go's signal handlers expect the goroutine there at any moment.
const GOROUTINE: u32 = 28;

/// Every hook goes through a thunk here.
pub(in crate::engine::patch::code) struct QuickHooks;

impl QuickHooks {
    pub fn find(_: &[u8], _: impl Fn(&str) -> Option<u64>) -> Self {
        Self
    }
}

/// Whether the code refers to nothing outside itself, and uses only the general registers.
pub(in crate::engine::patch::code) fn is_self_contained(code: &[u8]) -> bool {
    let is_harmless = |(offset, bytes): (i64, &[u8; 4])| {
        let word = u32::from_le_bytes(*bytes);
        let is_inside = |distance: i64| (0..code.len() as i64).contains(&(offset + distance));
        match Form::of(word) {
            Form::Jump(distance)
            | Form::Call(distance)
            | Form::Address(distance)
            | Form::Branch { distance, .. } => is_inside(distance),
            Form::Page(_) => false,
            Form::ThroughRegister => word == RET,
            Form::Other => {
                let is_vector = word & 0x0400_0000 != 0 && word & 0x1c00_0000 != 0x1400_0000;
                let is_system_call = word & 0xffe0_0003 == 0xd400_0001;
                let is_literal_load = word & 0x3b00_0000 == 0x1800_0000;
                let is_pair = word & 0x3a00_0000 == 0x2800_0000;
                let has_goroutine =
                    word & 31 == GOROUTINE || is_pair && word >> 10 & 31 == GOROUTINE;
                !(is_vector || is_system_call || is_literal_load || has_goroutine)
            }
        }
    };
    (0..).step_by(4).zip(code.as_chunks().0).all(is_harmless)
}

/// The most stack that the code at `start` takes, along any path.
pub(in crate::engine::patch::code) fn stack_bytes(code: &[u8], start: u64) -> i64 {
    let (mut pending, mut seen, mut most) = (vec![(start as i64, 0)], HashSet::new(), 0);
    while let Some((offset, mut depth)) = pending.pop() {
        let word = code.get(offset as usize..).and_then(<[u8]>::first_chunk);
        let word = word.map_or(RET, |bytes| u32::from_le_bytes(*bytes));
        if !seen.insert(offset) || word == RET {
            continue;
        }
        depth += match word {
            _ if word >> 5 & 31 != 31 => 0,
            // `sub` and `add`, and then pairs and single registers that write their address back.
            _ if word & 0xffc0_001f == 0xd100_001f => i64::from(word >> 10 & 0xfff),
            _ if word & 0xffc0_001f == 0x9100_001f => -i64::from(word >> 10 & 0xfff),
            _ if word & 0xfe80_0000 == 0xa880_0000 => -8 * signed(word >> 15, 7),
            _ if word & 0xff20_0400 == 0xf800_0400 => -signed(word >> 12, 9),
            _ => 0,
        };
        most = most.max(depth);
        match Form::of(word) {
            Form::Jump(distance) => {
                pending.push((offset + distance, depth));
                continue;
            }
            Form::Branch { distance, .. } => pending.push((offset + distance, depth)),
            Form::Call(distance) => {
                most = most.max(depth + stack_bytes(code, (offset + distance) as u64))
            }
            _ => {}
        }
        pending.push((offset + 4, depth));
    }
    most
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::patch::code::injected::Injected;

    #[test]
    fn code_that_reaches_outside_or_uses_other_state_is_refused() {
        for is_scripted in [false, true] {
            assert!(is_self_contained(&Injected::get(is_scripted).unwrap().bytes));
        }
        // movi v0.2d, #0; str q0, [x0]; adrp x0, 0; svc #0; bl +8; mov x28, x0
        for word in
            [0x6f00_e400, 0x3d80_0000, 0x9000_0000, 0xd400_0001, 0x9400_0002, 0xaa00_03fc_u32]
        {
            assert!(!is_self_contained(&word.to_le_bytes()), "{word:x}");
        }
    }
}
