//! What a file's dynamic section says.

use super::Binary;
use std::ffi::CStr;

const DT_NEEDED: u64 = 1;
const DT_SONAME: u64 = 14;
const DT_DEBUG: u64 = 21;
const DT_TEXTREL: u64 = 22;
const DT_FLAGS: u64 = 30;
const DF_TEXTREL: u64 = 4;

impl Binary {
    pub fn needed_libraries(&self) -> Vec<String> {
        self.dynamic_strings(DT_NEEDED)
    }

    pub fn soname(&self) -> Option<String> {
        self.dynamic_strings(DT_SONAME).pop()
    }

    /// Whether the loader writes to the file's code.
    pub fn has_text_relocations(&self) -> bool {
        self.dynamic_values(DT_TEXTREL).next().is_some()
            || self.dynamic_values(DT_FLAGS).any(|flags| flags & DF_TEXTREL != 0)
    }

    /// Whether it is run rather than loaded. Only a program has a place for the debugger's pointer.
    pub fn is_program(&self) -> bool {
        self.elf.section_range(".dynamic").is_none()
            || self.dynamic_values(DT_DEBUG).next().is_some()
    }

    /// The values with this tag, of a 64-bit file in this machine's byte order.
    fn dynamic_values(&self, wanted: u64) -> impl Iterator<Item = u64> {
        let section = self.elf.section_data(".dynamic").ok().flatten().unwrap_or_default();
        let entries = section.as_chunks::<8>().0.as_chunks::<2>().0.iter();
        let entries = entries.map(|entry| entry.map(u64::from_ne_bytes));
        entries.filter(move |[tag, _]| *tag == wanted).map(|[_, value]| value)
    }

    fn dynamic_strings(&self, wanted: u64) -> Vec<String> {
        let strings = self.elf.section_data(".dynstr").ok().flatten().unwrap_or_default();
        let string = |offset: u64| {
            let text = CStr::from_bytes_until_nul(strings.get(offset as usize..)?).ok()?;
            Some(text.to_string_lossy().into_owned())
        };
        self.dynamic_values(wanted).filter_map(string).collect()
    }
}
