//! The running kernel's tracepoints and symbols.

use super::kallsyms::Symbols;
use crate::model::error::Result;
use crate::os::kernel::Tracefs;
use crate::symbols::name::Name;
use flat::__private::matches;
use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};

/// Opens each source when it is first needed.
#[derive(Default)]
pub(crate) struct Kernel {
    tracefs: OnceCell<Tracefs>,
    symbols: OnceCell<Symbols>,
}

impl Kernel {
    pub fn tracefs(&self) -> Result<&Tracefs> {
        once(&self.tracefs, Tracefs::open)
    }

    pub fn symbols(&self) -> Result<&Symbols> {
        once(&self.symbols, Symbols::read)
    }

    /// The sorted names that match, of the functions that the kernel is likely to accept.
    pub fn probeable_functions(&self, pattern: &str) -> Result<Vec<String>> {
        let traceable = self.tracefs()?.read("available_filter_functions").unwrap_or_default();
        let traceable: HashSet<_> =
            traceable.lines().filter_map(|line| line.split(' ').next()).collect();
        let symbols = self
            .symbols()?
            .functions()
            .filter(|symbol| traceable.is_empty() || traceable.contains(&*symbol.name));
        let names = symbols
            .map(|symbol| Name::demangle(&symbol.name))
            .filter(|name| !name.is_fragment && matches(pattern, &name.path));
        Ok(Vec::from_iter(BTreeSet::from_iter(names.map(|name| name.path))))
    }
}

fn once<T>(cell: &OnceCell<T>, make: fn() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(known) => Ok(known),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
