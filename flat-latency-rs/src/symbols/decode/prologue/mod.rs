//! What a function's first instructions put where in its frame.
//!
//! Unoptimised code says that a parameter is in the frame, but a probe fires before it is put there.
//! So these instructions are run on symbols, up to the first branch or call, to find its register.

mod aarch64;
mod x86;

use super::Code;
use flat_symbols::{Prologue, Word};
use sdt_reader::Architecture;
use std::collections::HashMap;

/// No prologue is longer, even for hundreds of parameters.
const MAX_BYTES: u64 = 4096;

/// What an instruction does. Registers have DWARF's numbers.
#[derive(Clone, Copy, Debug)]
enum Effect {
    /// Only the low `bytes` are sure to be copied.
    Copy {
        to: u16,
        from: u16,
        bytes: u8,
    },
    Add {
        to: u16,
        from: u16,
        amount: i64,
    },
    Load {
        to: u16,
        base: u16,
        offset: i64,
        bytes: u8,
    },
    /// `from` is `None` for anything but a general register.
    Store {
        from: Option<u16>,
        base: u16,
        offset: i64,
        bytes: u8,
    },
    Spoil(u16),
    /// What follows may not be reached, or is not understood.
    Stop,
}

/// What a register, or some bytes of the frame, hold.
#[derive(Clone, Debug, PartialEq)]
enum Content {
    Unknown,
    /// An address so many bytes above the stack pointer at the entry.
    Frame(i64),
    /// So many bytes of a word, after some of its low ones.
    Part {
        word: Word,
        skipped: u8,
        bytes: u8,
    },
}

struct Write {
    offset: i64,
    bytes: u8,
    content: Content,
}

struct Machine {
    stack_pointer: u16,
    frame_pointer: u16,
    arguments: &'static [u16],
    /// The bytes that a call pushes.
    pushed: i64,
}

pub(crate) struct Spills {
    machine: Machine,
    /// A register that is not here is as it was at the entry.
    registers: HashMap<u16, Content>,
    writes: Vec<Write>,
}

impl Spills {
    pub fn of(code: &Code, function: u64) -> Self {
        let extent = code.extent(function).unwrap_or_default();
        let bytes = code
            .bytes(function..extent.end.clamp(function, function + MAX_BYTES))
            .unwrap_or_default();
        match code.binary.elf.architecture() {
            Architecture::Aarch64 => Self::after(aarch64::MACHINE, aarch64::effects(bytes)),
            _ => Self::after(x86::MACHINE, x86::effects(bytes)),
        }
    }

    fn after(machine: Machine, effects: Vec<Effect>) -> Self {
        let stack_pointer = machine.stack_pointer;
        let registers = HashMap::from([(stack_pointer, Content::Frame(0))]);
        let mut spills = Self { machine, registers, writes: Vec::new() };
        let grows_stack =
            |it: &Effect| matches!(*it, Effect::Add { to, amount: ..0, .. } if to == stack_pointer);
        let mut effects = effects.into_iter();
        for effect in effects.by_ref() {
            // A function without a branch or call would otherwise be run to its epilogue.
            let frees_stack =
                matches!(effect, Effect::Add { to, amount: 1.., .. } if to == stack_pointer);
            if frees_stack || matches!(effect, Effect::Stop) {
                break;
            }
            spills.apply(effect);
        }
        // A frame that is made later, or only on some paths, is not the one that has been seen.
        if effects.any(|effect| grows_stack(&effect)) {
            spills.registers.insert(stack_pointer, Content::Unknown);
        }
        spills
    }

    fn register(&self, register: u16) -> Content {
        let untouched = Content::Part { word: Word::Register(register), skipped: 0, bytes: 8 };
        self.registers.get(&register).cloned().unwrap_or(untouched)
    }

    fn apply(&mut self, effect: Effect) {
        let (to, content) = match effect {
            Effect::Copy { to, from, bytes } => (to, self.register(from).cut(0, bytes)),
            Effect::Add { to, from, amount } => match self.register(from) {
                Content::Frame(offset) => (to, Content::Frame(offset.wrapping_add(amount))),
                _ => (to, Content::Unknown),
            },
            Effect::Load { to, base, offset, bytes } => (to, self.load(base, offset, bytes)),
            Effect::Store { from, base, offset, bytes } => {
                if let Content::Frame(start) = self.register(base) {
                    let content =
                        from.map_or(Content::Unknown, |from| self.register(from).cut(0, bytes));
                    self.writes.push(Write { offset: start.wrapping_add(offset), bytes, content });
                }
                return;
            }
            Effect::Spoil(register) => (register, Content::Unknown),
            Effect::Stop => return,
        };
        self.registers.insert(to, content);
    }

    fn load(&self, base: u16, offset: i64, bytes: u8) -> Content {
        match self.register(base) {
            Content::Frame(start) => {
                self.read(self.writes.iter().rev(), start.wrapping_add(offset), bytes)
            }
            Content::Part { word, skipped: 0, bytes: 8 } => {
                Content::Part { word: Word::Load(Box::new(word), offset), skipped: 0, bytes }
            }
            _ => Content::Unknown,
        }
    }

    /// What the first of `writes` to touch these bytes put there, or else what the caller did.
    fn read<'a>(
        &self,
        mut writes: impl Iterator<Item = &'a Write>,
        offset: i64,
        bytes: u8,
    ) -> Content {
        let overlaps = |write: &&Write| {
            (1 - i64::from(bytes)..write.bytes.into()).contains(&offset.wrapping_sub(write.offset))
        };
        match writes.find(overlaps) {
            Some(write) => u8::try_from(offset - write.offset)
                .map_or(Content::Unknown, |start| write.content.clone().cut(start, bytes)),
            None if offset >= self.machine.pushed => {
                Content::Part { word: Word::Stack(offset), skipped: 0, bytes }
            }
            None => Content::Unknown,
        }
    }
}

impl Content {
    /// At most `most` bytes of it, from `start` on.
    fn cut(self, start: u8, most: u8) -> Self {
        match self {
            Self::Frame(_) if (start, most) == (0, 8) => self,
            Self::Part { word, skipped, bytes } if start < bytes => {
                Self::Part { word, skipped: skipped + start, bytes: most.min(bytes - start) }
            }
            _ => Self::Unknown,
        }
    }
}

impl Prologue for Spills {
    fn argument_registers(&self) -> &[u16] {
        self.machine.arguments
    }

    fn frame_address(&self) -> i64 {
        self.machine.pushed
    }

    fn is_frame_register(&self, register: u16) -> bool {
        [self.machine.stack_pointer, self.machine.frame_pointer].contains(&register)
    }

    fn offset_in(&self, register: u16) -> Option<i64> {
        if let Content::Frame(offset) = self.register(register) { Some(offset) } else { None }
    }

    fn source_of(&self, offset: i64, wanted: u8) -> Option<(Word, u8)> {
        match self.read(self.writes.iter(), offset, wanted) {
            Content::Part { word, skipped, bytes } if bytes == wanted => Some((word, 8 * skipped)),
            _ => None,
        }
    }
}
