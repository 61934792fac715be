//! What the dynamic loader puts into a file's pointer slots.

use crate::elf::Header64;
use crate::{Architecture, Elf, Error};
use object::elf;
use object::read::elf::FileHeader;
use std::collections::HashMap;

/// The function that a slot of the global offset table ends up pointing to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Import<'elf> {
    /// This address of the same file.
    Local(u64),
    /// Whichever loaded file defines this symbol.
    Symbol(&'elf str),
    /// Whatever the resolver at this address picks.
    Indirect(u64),
}

impl Elf {
    /// The slots of the global offset table, by address. Empty except on x86-64 and aarch64.
    pub fn imports(&self) -> Result<HashMap<u64, Import<'_>>, Error> {
        let mut imports = HashMap::new();
        let (relative, indirect) = match self.architecture() {
            Architecture::X86_64 if self.is_64 => (elf::R_X86_64_RELATIVE, elf::R_X86_64_IRELATIVE),
            Architecture::Aarch64 if self.is_64 => {
                (elf::R_AARCH64_RELATIVE, elf::R_AARCH64_IRELATIVE)
            }
            _ => return Ok(imports),
        };
        let tables = [".got", ".got.plt"].map(|name| self.section_range(name).unwrap_or_default());

        // Without a relocation, or with a packed one, the slot holds its target already.
        let mut stored = self.section_data(".got")?.unwrap_or_default();
        for slot in tables[0].clone().step_by(8) {
            let Some(target) = self.take_address(&mut stored) else { break };
            imports.insert(slot, Import::Local(target));
        }

        let symbols = self.symbols(elf::SHT_DYNSYM)?;
        for data in
            self.each_contents(|section| matches!(&*section.name, ".rela.dyn" | ".rela.plt"))?
        {
            let entries: &[<Header64 as FileHeader>::Rela] =
                object::pod::slice_from_all_bytes(data)
                    .map_err(|()| Error::corrupt("a relocation table ends inside an entry"))?;
            for entry in entries {
                let slot = entry.r_offset.get(self.endian);
                if !tables.iter().any(|table| table.contains(&slot)) {
                    continue;
                }
                let addend = entry.r_addend.get(self.endian) as u64;
                let import = match entry.r_type(self.endian, false) {
                    kind if kind == relative => Some(Import::Local(addend)),
                    kind if kind == indirect => Some(Import::Indirect(addend)),
                    _ => symbols
                        .get(entry.r_sym(self.endian, false) as usize)
                        .map(|symbol| Import::Symbol(symbol.name)),
                };
                imports.extend(import.map(|import| (slot, import)));
            }
        }
        Ok(imports)
    }
}
