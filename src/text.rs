//! Text that is built on the heap, or on the stack where nothing may be allocated.

use core::ops::Deref;

pub trait Text: Default + Deref<Target = str> {
    fn push_str(&mut self, text: &str);

    fn truncate(&mut self, length: usize);

    fn joined(parts: &[&str]) -> Self {
        let mut text = Self::default();
        for part in parts {
            text.push_str(part);
        }
        text
    }
}

impl Text for String {
    fn push_str(&mut self, text: &str) {
        String::push_str(self, text);
    }

    fn truncate(&mut self, length: usize) {
        String::truncate(self, length);
    }
}

/// It keeps as many whole characters as fit in `N` bytes.
#[cfg(flat_live)]
pub(crate) struct StackText<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

#[cfg(flat_live)]
impl<const N: usize> Default for StackText<N> {
    fn default() -> Self {
        Self { bytes: [0; N], length: 0 }
    }
}

#[cfg(flat_live)]
impl<const N: usize> Deref for StackText<N> {
    type Target = str;

    fn deref(&self) -> &str {
        self.bytes[..self.length].utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

#[cfg(flat_live)]
impl<const N: usize> Text for StackText<N> {
    fn push_str(&mut self, text: &str) {
        let taken = text.len().min(N - self.length);
        self.bytes[self.length..][..taken].copy_from_slice(&text.as_bytes()[..taken]);
        self.length += taken;
    }

    fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}
