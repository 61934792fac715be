//! A marker's argument, as a hook sees it.

use core::ffi::CStr;

/// The value of an [argument](crate#arguments).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the Rust type of that name")]
pub enum Value<'a> {
    Unsigned(u64),
    Signed(i64),
    Bool(bool),
    Char(char),
    F32(f32),
    F64(f64),
    Pointer(usize),
    Str(&'a str),
    Bytes(&'a [u8]),
    CStr(&'a CStr),
}

#[cfg(flat_live)]
impl Value<'_> {
    #[inline(always)]
    pub(crate) fn operand_count(self) -> usize {
        if matches!(self, Self::Str(_) | Self::Bytes(_)) { 2 } else { 1 }
    }

    /// The same, with a string's address in its place.
    #[inline(always)]
    pub(crate) fn without_text(self) -> Value<'static> {
        match self {
            Self::Unsigned(value) => Value::Unsigned(value),
            Self::Signed(value) => Value::Signed(value),
            Self::Bool(value) => Value::Bool(value),
            Self::Char(value) => Value::Char(value),
            Self::F32(value) => Value::F32(value),
            Self::F64(value) => Value::F64(value),
            _ => Value::Pointer(self.words()[0] as usize),
        }
    }

    /// Its one or two operands. Exposing a pointer makes the compiler write what it points to
    /// before the marker.
    #[inline(always)]
    pub(crate) fn words(self) -> [u64; 2] {
        match self {
            Self::Unsigned(value) => [value, 0],
            Self::Signed(value) => [value as u64, 0],
            Self::Bool(value) => [value as u64, 0],
            Self::Char(value) => [value as u64, 0],
            Self::F32(value) => [value.to_bits() as u64, 0],
            Self::F64(value) => [value.to_bits(), 0],
            Self::Pointer(address) => [address as u64, 0],
            Self::Str(text) => [text.as_ptr().expose_provenance() as u64, text.len() as u64],
            Self::Bytes(bytes) => [bytes.as_ptr().expose_provenance() as u64, bytes.len() as u64],
            Self::CStr(text) => [text.as_ptr().expose_provenance() as u64, 0],
        }
    }
}
