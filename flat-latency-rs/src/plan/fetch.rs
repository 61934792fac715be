//! Where an argument's value is at the moment of a hit.

use crate::model::event::Style;
use crate::model::register::Register;
use crate::os::kernel::Storage;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A 64-bit word that an engine can read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fetch {
    Constant(u64),
    Register(Register),
    /// The word at an address plus an offset.
    Load(Box<Fetch>, i64),
    /// The same, where the address is the target's data, and so may be wrong.
    Follow(Box<Fetch>, i64),
    /// A word plus an offset. Nothing loads from this: see [`Fetch::follow`].
    Sum(Box<Fetch>, i64),
    /// The word that is as far from the site in memory as this is from the site's offset in the file.
    Static(i64),
    /// These bytes of a tracepoint's record.
    Field {
        offset: usize,
        size: usize,
    },
}

impl Fetch {
    /// The word so many bytes past where this one points.
    pub fn follow(self, offset: i64) -> Self {
        match self {
            Self::Sum(pointer, first) => pointer.follow(first.wrapping_add(offset)),
            pointer => Self::Follow(Box::new(pointer), offset),
        }
    }

    /// How many loads it takes.
    pub fn loads(&self) -> usize {
        match self {
            Self::Load(address, _) | Self::Follow(address, _) => 1 + address.loads(),
            Self::Sum(word, _) => word.loads(),
            _ => 0,
        }
    }

    pub fn follows_pointers(&self) -> bool {
        match self {
            Self::Sum(word, _) => word.follows_pointers(),
            other => matches!(other, Self::Follow(..)),
        }
    }
}

/// The name of each value of an enum.
pub(crate) type Enumerators = Arc<BTreeMap<u64, String>>;

/// An argument.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand {
    Number(Number),
    Enum(Number, Enumerators),
    /// The name of the descriptor that has this number.
    Descriptor(Number),
    /// Some text, as an SQL statement without its literals.
    Statement(Box<Operand>),
    /// Some text of a fixed length, which a NUL may end sooner.
    UntilNul(Box<Operand>),
    /// The string at `pointer`, up to `length` or a NUL.
    Text {
        pointer: Fetch,
        length: Option<Number>,
    },
    /// An array that a tracepoint's record holds.
    Array {
        offset: usize,
        size: usize,
        storage: Storage,
        is_text: bool,
    },
}

impl Operand {
    /// How many loads it takes to reach it, or the start of its text.
    pub fn loads(&self) -> usize {
        match self {
            Self::Number(number) | Self::Enum(number, _) | Self::Descriptor(number) => {
                number.word.loads()
            }
            Self::Statement(text) | Self::UntilNul(text) => text.loads(),
            Self::Text { pointer, .. } => pointer.loads(),
            Self::Array { .. } => 0,
        }
    }

    /// Whether it reads through a pointer of the target's.
    pub fn reads_memory(&self) -> bool {
        match self {
            Self::Number(number) | Self::Enum(number, _) | Self::Descriptor(number) => {
                number.word.follows_pointers()
            }
            Self::Statement(text) | Self::UntilNul(text) => text.reads_memory(),
            Self::Text { .. } => true,
            Self::Array { .. } => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Number {
    pub word: Fetch,
    /// If set, `word` is where an array starts, and this picks the element.
    pub index: Option<(Fetch, u8)>,
    /// The bits below the value.
    pub shift: u8,
    /// How many bits it has.
    pub width: u8,
    pub style: Style,
    /// Whether the kernel's private error numbers may show in it.
    pub is_syscall_result: bool,
}

impl Number {
    /// `size` is in bytes.
    pub fn new(word: Fetch, size: u8, style: Style) -> Self {
        Self { word, index: None, shift: 0, width: 8 * size, style, is_syscall_result: false }
    }

    /// What it reads as when its low bits are those of `value`.
    pub fn as_read(&self, value: u64) -> u64 {
        self.style.widened(value, self.width)
    }
}
