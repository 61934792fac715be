//! Where an argument's value is at the moment of a hit.

use crate::model::event::Style;
use crate::model::register::Register;
use crate::os::kernel::Storage;

/// A 64-bit word that an engine can read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fetch {
    Constant(u64),
    Register(Register),
    /// The word at an address plus an offset.
    Load(Box<Fetch>, i64),
    /// The word that is as far from the site in memory as this is from the site's offset in the file.
    Static(i64),
    /// These bytes of a tracepoint's record.
    Field {
        offset: usize,
        size: usize,
    },
}

/// An argument.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand {
    Number(Number),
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

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Number {
    pub word: Fetch,
    /// If set, `word` is where an array starts, and this picks the element.
    pub index: Option<(Fetch, u8)>,
    /// The bits below the value.
    pub shift: u8,
    pub size: u8,
    pub style: Style,
    /// Whether the kernel's private error numbers may show in it.
    pub is_syscall_result: bool,
}

impl Number {
    pub fn new(word: Fetch, size: u8, style: Style) -> Self {
        Self { word, index: None, shift: 0, size, style, is_syscall_result: false }
    }
}
