//! The kernel's symbols, from `/proc/kallsyms`.

use crate::model::error::{OrCannot, Result};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Symbol {
    /// 0 where the kernel hides it.
    pub address: u64,
    pub name: String,
    pub module: Option<String>,
    pub is_function: bool,
}

/// The kernel's symbols, sorted by address.
#[derive(Default)]
pub(crate) struct Symbols(Vec<Symbol>);

impl Symbols {
    pub fn read() -> Result<Self> {
        let text = std::fs::read("/proc/kallsyms").or_cannot("read /proc/kallsyms")?;
        Ok(Self::parse(&String::from_utf8_lossy(&text)))
    }

    fn parse(text: &str) -> Self {
        let symbol = |line: &str| {
            let mut words = line.split_ascii_whitespace();
            let (address, kind, name) = (words.next()?, words.next()?, words.next()?);
            // Padding before a function, and the bounds of sections.
            let is_label = name.starts_with("__pfx_")
                || name.starts_with("__cfi_")
                || name.ends_with("_text_start")
                || name.ends_with("_text_end");
            (!is_label).then_some(Symbol {
                address: u64::from_str_radix(address, 16).ok()?,
                name: name.into(),
                module: words.next().map(|module| module.trim_matches(['[', ']']).into()),
                is_function: matches!(kind, "t" | "T" | "w" | "W"),
            })
        };
        let mut symbols = Vec::from_iter(text.lines().filter_map(symbol));
        symbols.sort_by_key(|symbol| symbol.address);
        Self(symbols)
    }

    pub fn functions(&self) -> impl Iterator<Item = &Symbol> {
        self.0.iter().filter(|symbol| symbol.is_function)
    }

    /// The function that holds `address`, or the variable that starts there.
    pub fn at(&self, address: u64) -> Option<&Symbol> {
        let after = self.0.partition_point(|symbol| symbol.address <= address);
        let symbol = self.0.get(after.checked_sub(1)?)?;
        // The table has no sizes, and no function is this long.
        let reach = if symbol.is_function { 1 << 17 } else { 1 };
        (symbol.address != 0 && address - symbol.address < reach).then_some(symbol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_named_only_where_that_is_sure() {
        let symbols = Symbols::parse(
            "f000 d a_lock\n1000 T read\n1ff0 t __pfx_write\n2000 t write\t[ext4]\n",
        );
        let name = |address| symbols.at(address).map(|symbol| &*symbol.name);
        assert_eq!(
            [0xfff, 0x1fff, 0x2010, 0xf000, 0xf008].map(name),
            [None, Some("read"), Some("write"), Some("a_lock"), None]
        );
        assert_eq!(symbols.at(0x2000).unwrap().module.as_deref(), Some("ext4"));
        assert_eq!(Symbols::parse("0 T hidden\n").at(5), None);
    }
}
