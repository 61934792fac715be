//! A call's result, which has moved on by the time that the call ends.

#![allow(unsafe_code)]

use crate::Value;
use core::ffi::CStr;
use core::ptr::with_exposed_provenance;

/// A [`Value`] without its lifetime. A string is only its place in memory.
#[derive(Clone, Copy)]
pub(super) enum Unbound {
    Scalar(Value<'static>),
    Str([u64; 2]),
    Bytes([u64; 2]),
    CStr(u64),
}

impl Unbound {
    #[inline(always)]
    pub fn new(value: Value) -> Self {
        match value {
            Value::Str(_) => Self::Str(value.words()),
            Value::Bytes(_) => Self::Bytes(value.words()),
            Value::CStr(_) => Self::CStr(value.words()[0]),
            _ => Self::Scalar(value.without_text()),
        }
    }

    #[inline(always)]
    pub fn words(self) -> [u64; 2] {
        match self {
            Self::Scalar(value) => value.words(),
            Self::Str(words) | Self::Bytes(words) => words,
            Self::CStr(address) => [address, 0],
        }
    }

    pub fn scalar(self) -> Option<Value<'static>> {
        if let Self::Scalar(value) = self { Some(value) } else { None }
    }

    /// # Safety
    /// The string that it was made from must be alive and unchanged for `'a`.
    pub unsafe fn value<'a>(self) -> Value<'a> {
        let start = |address: u64| with_exposed_provenance::<u8>(address as usize);
        // SAFETY: these are the address and length of a live string of the variant's type.
        unsafe {
            let bytes = |[address, length]: [u64; 2]| {
                core::slice::from_raw_parts(start(address), length as usize)
            };
            match self {
                Self::Scalar(value) => value,
                Self::Str(words) => Value::Str(str::from_utf8_unchecked(bytes(words))),
                Self::Bytes(words) => Value::Bytes(bytes(words)),
                Self::CStr(address) => Value::CStr(CStr::from_ptr(start(address).cast())),
            }
        }
    }
}
