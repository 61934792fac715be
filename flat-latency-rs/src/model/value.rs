//! An argument's value, kept beyond the record that it came in.

use crate::model::event::{Reading, Style};
use serde::{Serialize, Serializer};
use std::fmt;

/// An argument's value. In JSON it is a number, a boolean, a string, or null if it is unreadable.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// An unsigned integer.
    Unsigned(u64),
    /// A signed integer, or a register of unknown type.
    Signed(i64),
    /// A pointer. In JSON, a hex string.
    Address(u64),
    /// A boolean.
    Bool(bool),
    /// A floating-point number.
    Float(f64),
    /// A string, a character, or the name of an enum's value or of a descriptor. One that was cut short ends in `…`.
    Text(String),
    /// An array. In JSON, a string of two hex digits for each byte.
    Bytes(Vec<u8>),
    /// Its memory was not mapped, or not resident.
    Unreadable,
}

impl Value {
    pub(crate) fn of_json(value: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match value {
            Json::Bool(value) => Self::Bool(value),
            Json::Number(number) => {
                (number.as_u64().map(Self::Unsigned).or(number.as_i64().map(Self::Signed)))
                    .unwrap_or(Self::Float(number.as_f64().unwrap_or(f64::NAN)))
            }
            Json::String(text) => parse_address(&text)
                .map(Self::Address)
                .filter(|address| address.to_string() == text)
                .unwrap_or(Self::Text(text)),
            _ => Self::Unreadable,
        }
    }

    pub(crate) fn of(reading: Reading) -> Self {
        match reading {
            Reading::Number(bits, style) => match style {
                Style::Unsigned => Self::Unsigned(bits),
                Style::Signed => Self::Signed(bits as i64),
                Style::Address => Self::Address(bits),
                Style::Bool => Self::Bool(bits != 0),
                Style::Char => Self::Text(
                    char::from_u32(bits as u32).unwrap_or(char::REPLACEMENT_CHARACTER).into(),
                ),
                // The number goes through its digits, so that 0.1 stays 0.1.
                Style::Float32 => {
                    Self::Float(f32::from_bits(bits as u32).to_string().parse().unwrap_or(f64::NAN))
                }
                Style::Float64 => Self::Float(f64::from_bits(bits)),
            },
            Reading::Text { bytes, is_cut } => Self::Text(
                String::from_utf8_lossy(bytes).into_owned() + if is_cut { "…" } else { "" },
            ),
            Reading::Named(.., name) => Self::Text(name.into()),
            Reading::Bytes(bytes) => Self::Bytes(bytes.into()),
            Reading::Unreadable => Self::Unreadable,
        }
    }
}

/// The reverse of showing an address.
pub(crate) fn parse_address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsigned(value) => value.fmt(out),
            Self::Signed(value) => value.fmt(out),
            Self::Address(value) => write!(out, "{value:#x}"),
            Self::Bool(value) => value.fmt(out),
            Self::Float(value) => value.fmt(out),
            Self::Text(text) => out.write_str(text),
            Self::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}")),
            Self::Unreadable => out.write_str("(unreadable)"),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Unsigned(value) => value.serialize(serializer),
            Self::Signed(value) => value.serialize(serializer),
            Self::Bool(value) => value.serialize(serializer),
            Self::Float(value) if value.is_finite() => value.serialize(serializer),
            Self::Unreadable => serializer.serialize_none(),
            _ => serializer.collect_str(self),
        }
    }
}
