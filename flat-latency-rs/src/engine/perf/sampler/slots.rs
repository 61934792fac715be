//! Where a site's record holds each part of each argument.

use crate::model::event::{CallId, Style};
use crate::model::step::Step;
use crate::os::kernel::Storage;
use crate::plan::{Action, Enumerators, Fetch, Number, Operand, Pairing};
use crate::spec::Filter;

/// Where a record holds a word. A constant is not worth the kernel's time.
#[derive(Clone, Copy)]
pub(super) enum Word {
    Constant(u64),
    Slot(usize),
    Field { offset: usize, size: usize },
}

/// A word, with each pointer that was followed to it.
pub(super) struct Chain {
    pub start: Word,
    /// The offset from the word before, and the word that was found there.
    pub loads: Vec<(i64, Word)>,
    /// This is added to the last word.
    pub addend: i64,
}

pub(super) struct NumberAt {
    pub word: Chain,
    /// The window, and the scale of `word`, which is then the index.
    pub element: Option<(usize, u8)>,
    pub shift: u8,
    pub width: u8,
    pub style: Style,
    pub is_syscall_result: bool,
}

pub(super) enum OperandAt {
    Number(NumberAt),
    Enum(NumberAt, Enumerators),
    Descriptor(NumberAt),
    Statement(Box<OperandAt>),
    UntilNul(Box<OperandAt>),
    /// A fault on the way to `pointer` leaves it 0, and stale bytes in the string's place.
    Text {
        string: usize,
        pointer: Chain,
        length: Option<NumberAt>,
    },
    Array {
        offset: usize,
        size: usize,
        storage: Storage,
        is_text: bool,
    },
}

pub(super) enum PairingAt {
    Fixed(CallId),
    Key(OperandAt, fn(u64) -> CallId),
    Frame { address: Word, popped: u64 },
    Goroutine { id: Word, stack_top: Word, stack_pointer: Word },
}

pub(super) struct ActionAt {
    pub probe: usize,
    pub step: Step,
    pub pairing: PairingAt,
    pub group: Option<OperandAt>,
    pub filters: Vec<(OperandAt, Filter)>,
    pub shown: Vec<(String, OperandAt)>,
    pub return_address: Option<Word>,
}

/// What one site fetches.
#[derive(Default)]
pub(super) struct Fetches {
    pub words: Vec<Fetch>,
    pub strings: Vec<Fetch>,
    pub windows: Vec<Fetch>,
}

fn slot(list: &mut Vec<Fetch>, fetch: &Fetch) -> usize {
    list.iter().position(|known| known == fetch).unwrap_or_else(|| {
        list.push(fetch.clone());
        list.len() - 1
    })
}

impl Fetches {
    fn word(&mut self, fetch: &Fetch) -> Word {
        match fetch {
            Fetch::Constant(value) => Word::Constant(*value),
            &Fetch::Field { offset, size } => Word::Field { offset, size },
            _ => Word::Slot(slot(&mut self.words, fetch)),
        }
    }

    fn chain(&mut self, fetch: &Fetch) -> Chain {
        match fetch {
            Fetch::Sum(word, addend) => Chain { addend: *addend, ..self.chain(word) },
            Fetch::Follow(pointer, offset) => {
                let mut chain = self.chain(pointer);
                chain.loads.push((*offset, self.word(fetch)));
                chain
            }
            _ => Chain { start: self.word(fetch), loads: Vec::new(), addend: 0 },
        }
    }

    fn number(&mut self, number: &Number) -> NumberAt {
        let (word, element) = match &number.index {
            Some((index, scale)) => {
                (self.chain(index), Some((slot(&mut self.windows, &number.word), *scale)))
            }
            None => (self.chain(&number.word), None),
        };
        let &Number { shift, width, style, is_syscall_result, .. } = number;
        NumberAt { word, element, shift, width, style, is_syscall_result }
    }

    fn value(&mut self, value: &Operand) -> OperandAt {
        match value {
            Operand::Number(number) => OperandAt::Number(self.number(number)),
            Operand::Enum(number, names) => OperandAt::Enum(self.number(number), names.clone()),
            Operand::Descriptor(number) => OperandAt::Descriptor(self.number(number)),
            Operand::UntilNul(text) => OperandAt::UntilNul(Box::new(self.value(text))),
            Operand::Statement(text) => OperandAt::Statement(Box::new(self.value(text))),
            Operand::Text { pointer, length } => OperandAt::Text {
                string: slot(&mut self.strings, pointer),
                pointer: self.chain(pointer),
                length: length.as_ref().map(|length| self.number(length)),
            },
            &Operand::Array { offset, size, storage, is_text } => {
                OperandAt::Array { offset, size, storage, is_text }
            }
        }
    }

    pub fn action(&mut self, action: &Action) -> ActionAt {
        let pairing = match &action.pairing {
            Pairing::Thread => PairingAt::Fixed(CallId::Thread),
            Pairing::Nested => PairingAt::Fixed(CallId::Nested),
            Pairing::ThreadKey(key) => PairingAt::Key(self.value(key), CallId::ThreadKey),
            Pairing::Key(key) => PairingAt::Key(self.value(key), CallId::Key),
            Pairing::MachineKey(key) => PairingAt::Key(self.value(key), CallId::MachineKey),
            Pairing::Frame { address, popped } => {
                PairingAt::Frame { address: self.word(address), popped: *popped }
            }
            Pairing::Goroutine { id, stack_top, stack_pointer } => PairingAt::Goroutine {
                id: self.word(id),
                stack_top: self.word(stack_top),
                stack_pointer: self.word(stack_pointer),
            },
        };
        let arguments = &action.arguments;
        ActionAt {
            probe: action.probe,
            step: action.step,
            pairing,
            group: arguments.group.as_ref().map(|value| self.value(value)),
            filters: arguments
                .filters
                .iter()
                .map(|(value, filter)| (self.value(value), filter.clone()))
                .collect(),
            shown: arguments
                .shown
                .iter()
                .map(|(name, value)| (name.clone(), self.value(value)))
                .collect(),
            return_address: action.return_address.as_ref().map(|fetch| self.word(fetch)),
        }
    }
}
