//! A note's argument string: `SIZE@OPERAND`, separated by spaces, in the assembler syntax of the
//! file's architecture.

mod arm;
mod risc;
#[cfg(test)]
mod tests;
mod x86;

use crate::{Architecture, ValueType};
use std::fmt;

/// One operand of a marker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Argument {
    /// As the note spells it.
    pub text: String,
    /// The value's size in bytes.
    pub size: u8,
    /// Whether the value is a signed integer.
    pub is_signed: bool,
    /// Whether the note calls the value a float.
    pub is_float: bool,
    /// Where the value is; `None` if the operand could not be parsed.
    pub location: Option<Location>,
    /// The Rust type, at a site that `flat` made.
    pub value_type: Option<ValueType>,
    /// The parameter's name, at an annotated function's entry.
    pub name: Option<String>,
}

/// Where an operand's value is when the marker fires.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// It is this number.
    Constant(i64),
    /// In a register.
    Register(Register),
    /// In memory.
    Memory(Box<Memory>),
}

impl Location {
    fn memory(memory: Memory) -> Self {
        Self::Memory(Box::new(memory))
    }
}

/// The same notation for every architecture: `-1`, `rax>>8`, `table+rbp+rax*8-96`.
impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(out, "{value}"),
            Self::Register(Register { name, shift: 0 }) => write!(out, "{name}"),
            Self::Register(Register { name, shift }) => write!(out, "{name}>>{shift}"),
            Self::Memory(memory) => {
                let Memory { symbol, offset, base, index, scale } = &**memory;
                let index = index.as_ref().map(|index| format!("{}*{scale}", index.name));
                let terms = [symbol.clone(), base.as_ref().map(|base| base.name.clone()), index];
                write!(out, "{}{offset:+}", Vec::from_iter(terms.into_iter().flatten()).join("+"))
            }
        }
    }
}

/// A register, or a part of one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Register {
    /// The whole register's name: `rax` for `%al`, `x3` for `w3`, `r30` for ppc64's `30`.
    pub name: String,
    /// The bits below the part: 8 for `%ah`, otherwise 0.
    pub shift: u8,
}

impl Register {
    fn whole(name: impl Into<String>) -> Self {
        Self { name: name.into(), shift: 0 }
    }

    /// `text` as the register `prefix` and a number below `count`.
    fn numbered(text: &str, prefix: &str, count: u8) -> Option<Self> {
        let digits_only = text.bytes().all(|digit| digit.is_ascii_digit());
        let number = text.parse::<u8>().ok().filter(|number| digits_only && *number < count)?;
        Some(Self::whole(format!("{prefix}{number}")))
    }
}

/// The address `symbol + offset + base + index * scale`, of which any part may be missing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// A symbol of the same file.
    pub symbol: Option<String>,
    /// A displacement in bytes.
    pub offset: i64,
    /// The base register. It is `None` for `sym(%rip)`, which means the symbol's own address.
    pub base: Option<Register>,
    /// The index register.
    pub index: Option<Register>,
    /// What the index is multiplied by.
    pub scale: u8,
}

impl Memory {
    fn at(base: Option<Register>, offset: i64) -> Self {
        Self { symbol: None, offset, base, index: None, scale: 1 }
    }
}

/// Parses a note's argument string. An operand that cannot be parsed keeps its place, without a
/// location. One that has no size is `address_size` bytes.
pub fn parse_arguments(text: &str, architecture: Architecture, address_size: u8) -> Vec<Argument> {
    // A large file has thousands of these, and spare capacity is what makes listing it slow.
    let mut arguments = Vec::with_capacity(text.bytes().filter(|letter| *letter == b'@').count());
    arguments.extend(split(text).map(|text| parse_argument(text, architecture, address_size)));
    arguments
}

/// Splits at spaces, but not those of `[sp, 112]`. A size always starts a new operand, so an
/// unclosed bracket does not swallow the rest.
fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text.trim_start();
    std::iter::from_fn(move || {
        let mut depth = 0_usize;
        let end = rest.char_indices().find(|&(at, letter)| {
            match letter {
                '[' | '(' => depth += 1,
                ']' | ')' => depth = depth.saturating_sub(1),
                _ => {}
            }
            letter == ' ' && (depth == 0 || size_prefix(&rest[at + 1..]).is_some())
        });
        let (operand, after) = rest.split_at(end.map_or(rest.len(), |(at, _)| at));
        rest = after.trim_start();
        (!operand.is_empty()).then_some(operand)
    })
}

struct Size {
    bytes: u8,
    is_signed: bool,
    is_float: bool,
}

fn size_prefix(text: &str) -> Option<(Size, &str)> {
    let at = text.bytes().take(5).position(|letter| letter == b'@')?;
    let unsigned = text[..at].trim_start_matches('-');
    let digits = unsigned.trim_end_matches('f');
    let is_float = digits.len() < unsigned.len();
    let size =
        Size { bytes: digits.parse().ok()?, is_signed: unsigned.len() < at && !is_float, is_float };
    Some((size, &text[at + 1..]))
}

fn parse_argument(text: &str, architecture: Architecture, address_size: u8) -> Argument {
    let word = Size { bytes: address_size, is_signed: false, is_float: false };
    let (size, operand) = size_prefix(text).unwrap_or((word, text));
    let location = match architecture {
        _ if !matches!(size.bytes, 1 | 2 | 4 | 8 | 16) => None,
        Architecture::X86_64 => x86::parse(operand, true),
        Architecture::I386 => x86::parse(operand, false),
        Architecture::Aarch64 => arm::parse(operand, arm::register_64),
        Architecture::Arm => arm::parse(operand, arm::register_32),
        Architecture::Riscv => risc::riscv(operand),
        Architecture::PowerPc => risc::power(operand),
        Architecture::S390 => risc::s390(operand),
        Architecture::Other => None,
    };
    Argument {
        text: text.to_owned(),
        size: size.bytes,
        is_signed: size.is_signed,
        is_float: size.is_float,
        location,
        value_type: None,
        name: None,
    }
}

/// A decimal or hexadecimal number. One above `i64::MAX` keeps its bits.
fn number(text: &str) -> Option<i64> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, radix) = digits.strip_prefix("0x").map_or((digits, 10), |hex| (hex, 16));
    let magnitude =
        u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))? as i64;
    Some(if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}

/// Splits `DISPLACEMENT(REGISTERS)`.
fn parenthesized(text: &str) -> Option<(&str, &str)> {
    text.strip_suffix(')')?.rsplit_once('(')
}
