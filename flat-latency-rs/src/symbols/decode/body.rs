//! A function's instructions, with those of the parts that the compiler split off.

use super::{Code, Flow, Instruction};
use std::ops::Range;

/// Far more than a compiler makes. Hand-written code can chain any number.
const MAX_PARTS: usize = 64;

pub(super) struct Body {
    /// The first holds the address that the body was found from.
    pub parts: Vec<BodyPart>,
    /// Whether every instruction is there.
    pub is_whole: bool,
}

pub(super) struct BodyPart {
    pub extent: Range<u64>,
    /// The instructions are sorted by address.
    pub instructions: Vec<Instruction>,
}

impl Body {
    /// The body that `address` is in. A cold part is known by its name, since only an exception may
    /// lead there, or by a jump that takes the function's frame along.
    pub fn around(code: &Code, address: u64) -> Option<Self> {
        let start = code.extent(address)?.start;
        let mut body = Self { parts: Vec::new(), is_whole: true };
        let mut pending = Vec::from_iter(code.cold_parts(start).chain([address]));
        while let Some(address) = pending.pop() {
            if body.contains(address) {
                continue;
            }
            let Some(extent) = code.extent(address).filter(|_| body.parts.len() < MAX_PARTS) else {
                body.is_whole = false;
                continue;
            };
            let (instructions, is_whole) = code.instructions(&extent, address);
            body.is_whole &= is_whole;
            pending.extend(instructions.iter().filter_map(Instruction::target).filter(|target| {
                !extent.contains(target)
                    && code.stub_slot(*target).is_none()
                    && code.frames().is_live(*target)
            }));
            body.parts.push(BodyPart { extent, instructions });
        }
        Some(body)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.extent.contains(&address))
    }

    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.parts.iter().flat_map(|part| &part.instructions)
    }

    /// Whether `part.instructions[index]`, a jump through a pointer, is known to stay in the body.
    pub fn keeps_jump(&self, code: &Code, part: &BodyPart, index: usize) -> bool {
        let jump = &part.instructions[index];
        let is_label = |address| self.contains(address) && address != self.parts[0].extent.start;
        match jump.flow {
            Flow::Switch => true,
            Flow::JumpIndexed(table) if code.constant(table).is_some_and(is_label) => true,
            _ => {
                // Some compilers do not describe their epilogues, so the frame only seems live there.
                let mut block = part.instructions[..index]
                    .iter()
                    .rev()
                    .take_while(|instruction| instruction.flow == Flow::Next);
                !block.any(|instruction| instruction.moves_stack)
                    && code.frames().is_live(jump.address)
            }
        }
    }
}
