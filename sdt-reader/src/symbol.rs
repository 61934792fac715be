//! The symbol tables.

use crate::elf::{Header32, Header64};
use crate::source::string_at;
use crate::{Architecture, Elf, Error};
use object::read::elf::{FileHeader, Sym};
use object::{Endianness, SymbolIndex, elf};

const LONGEST_NAME: usize = 1 << 16;

/// A function that a symbol table defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function<'elf> {
    /// The symbol, still mangled.
    pub symbol: &'elf str,
    /// The address of its first instruction.
    pub address: u64,
    /// Its length in bytes; 0 if the symbol does not say.
    pub size: u64,
    /// Whether `address` is a resolver, which picks the implementation at load time (an IFUNC).
    pub is_indirect: bool,
    /// The symbol's version, such as `GLIBC_2.2.5`.
    pub version: Option<&'elf str>,
    /// Whether only programs linked against that older version use it (`f@V1`, not `f@@V2`).
    pub is_superseded: bool,
}

impl<'elf> Function<'elf> {
    /// A function that something other than a symbol table tells of.
    pub fn new(symbol: &'elf str, address: u64, size: u64) -> Self {
        Self { symbol, address, size, is_indirect: false, version: None, is_superseded: false }
    }
}

/// A static variable that a symbol table defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable<'elf> {
    /// The symbol, still mangled.
    pub symbol: &'elf str,
    /// The address of its first byte.
    pub address: u64,
    /// Its length in bytes.
    pub size: u64,
}

/// An entry of either table.
pub(crate) struct Symbol<'elf> {
    pub name: &'elf str,
    pub address: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub is_defined: bool,
}

impl Elf {
    /// The functions of both symbol tables, by address, each name once per address.
    pub fn functions(&self) -> Result<Vec<Function<'_>>, Error> {
        let mut functions = Vec::new();
        let dynamic = self.symbols(elf::SHT_DYNSYM)?;
        let versions = if self.is_64 {
            self.versions::<Header64>(dynamic.len())
        } else {
            self.versions::<Header32>(dynamic.len())
        };
        let versions =
            versions.unwrap_or_default().into_iter().chain(std::iter::repeat((None, false)));
        for (symbol, version) in dynamic.iter().chain(&self.symbols(elf::SHT_SYMTAB)?).zip(versions)
        {
            let is_code = matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
            if is_code && symbol.is_defined && !symbol.name.is_empty() {
                functions.push(self.function(symbol, version));
            }
        }
        // The sort is stable, so the dynamic table's entry, which knows its version, is kept.
        functions
            .sort_by_key(|function| (function.address, function.symbol, function.is_superseded));
        functions.dedup_by_key(|function| (function.address, function.symbol));
        Ok(functions)
    }

    fn function<'elf>(
        &self,
        symbol: &Symbol<'elf>,
        version: (Option<&'elf str>, bool),
    ) -> Function<'elf> {
        // The static table spells versions out in the name. Go's names may hold an `@` of their own.
        let spelled = symbol.name.split_once('@').filter(|(name, _)| !name.contains('/'));
        let (name, (version, is_superseded)) = match spelled {
            Some((name, rest)) => {
                (name, (Some(rest.trim_start_matches('@')), !rest.starts_with('@')))
            }
            None => (symbol.name, version),
        };
        let thumb_bit = u64::from(self.architecture() == Architecture::Arm);
        Function {
            symbol: name,
            address: symbol.address & !thumb_bit,
            size: symbol.size,
            is_indirect: symbol.kind == elf::STT_GNU_IFUNC,
            version,
            is_superseded,
        }
    }

    /// The variables of both symbol tables, in no order. One may be in both.
    pub fn variables(&self) -> Result<Vec<Variable<'_>>, Error> {
        let symbols =
            self.symbols(elf::SHT_DYNSYM)?.into_iter().chain(self.symbols(elf::SHT_SYMTAB)?);
        let data = symbols.filter(|symbol| symbol.kind == elf::STT_OBJECT && symbol.is_defined);
        Ok(data
            .map(|Symbol { name, address, size, .. }| Variable { symbol: name, address, size })
            .collect())
    }

    /// The address of the one symbol of this name; `None` if there is none or several.
    pub fn symbol_address(&self, name: &str) -> Result<Option<u64>, Error> {
        let symbols = [self.symbols(elf::SHT_SYMTAB)?, self.symbols(elf::SHT_DYNSYM)?];
        let named =
            symbols.iter().flatten().filter(|symbol| symbol.is_defined && symbol.name == name);
        let mut addresses = named.map(|symbol| symbol.address);
        Ok(addresses.next().filter(|first| addresses.all(|other| other == *first)))
    }

    pub(crate) fn symbols(&self, table: elf::SectionType) -> Result<Vec<Symbol<'_>>, Error> {
        let Some(section) = self.sections.iter().find(|section| section.kind == table) else {
            return Ok(Vec::new());
        };
        let names = self.sections.get(section.link as usize);
        let names =
            names.ok_or_else(|| Error::corrupt(format!("{} has no string table", section.name)))?;
        let (entries, names) = (self.contents(section)?, self.contents(names)?);
        let symbols = if self.is_64 {
            self.decode::<Header64>(entries, names)
        } else {
            self.decode::<Header32>(entries, names)
        };
        symbols.ok_or_else(|| Error::corrupt(format!("{} ends inside a symbol", section.name)))
    }

    fn decode<'elf, H>(&self, entries: &[u8], names: &'elf [u8]) -> Option<Vec<Symbol<'elf>>>
    where
        H: FileHeader<Endian = Endianness>,
    {
        let entries: &[H::Sym] = object::pod::slice_from_all_bytes(entries).ok()?;
        let symbols = entries.iter().map(|entry| Symbol {
            name: string_at(names, entry.st_name(self.endian), LONGEST_NAME)
                .and_then(|name| str::from_utf8(name).ok())
                .unwrap_or_default(),
            address: entry.st_value(self.endian).into(),
            size: entry.st_size(self.endian).into(),
            kind: entry.st_type(),
            is_defined: !entry.is_undefined(self.endian),
        });
        Some(symbols.collect())
    }

    /// For each dynamic symbol, its version and whether that is hidden.
    fn versions<H>(&self, count: usize) -> Option<Vec<(Option<&str>, bool)>>
    where
        H: FileHeader<Endian = Endianness>,
    {
        let sections = H::parse(&self.source).ok()?.sections(self.endian, &self.source).ok()?;
        let table = sections.versions(self.endian, &self.source).ok()??;
        let version = |symbol| {
            let index = table.version_index(self.endian, SymbolIndex(symbol));
            let name = table.version(index.index()).ok().flatten().map(|version| version.name());
            (name.and_then(|name| str::from_utf8(name).ok()), index.is_hidden())
        };
        Some((0..count).map(version).collect())
    }
}
