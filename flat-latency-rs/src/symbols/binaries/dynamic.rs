//! The names in a file's dynamic section.

use super::Binary;
use std::ffi::CStr;

const DT_NEEDED: u64 = 1;
const DT_SONAME: u64 = 14;

impl Binary {
    pub fn needed_libraries(&self) -> Vec<String> {
        self.dynamic_strings(DT_NEEDED)
    }

    pub fn soname(&self) -> Option<String> {
        self.dynamic_strings(DT_SONAME).pop()
    }

    /// Reads the dynamic strings with this tag, of a 64-bit file in this machine's byte order.
    fn dynamic_strings(&self, wanted: u64) -> Vec<String> {
        let [entries, strings] = [".dynamic", ".dynstr"]
            .map(|name| self.elf.section_data(name).ok().flatten().unwrap_or_default());
        let words = Vec::from_iter(entries.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        let string = |offset: u64| {
            let text = CStr::from_bytes_until_nul(strings.get(offset as usize..)?).ok()?;
            Some(text.to_string_lossy().into_owned())
        };
        let entries = words.as_chunks().0.iter().filter(|[tag, _]| *tag == wanted);
        entries.filter_map(|[_, offset]| string(*offset)).collect()
    }
}
