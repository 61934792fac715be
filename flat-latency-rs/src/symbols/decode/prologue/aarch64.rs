//! The effects of aarch64's instructions.

use super::{Effect, Machine};
use crate::symbols::decode::aarch64::signed;

/// In most places other than an address, this number stands for zero.
const STACK_POINTER: u16 = 31;
pub(super) const MACHINE: Machine = Machine {
    stack_pointer: STACK_POINTER,
    frame_pointer: 29,
    arguments: &[0, 1, 2, 3, 4, 5, 6, 7],
    pushed: 0,
};

pub(super) fn effects(code: &[u8]) -> Vec<Effect> {
    let mut effects = Vec::new();
    for word in code.as_chunks().0.iter().copied().map(u32::from_le_bytes) {
        match word {
            // Hints, which include signing the return address.
            _ if word & 0xffff_f01f == 0xd503_201f => {}
            _ if word & 0x0a00_0000 == 0x0800_0000 => add_transfers(word, &mut effects),
            // Branches and system instructions.
            _ if word & 0x1c00_0000 == 0x1400_0000 => effects.push(Effect::Stop),
            _ => effects.extend(arithmetic(word)),
        }
    }
    effects
}

fn register(word: u32, shift: u32) -> u16 {
    (word >> shift & 31) as u16
}

fn arithmetic(word: u32) -> Option<Effect> {
    let (to, from) = (register(word, 0), register(word, 5));
    let constant = i64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
    Some(match word {
        _ if word & 0xff80_0000 == 0x9100_0000 => Effect::Add { to, from, amount: constant },
        _ if word & 0xff80_0000 == 0xd100_0000 => Effect::Add { to, from, amount: -constant },
        // Only a sum with an extended register, and a logical operation with a constant, can set it too.
        _ if to == STACK_POINTER
            && (word & 0x3fe0_0000 == 0x0b20_0000 || word & 0x1f80_0000 == 0x1200_0000) =>
        {
            Effect::Spoil(to)
        }
        _ if to == STACK_POINTER => return None,
        // `mov`, and `and` with 1 or 255, as a `bool` or a byte is copied.
        _ if word & 0x7fe0_ffe0 == 0x2a00_03e0 && register(word, 16) != STACK_POINTER => {
            Effect::Copy {
                to,
                from: register(word, 16),
                bytes: if word >> 31 == 1 { 8 } else { 4 },
            }
        }
        _ if matches!(word & 0xffff_fc00, 0x1200_0000 | 0x1200_1c00) => {
            Effect::Copy { to, from, bytes: 1 }
        }
        _ => Effect::Spoil(to),
    })
}

/// Loads and stores of one register or a pair, at a constant offset.
fn add_transfers(word: u32, effects: &mut Vec<Effect>) {
    let (base, is_vector, size) = (register(word, 5), word >> 26 & 1 == 1, word >> 30);
    let is_pair = word & 0x3800_0000 == 0x2800_0000;
    let bytes: u8 = match (is_pair, is_vector) {
        (true, true) => 4 << size,
        (true, false) => 4 << (size >> 1),
        (false, true) if word >> 23 & 1 == 1 => 16,
        (false, _) => 1 << size,
    };
    // The mode is 1 if the base is changed afterwards, and 3 if before.
    let (offset, mode) = match word {
        _ if is_pair => (signed(word >> 15, 7) * i64::from(bytes), word >> 23 & 3),
        _ if word & 0x3b00_0000 == 0x3900_0000 => {
            (i64::from(word >> 10 & 0xfff) * i64::from(bytes), 0)
        }
        _ if word & 0x3b20_0000 == 0x3800_0000 => (signed(word >> 12, 9), word >> 10 & 3),
        _ => return effects.push(Effect::Stop),
    };
    let is_load = word >> 22 & if is_pair || is_vector { 1 } else { 3 } != 0;
    let step = Effect::Add { to: base, from: base, amount: offset };
    // An epilogue starts here, and what it loads is of no interest.
    if mode == 1 {
        return effects.push(Effect::Stop);
    }
    let start = if mode == 3 { 0 } else { offset };
    if mode == 3 {
        effects.push(step);
    }
    for (shift, offset) in
        [(0, start), (10, start + i64::from(bytes))].into_iter().take(1 + usize::from(is_pair))
    {
        let general = Some(register(word, shift)).filter(|it| !is_vector && *it != STACK_POINTER);
        match general {
            from if !is_load => effects.push(Effect::Store { from, base, offset, bytes }),
            Some(to) => effects.push(Effect::Load { to, base, offset, bytes }),
            None => {}
        }
    }
}
