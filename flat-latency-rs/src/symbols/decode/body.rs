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

    /// The first instruction after the landing, if there is one.
    pub fn first_instruction(&self) -> u64 {
        let BodyPart { extent, instructions } = &self.parts[0];
        instructions.first().filter(|first| first.is_landing).map_or(extent.start, Instruction::end)
    }

    /// Whether `part.instructions[index]`, a jump through a pointer, is known to stay in the body,
    /// and not to pass its entry again.
    pub fn keeps_jump(&self, code: &Code, part: &BodyPart, index: usize) -> bool {
        let jump = &part.instructions[index];
        let labels = match jump.flow {
            Flow::Switch => self.labels_of_switches(code),
            Flow::JumpIndexed(table) => {
                code.addresses_at(table).take_while(|it| self.contains(*it)).collect()
            }
            _ => Vec::new(),
        };
        let is_entry =
            |label: &u64| [self.parts[0].extent.start, self.first_instruction()].contains(label);
        if !labels.is_empty() && !labels.iter().any(is_entry) {
            return true;
        }
        // Some compilers do not describe their epilogues, so the frame only seems live there.
        let mut block =
            part.instructions[..index].iter().rev().take_while(|it| it.flow == Flow::Next);
        !block.any(|instruction| instruction.moves_stack) && code.frames().is_live(jump.address)
    }

    /// The labels that it takes, which offsets may count from, and those of its tables of offsets.
    fn labels_of_switches(&self, code: &Code) -> Vec<u64> {
        let mut labels = Vec::new();
        for taken in self.instructions().filter_map(|it| it.takes) {
            if self.contains(taken) && taken != self.parts[0].extent.start {
                labels.push(taken);
            } else {
                let targets =
                    code.offsets_at(taken).map(|offset| taken.wrapping_add_signed(offset));
                labels.extend(targets.take_while(|target| self.contains(*target)));
            }
        }
        labels
    }
}
