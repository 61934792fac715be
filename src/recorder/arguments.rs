//! Gives the recorder the arguments or the result of a call.
//!
//! The only memory that is read is that of a Rust string or slice which the call has borrowed or is
//! returning. A raw pointer is never followed.

#![allow(unsafe_code)]

use crate::marker::operands::{Layout, Operands, Shape};
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr::with_exposed_provenance;
use flat_recorder::host::Arguments;
use flat_recorder::script::layout::{cast, kind, source};
use flat_recorder::script::value::{Source, Value};

/// Bytes that are not UTF-8 are matched up to this length.
const LONGEST_LOSSY_TEXT: usize = 512;

/// The operands of a hit whose strings are still alive.
#[derive(Clone, Copy)]
pub(crate) struct LiveOperands<'a> {
    words: *const MaybeUninit<u64>,
    layout: &'a Layout,
}

impl<'a> LiveOperands<'a> {
    pub const NONE: Self = Self { words: core::ptr::null(), layout: &<()>::LAYOUT };

    /// The values that `operands` were made from must outlive it.
    #[inline(always)]
    pub fn of<S: Shape>(operands: &'a Operands<S>) -> Self {
        Self { words: operands.words.as_ptr(), layout: const { &S::LAYOUT } }
    }

    #[inline(always)]
    fn word(&self, index: usize) -> Option<u64> {
        // SAFETY: the operands are borrowed for `'a`, and those that the layout counts are written.
        (index < self.layout.count).then(|| unsafe { self.words.add(index).read().assume_init() })
    }

    /// `is_named` says that a string stands for its text, rather than for its address.
    #[inline(always)]
    fn operand(&self, index: usize, form: u8, is_named: bool) -> Option<Value<'_>> {
        let (word, letter) = (self.word(index)?, *self.layout.types.get(index)?);
        let size = self.layout.sizes[index].unsigned_abs();
        let style = match letter {
            b's' | b'y' | b'z' if is_named || form == cast::TEXT => return self.text(index),
            b'i' => kind::SIGNED,
            b'b' => kind::BOOL,
            b'c' => kind::CHAR,
            b'f' if size == 4 => kind::FLOAT32,
            b'f' => kind::FLOAT64,
            b'p' | b's' | b'y' | b'z' => kind::ADDRESS,
            _ => kind::UNSIGNED,
        };
        Some(match form {
            cast::NONE => Value::number(word, style),
            cast::HEX => Value::narrow(word, 8 * u32::from(size), kind::ADDRESS),
            cast::INT if size >= 4 || style == kind::SIGNED => {
                Value::narrow(word, 32, kind::SIGNED)
            }
            cast::INT => Value::number(word, kind::UNSIGNED),
            _ => Value::UNREADABLE,
        })
    }

    #[inline(always)]
    fn text(&self, index: usize) -> Option<Value<'_>> {
        let start = with_exposed_provenance::<u8>(self.word(index)? as usize);
        // SAFETY: the type letter says that these words are those of a `str`, a `[u8]` or a `CStr`,
        // and whoever made `self` keeps that alive.
        let bytes = unsafe {
            if self.layout.types[index] == b'z' {
                CStr::from_ptr(start.cast()).to_bytes()
            } else {
                core::slice::from_raw_parts(start, self.word(index + 1)? as usize)
            }
        };
        Some(Value::text(bytes, kind::TEXT))
    }
}

impl Arguments for LiveOperands<'_> {
    #[inline(always)]
    fn value(&self, source: Source, names: u64) -> Value<'_> {
        let start_of = |argument: usize| self.layout.starts.get(argument).copied().map(usize::from);
        let index = match source.kind() {
            source::OPERAND => Some(source.index()),
            source::NAMED => start_of(names.wrapping_shr(4 * source.index() as u32) as usize % 16),
            source::ARGUMENT => start_of(source.index()),
            _ => None,
        };
        let is_named = source.kind() != source::OPERAND;
        index
            .and_then(|index| self.operand(index, source.form(), is_named))
            .unwrap_or(Value::MISSING)
    }

    fn matches(glob: &[u8], text: &[u8]) -> bool {
        use crate::text::{StackText, Text};
        let Ok(glob) = str::from_utf8(glob) else { return false };
        if let Ok(text) = str::from_utf8(text) {
            return crate::pattern::matches(glob, text);
        }
        let mut lossy = StackText::<LONGEST_LOSSY_TEXT>::default();
        for chunk in text.utf8_chunks() {
            lossy.push_str(chunk.valid());
            lossy.push_str(if chunk.invalid().is_empty() { "" } else { "\u{fffd}" });
        }
        crate::pattern::matches(glob, &lossy)
    }
}
