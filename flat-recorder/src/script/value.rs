//! The values that a script reads, and where it finds them.

use super::layout::{LONGEST_LIST, LONGEST_TEXT, kind, source};
use super::{Hit, Program};

/// Where a value is. Its bytes are a kind, an index, and for a word a shift, a width and a style.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source(pub u64);

impl Source {
    /// `form` is a [`cast`](super::layout::cast) for an argument, and a style for a word.
    pub fn new(kind: u8, index: u8, form: u8) -> Self {
        Self(u64::from_le_bytes([kind, index, 0, 64, form, 0, 0, 0]))
    }

    pub fn of_word(index: u8, shift: u8, width: u8, style: u8) -> Self {
        Self(u64::from_le_bytes([source::WORD, index, shift, width, style, 0, 0, 0]))
    }

    #[inline(always)]
    pub fn kind(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0 >> 8) as u8 as usize
    }

    #[inline(always)]
    pub fn form(self) -> u8 {
        (self.0 >> 32) as u8
    }

    /// The value that it picks from a word.
    #[inline(always)]
    pub fn pick(self, word: u64) -> Value<'static> {
        let (shift, width) = ((self.0 >> 16) as u8, (self.0 >> 24) as u8);
        Value::narrow(word.wrapping_shr(shift.into()), width.into(), self.form())
    }
}

/// A value, or the key of a node.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    /// One of [`kind`].
    pub kind: u8,
    pub bits: u64,
    pub text: &'a [u8],
}

impl<'a> Value<'a> {
    pub const MISSING: Self = Self::number(0, kind::MISSING);
    pub const UNREADABLE: Self = Self::number(0, kind::UNREADABLE);

    #[inline(always)]
    pub const fn number(bits: u64, kind: u8) -> Self {
        Self { kind, bits, text: &[] }
    }

    /// The number in the low `width` bits.
    #[inline(always)]
    pub fn narrow(bits: u64, width: u32, style: u8) -> Self {
        let unused = 64_u32.wrapping_sub(width) % 64;
        let at_top = bits << unused;
        let is_signed = style == kind::SIGNED;
        Self::number(
            if is_signed { (at_top as i64 >> unused) as u64 } else { at_top >> unused },
            style,
        )
    }

    #[inline(always)]
    pub const fn text(text: &'a [u8], kind: u8) -> Self {
        Self { kind, bits: 0, text }
    }

    /// As much of it as is kept.
    #[inline(always)]
    pub fn cut(self) -> Self {
        match self.text.get(..LONGEST_TEXT) {
            Some(start) if start.len() < self.text.len() => Self::text(start, kind::CUT_TEXT),
            _ => self,
        }
    }

    #[inline(always)]
    pub fn tag(self) -> u64 {
        (self.text.len() as u64) << 8 | u64::from(self.kind)
    }

    /// How many words it takes, with its tag.
    #[inline(always)]
    pub fn words(self) -> usize {
        1 + usize::from(self.kind < kind::TEXT) + self.text.len().div_ceil(8)
    }

    #[inline(always)]
    pub fn write(self, put: &mut impl FnMut(u64)) {
        put(self.tag());
        if self.kind < kind::TEXT {
            put(self.bits);
        }
        for word in words_of(self.text) {
            put(word);
        }
    }
}

/// Text as words. The last is filled up with zeroes.
#[inline(always)]
pub fn words_of(text: &[u8]) -> impl Iterator<Item = u64> + Clone {
    let (whole, rest) = text.as_chunks();
    let last = rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
    whole.iter().map(|bytes| u64::from_le_bytes(*bytes)).chain((!rest.is_empty()).then_some(last))
}

/// A word that is in the same order as the numbers of this style are. `None` for a NaN.
#[inline(always)]
pub fn rank(bits: u64, style: u8) -> Option<u64> {
    const SIGN: u64 = 1 << 63;
    let (bits, infinity) = match style {
        kind::SIGNED => return Some(bits ^ SIGN),
        kind::FLOAT32 => (bits << 32, u64::from(f32::INFINITY.to_bits()) << 32),
        kind::FLOAT64 => (bits, f64::INFINITY.to_bits()),
        _ => return Some(bits),
    };
    let magnitude = bits & !SIGN;
    (magnitude <= infinity).then(|| if bits < SIGN { SIGN + magnitude } else { SIGN - magnitude })
}

#[inline(always)]
pub(super) fn read<H: Hit>(hit: &H, source: Source) -> Value<'_> {
    if source.kind() < source::THREAD {
        let value = hit.value(source);
        // This lets the compiler drop all code for text.
        return if H::HAS_TEXT { value } else { Value::number(value.bits, value.kind) };
    }
    if source.kind() == source::CPU {
        Value::number(hit.cpu().into(), kind::UNSIGNED)
    } else if source.kind() == source::THREAD {
        Value::number(hit.task(), kind::THREAD)
    } else {
        Value::number(hit.task() >> 32, kind::PROCESS)
    }
}

impl Program<'_> {
    /// The items of the list at `list`, which may be 0.
    #[inline(always)]
    pub fn items(self, list: usize, most: usize) -> impl Iterator<Item = u64> {
        let length = if list == 0 { 0 } else { self.position(list).min(most) };
        (1..length + 1).map(move |index| self.get(list + index))
    }

    /// Copies the text at `at`, or as much as fits.
    pub fn text(self, at: usize, buffer: &mut [u8]) -> &[u8] {
        let length = self.position(at).min(buffer.len());
        for (index, byte) in buffer.iter_mut().take(length).enumerate() {
            *byte = (self.get(at + 1 + index / 8) >> (index % 8 * 8)) as u8;
        }
        buffer.get(..length).unwrap_or_default()
    }

    /// Calls `take` with the value of each source in the list.
    #[inline(always)]
    pub(in crate::script) fn each_value(
        self,
        list: usize,
        hit: &impl Hit,
        mut take: impl FnMut(Value),
    ) {
        for source in self.items(list, LONGEST_LIST).map(Source) {
            let value = read(hit, source).cut();
            if value.kind == kind::MISSING && source.kind() == source::ARGUMENT {
                break;
            }
            take(value);
        }
    }

    #[inline(always)]
    pub(super) fn words_of_values(self, list: usize, hit: &impl Hit) -> usize {
        let mut words = 0;
        self.each_value(list, hit, |value| words += value.words());
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_in_the_order_of_their_numbers() {
        let floats = [f64::NEG_INFINITY, -2.5, -1e-300, 0.0, 1e-300, 2.5, f64::INFINITY];
        assert!(floats.map(|it| rank(it.to_bits(), kind::FLOAT64)).is_sorted_by(|a, b| a < b));
        let integers = [i64::MIN, -1, 0, i64::MAX];
        assert!(integers.map(|it| rank(it as u64, kind::SIGNED)).is_sorted_by(|a, b| a < b));
        let [zero, other_zero, nan] =
            [0.0, -0.0, f32::NAN].map(|it| rank(it.to_bits().into(), kind::FLOAT32));
        assert!(zero == other_zero && nan.is_none());
    }
}
