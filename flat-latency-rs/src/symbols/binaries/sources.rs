//! What tells of a file's functions: its symbols, its debug files, Go's table, and DWARF.
//!
//! The first two are always read. The others take longer, and wait until they are needed.

use super::Binary;
use super::debug::{self, DebugFile};
use crate::model::error::{Error, Result};
use flat_symbols::{DebugInfo, Files, GoTable, Storage, SymbolSource, debuginfod};
use sdt_reader::{Elf, Function, Variable};
use std::cell::{Cell, OnceCell};
use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

#[derive(Default)]
pub(super) struct Sources {
    installed: OnceCell<Option<DebugFile>>,
    fetched: OnceCell<DebugFile>,
    /// Whether something has needed more than this machine has.
    may_fetch: Cell<bool>,
    go: OnceCell<Option<GoTable>>,
    /// The functions that DWARF describes, once a name was found nowhere else.
    described: OnceCell<Vec<Described>>,
    storage: Storage,
}

struct Described {
    symbol: String,
    address: u64,
    size: u64,
}

pub(super) fn has_dwarf(elf: &Elf) -> bool {
    [".debug_info", ".zdebug_info"]
        .iter()
        .any(|name| elf.section_range(name).is_some_and(|it| !it.is_empty()))
}

impl Binary {
    /// The functions of every source that has been read, by address.
    pub fn functions(&self) -> Result<Vec<Function<'_>>> {
        let mut functions = self.elf.functions().map_err(|cause| self.error(cause))?;
        let own = functions.len();
        for debug in self.debug_files() {
            functions.extend(SymbolSource::functions(&&debug.elf).unwrap_or_default());
        }
        let is_stripped_go = self.is_go() && functions.iter().all(|it| it.symbol != "runtime.text");
        if is_stripped_go && let Some(table) = self.go_table()? {
            functions.extend(table.functions().map_err(|cause| self.symbols_error(cause))?);
        }
        if let Some(described) = self.sources.described.get() {
            let named = HashSet::<_>::from_iter(functions.iter().map(|it| it.address));
            let unnamed = described.iter().filter(|it| !named.contains(&it.address));
            functions.extend(unnamed.map(|it| Function::new(&it.symbol, it.address, it.size)));
        }
        if functions.len() > own {
            functions.sort_by_key(|function| (function.address, function.symbol));
            functions.dedup_by_key(|function| (function.address, function.symbol));
        }
        Ok(functions)
    }

    /// The variables of the file and of its separate debug file.
    pub fn variables(&self) -> impl Iterator<Item = Variable<'_>> {
        self.symbol_tables().flat_map(|elf| elf.variables().unwrap_or_default())
    }

    pub fn symbol_address(&self, name: &str) -> Option<u64> {
        self.symbol_tables().find_map(|elf| elf.symbol_address(name).ok().flatten())
    }

    pub fn is_stripped(&self) -> bool {
        self.elf.section_range(".symtab").is_none() && self.debug_files().next().is_none()
    }

    pub fn go_table(&self) -> Result<Option<&GoTable>> {
        if let Some(table) = self.sources.go.get() {
            return Ok(table.as_ref());
        }
        let table = if self.is_go() { GoTable::of(&self.elf) } else { Ok(None) };
        let table = table.map_err(|cause| self.symbols_error(cause))?;
        Ok(self.sources.go.get_or_init(|| table).as_ref())
    }

    /// Whether its DWARF is in the file itself, and so is quick to consult.
    pub fn has_own_dwarf(&self) -> bool {
        has_dwarf(&self.elf)
    }

    pub fn has_dwarf(&self) -> bool {
        self.dwarf_file().is_some()
    }

    /// Opens its DWARF anew. Only [`Self::fetch`] asks a server for it.
    pub fn debug_info(&self) -> Result<Option<DebugInfo<'_>>, flat_symbols::Error> {
        let Some((file, _)) = self.dwarf_file() else { return Ok(None) };
        let storage = &self.sources.storage;
        DebugInfo::new(storage.load(file)?, storage, self).map(Some)
    }

    /// Asks the servers of `DEBUGINFOD_URLS` for its DWARF, once, if this machine has none.
    pub fn fetch(&self) -> Result<(), flat_symbols::Error> {
        let is_first = !self.sources.may_fetch.replace(true);
        if let Some(build_id) =
            self.open.build_id.as_ref().filter(|_| is_first && !self.has_dwarf())
            && let Some(debug) = fetch(build_id)?
        {
            self.sources.fetched.get_or_init(|| debug);
        }
        Ok(())
    }

    /// Adds to [`Self::functions`] those that only a server or DWARF knows. Returns `false` if that has
    /// been done, or if there is neither.
    pub fn read_further_names(&self) -> Result<bool, flat_symbols::Error> {
        if self.sources.described.get().is_some() {
            return Ok(false);
        }
        self.fetch()?;
        let Some(info) = self.debug_info()? else { return Ok(false) };
        let owned = |it: Function| Described {
            symbol: it.symbol.into(),
            address: it.address,
            size: it.size,
        };
        let is_code = |it: &Function| self.elf.file_offset(it.address).is_some();
        let described = Vec::from_iter(info.functions()?.into_iter().filter(is_code).map(owned));
        self.sources.described.get_or_init(|| described);
        Ok(true)
    }

    /// The same file with the same DWARF, for another thread.
    pub fn reopen(&self) -> Option<Self> {
        let copy =
            Self::new(self.open.file.try_clone().ok()?, self.open.path.clone(), self.root).ok()?;
        let debug = self.debug_files().find(|debug| has_dwarf(&debug.elf));
        copy.sources.installed.get_or_init(|| debug.and_then(DebugFile::reopen));
        Some(copy)
    }

    pub fn symbols_error(&self, cause: flat_symbols::Error) -> Error {
        Error::Unsupported(format!("{}: {cause}", self.open.name()))
    }

    fn debug_files(&self) -> impl Iterator<Item = &DebugFile> {
        // A file with a symbol table may still have lost its local symbols, to `strip -x`.
        let installed =
            std::iter::once_with(|| self.sources.installed.get_or_init(|| debug::find(self)));
        installed.flatten().chain(self.sources.fetched.get())
    }

    fn symbol_tables(&self) -> impl Iterator<Item = &Elf> {
        std::iter::once(&self.elf).chain(self.debug_files().map(|debug| &debug.elf))
    }

    /// The file that holds its DWARF, and the directory of that file if it is another.
    fn dwarf_file(&self) -> Option<(&File, Option<&Path>)> {
        if self.has_own_dwarf() {
            return Some((&self.open.file, None));
        }
        let debug = self.debug_files().find(|debug| has_dwarf(&debug.elf))?;
        Some((debug.file.as_ref()?, Some(&debug.directory)))
    }
}

fn fetch(build_id: &str) -> Result<Option<DebugFile>, flat_symbols::Error> {
    let open = |file: &File| DebugFile::new(file.try_clone().ok()?, Path::new(""));
    let is_right =
        |file: &File| open(file).is_some_and(|it| it.elf.build_id().as_deref() == Some(build_id));
    Ok(debuginfod::fetch(build_id, is_right)?.as_ref().and_then(open))
}

impl Files for Binary {
    fn supplement(&self, path: &Path, build_id: &str) -> Option<File> {
        let own_path = self.absolute_path();
        let directory = self.dwarf_file()?.1.or(own_path.parent())?;
        let installed = debug::at_path(self, &directory.join(path), build_id)
            .or_else(|| debug::by_build_id(self, build_id));
        match installed {
            None if self.sources.may_fetch.get() => fetch(build_id).ok()??.file,
            found => found?.file,
        }
    }

    fn split_unit(&self, path: &Path) -> Option<File> {
        let beside = self.absolute_path().with_file_name(path.file_name()?);
        [path, &beside].into_iter().find_map(|path| debug::open_all(self, path).next())
    }

    fn package(&self) -> Option<File> {
        let mut path = self.absolute_path().into_os_string();
        path.push(".dwp");
        debug::open_all(self, Path::new(&path)).next()
    }
}
