//! Reads the arguments out of one record.

use super::layout::{KERNEL_TEXT_BYTES, WINDOW_BYTES};
use super::record::{until_nul, word};
use super::slots::{Chain, NumberAt, OperandAt, PairingAt, Word};
use crate::model::event::{CallId, Reading, Undecided};
use crate::model::statement::without_literals;
use crate::os::kernel::{Storage, syscalls};
use crate::spec::Filter;
use std::cell::OnceCell;
use std::hash::BuildHasher;
use typed_arena::Arena;

/// No process may map anything below this.
const NULL_PAGE: u64 = 4096;

/// What a record does not say of its process.
pub(crate) trait Surroundings {
    /// Whether there is readable memory at this address.
    fn is_readable(&self, address: u64) -> bool;

    /// The path or socket that this descriptor stood for.
    fn name_of_descriptor(&self, descriptor: u32) -> Option<Vec<u8>>;
}

/// A process of which nothing is known.
pub(crate) struct Unknown;

impl Surroundings for Unknown {
    fn is_readable(&self, _: u64) -> bool {
        false
    }

    fn name_of_descriptor(&self, _: u32) -> Option<Vec<u8>> {
        None
    }
}

pub(super) struct Fields<'a> {
    pub raw: &'a [u8],
    pub words: &'a [[u8; 8]],
    pub strings: &'a [u8],
    pub text_bytes: Option<usize>,
    pub windows: &'a [u8],
    pub surroundings: &'a dyn Surroundings,
    /// It holds the text that is not in the record. Few records need any.
    pub made_text: &'a OnceCell<Arena<Vec<u8>>>,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn word(&self, word: Word) -> u64 {
        match word {
            Word::Constant(value) => value,
            Word::Slot(slot) => u64::from_ne_bytes(self.words[slot]),
            Word::Field { offset, size } => {
                little_endian(self.raw.get(offset..offset + size).unwrap_or_default())
            }
        }
    }

    #[inline]
    pub fn call(&self, pairing: &'a PairingAt) -> Option<CallId> {
        Some(match *pairing {
            PairingAt::Fixed(call) => call,
            PairingAt::Frame { address, popped } => {
                CallId::Frame { stack: 0, position: self.word(address).wrapping_sub(popped) }
            }
            PairingAt::Goroutine { id, stack_top, stack_pointer } => CallId::Frame {
                stack: self.word(id),
                position: self.word(stack_top).wrapping_sub(self.word(stack_pointer)),
            },
            PairingAt::Key(ref key, id) => id(match self.value(key) {
                Reading::Number(value, _) | Reading::Named(value, ..) => value,
                Reading::Text { bytes, .. } | Reading::Bytes(bytes) => {
                    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default()
                        .hash_one(bytes)
                }
                Reading::Unreadable => return None,
            }),
        })
    }

    #[inline]
    pub fn pass(&self, filters: &'a [(OperandAt, Filter)]) -> Result<bool, Undecided> {
        let mut verdict = Ok(true);
        for (value, filter) in filters {
            match filter.accepts(self.value(value)) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                undecided => verdict = undecided,
            }
        }
        verdict
    }

    /// A load that faults gives 0, and the loads after it leave stale bytes. So each step is checked.
    #[inline]
    fn chain(&self, chain: &Chain) -> Option<u64> {
        let mut value = self.word(chain.start);
        for &(offset, word) in &chain.loads {
            let (pointer, found) = (value, self.word(word));
            if pointer < NULL_PAGE
                || found == 0 && !self.surroundings.is_readable(pointer.wrapping_add_signed(offset))
            {
                return None;
            }
            value = found;
        }
        Some(value.wrapping_add_signed(chain.addend))
    }

    fn number(&self, number: &NumberAt) -> Option<u64> {
        let mut bits = self.chain(&number.word)?;
        if number.is_syscall_result {
            bits = syscalls::result_as_seen(bits);
        }
        if let Some((window, scale)) = number.element {
            let window = self.windows.chunks_exact(WINDOW_BYTES).nth(window)?;
            let element = window
                .get(usize::try_from(bits).ok()?.checked_mul(scale.into())?..)?
                .get(..usize::from(number.width / 8))?;
            bits = little_endian(element);
        }
        Some(number.style.widened(bits >> number.shift, number.width))
    }

    pub fn value(&self, value: &'a OperandAt) -> Reading<'a> {
        self.try_value(value).unwrap_or(Reading::Unreadable)
    }

    fn try_value(&self, value: &'a OperandAt) -> Option<Reading<'a>> {
        Some(match value {
            OperandAt::Number(number) => Reading::Number(self.number(number)?, number.style),
            OperandAt::Enum(number, names) => {
                let bits = self.number(number)?;
                let named = names.get(&bits).map(|name| Reading::Named(bits, number.style, name));
                named.unwrap_or(Reading::Number(bits, number.style))
            }
            OperandAt::Descriptor(number) => {
                let bits = self.number(number)?;
                // An error, or `AT_FDCWD`, has no name but its number.
                let name = u32::try_from(bits)
                    .map_or(Some((bits as i64).to_string().into()), |descriptor| {
                        self.surroundings.name_of_descriptor(descriptor)
                    });
                Reading::Text { bytes: self.keep(name?), is_cut: false }
            }
            OperandAt::UntilNul(text) => {
                let Reading::Text { bytes, is_cut } = self.try_value(text)? else { return None };
                Reading::Text { bytes: until_nul(bytes), is_cut: is_cut && !bytes.contains(&0) }
            }
            OperandAt::Statement(text) => {
                let Reading::Text { bytes, is_cut } = self.try_value(text)? else { return None };
                Reading::Text { bytes: self.keep(without_literals(bytes)), is_cut }
            }
            OperandAt::Text { string, pointer, length } => {
                self.text(*string, self.chain(pointer)?, length.as_ref())?
            }
            &OperandAt::Array { offset, size, storage, is_text } => {
                let bytes = self.array(offset, size, storage)?;
                if is_text {
                    Reading::Text { bytes: until_nul(bytes), is_cut: false }
                } else {
                    Reading::Bytes(bytes)
                }
            }
        })
    }

    fn keep(&self, text: Vec<u8>) -> &'a [u8] {
        self.made_text.get_or_init(Arena::new).alloc(text)
    }

    fn array(&self, offset: usize, size: usize, storage: Storage) -> Option<&'a [u8]> {
        let origin = match storage {
            Storage::Located => 0,
            Storage::Relative => offset + size,
            _ => return self.raw.get(offset..offset + size),
        };
        let locator = word(self.raw, offset)? as usize;
        self.raw.get(origin + (locator & 0xffff)..)?.get(..locator >> 16)
    }

    fn text(&self, string: usize, pointer: u64, length: Option<&NumberAt>) -> Option<Reading<'a>> {
        let length = length.map_or(Some(None), |length| self.number(length).map(Some))?;
        // Go's empty string has no pointer.
        if length == Some(0) {
            return Some(Reading::Text { bytes: &[], is_cut: false });
        }
        if pointer < NULL_PAGE {
            return None;
        }
        let Some(size) = self.text_bytes else {
            // The length, with the NUL, above the offset. A fault leaves the length 0.
            let locator = word(self.strings, 4 * string)? as usize;
            let bytes = self.raw.get(locator & 0xffff..)?.get(..(locator >> 16).checked_sub(1)?)?;
            return Some(Reading::Text { bytes, is_cut: bytes.len() + 1 >= KERNEL_TEXT_BYTES });
        };
        // A fault leaves zeroes, just as an empty string in a cleared buffer does.
        let copy = self.strings.chunks_exact(size).nth(string).filter(|copy| {
            copy.iter().any(|byte| *byte != 0) || self.surroundings.is_readable(pointer)
        })?;
        Some(match length {
            Some(length) => Reading::Text {
                bytes: copy.get(..length as usize).unwrap_or(copy),
                is_cut: length > size as u64,
            },
            None => Reading::Text { bytes: until_nul(copy), is_cut: !copy.contains(&0) },
        })
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}
