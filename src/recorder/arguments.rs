//! Gives the recorder the arguments or the result of a call.
//!
//! The only memory that is read is that of the strings and slices which the call has lent. A raw
//! pointer is never followed.

use crate::Value as Argument;
use crate::marker::operands::Values;
use flat_recorder::host::Arguments;
use flat_recorder::script::layout::{cast, kind, source};
use flat_recorder::script::value::{Source, Value};

/// Bytes that are not UTF-8 are matched up to this length.
const LONGEST_LOSSY_TEXT: usize = 512;

/// One argument, with its size in bytes if it is an integer.
#[derive(Clone, Copy)]
struct Lent<'a, 'b> {
    argument: &'b Argument<'a>,
    bytes: u32,
}

impl<'a> Lent<'a, '_> {
    /// A string stands for its text.
    #[inline(always)]
    fn read(self, form: u8) -> Value<'a> {
        match *self.argument {
            Argument::Unsigned(number) if form == cast::NONE => {
                Value::number(number, kind::UNSIGNED)
            }
            Argument::Str(text) => Value::text(text.as_bytes(), kind::TEXT),
            Argument::Bytes(bytes) => Value::text(bytes, kind::TEXT),
            Argument::CStr(text) => Value::text(text.to_bytes(), kind::TEXT),
            _ => self.number(form),
        }
    }

    /// A string stands for its address.
    #[inline(always)]
    fn number(self, form: u8) -> Value<'static> {
        let style = match self.argument {
            Argument::Unsigned(_) => kind::UNSIGNED,
            Argument::Signed(_) => kind::SIGNED,
            Argument::Bool(_) => kind::BOOL,
            Argument::Char(_) => kind::CHAR,
            Argument::F32(_) => kind::FLOAT32,
            Argument::F64(_) => kind::FLOAT64,
            _ => kind::ADDRESS,
        };
        let [word, _] = self.argument.words();
        match form {
            cast::NONE => Value::number(word, style),
            cast::HEX => Value::narrow(word, 8 * self.bytes, kind::ADDRESS),
            cast::INT => Value::narrow(word, 32, kind::SIGNED),
            _ => Value::UNREADABLE,
        }
    }
}

impl<'a> Values<'a> {
    #[inline(always)]
    fn argument(self, index: usize) -> Option<Lent<'a, 'a>> {
        let bytes = self.sizes.wrapping_shr(4 * index as u32) as u32 % 16;
        Some(Lent { argument: self.all.get(index)?, bytes })
    }

    /// One of the marker's operands, of which a string has two.
    #[inline(always)]
    fn operand(self, operand: usize, form: u8) -> Option<Value<'a>> {
        let mut first = 0;
        for (index, argument) in self.all.iter().enumerate() {
            if operand == first {
                let sized = self.argument(index)?;
                return Some(if form == cast::TEXT {
                    sized.read(form)
                } else {
                    sized.number(form)
                });
            }
            first += argument.operand_count();
            if operand < first {
                let [_, length] = argument.words();
                return Some(Lent { argument: &Argument::Unsigned(length), bytes: 8 }.number(form));
            }
        }
        None
    }
}

impl Arguments for &Values<'_> {
    #[inline(always)]
    fn value(&self, source: Source, names: u64) -> Value<'_> {
        let index = match source.kind() {
            source::NAMED => names.wrapping_shr(4 * source.index() as u32) as usize % 16,
            source::ARGUMENT => source.index(),
            source::OPERAND => {
                return self.operand(source.index(), source.form()).unwrap_or(Value::MISSING);
            }
            _ => return Value::MISSING,
        };
        self.argument(index).map_or(Value::MISSING, |argument| argument.read(source.form()))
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
