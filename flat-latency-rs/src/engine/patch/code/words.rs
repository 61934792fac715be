//! What a stub collects for a script. None of it can fault.

use flat_recorder::patch::layout::Site;

/// Registers have their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine::patch) enum Word {
    Constant(u64),
    Register(u8),
    /// The word so many bytes from the stack pointer, or from the frame pointer.
    OnStack {
        base: u8,
        offset: i16,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::engine::patch) struct Words([Option<Word>; Site::MAX_WORDS]);

impl Words {
    /// Returns its index, or `None` if there is no room for another.
    pub fn add(&mut self, word: Word) -> Option<u8> {
        let index = self.0.iter().position(|place| place.is_none_or(|known| known == word))?;
        self.0[index] = Some(word);
        Some(index as u8)
    }

    pub(super) fn to_vec(self) -> Vec<Word> {
        self.0.into_iter().flatten().collect()
    }
}
