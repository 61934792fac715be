//! A marker's argument, as a hook sees it.

use core::ffi::CStr;
use std::ffi::CString;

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

impl Value<'_> {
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

/// A copy of a returned value, since hooks hear of the return only after the value has moved on.
pub(crate) enum Kept {
    Scalar(Value<'static>),
    Str(String),
    Bytes(Vec<u8>),
    CStr(CString),
}

impl Kept {
    pub fn new(value: Value) -> Self {
        Self::Scalar(match value {
            Value::Str(text) => return Self::Str(text.into()),
            Value::Bytes(bytes) => return Self::Bytes(bytes.into()),
            Value::CStr(text) => return Self::CStr(text.into()),
            Value::Unsigned(value) => Value::Unsigned(value),
            Value::Signed(value) => Value::Signed(value),
            Value::Bool(value) => Value::Bool(value),
            Value::Char(value) => Value::Char(value),
            Value::F32(value) => Value::F32(value),
            Value::F64(value) => Value::F64(value),
            Value::Pointer(value) => Value::Pointer(value),
        })
    }

    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Scalar(value) => *value,
            Self::Str(text) => Value::Str(text),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::CStr(text) => Value::CStr(text),
        }
    }
}
