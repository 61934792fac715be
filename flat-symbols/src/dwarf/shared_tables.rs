//! The tables that units share: abbreviations, and the files of a table of lines.
//!
//! Opening a unit reads both. Many tiny units that name one huge table would take time and memory in
//! the square of the file's size.

use super::Slice;
use crate::Error;
use gimli::{
    Abbreviations, DebugAbbrev, DebugAbbrevOffset, Dwarf, LittleEndian, Section, Unit, UnitHeader,
};
use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How many names of files the open units may hold for each byte of `.debug_line`, and beyond that.
const FILES_A_BYTE: usize = 4;
const SPARE_FILES: usize = 1 << 20;

pub(super) struct SharedTables {
    /// The key is a table's offset.
    abbreviations: BTreeMap<usize, OnceCell<Arc<Abbreviations>>>,
    files_left: Cell<usize>,
}

impl SharedTables {
    pub fn new<'a>(
        dwarf: &Dwarf<Slice>,
        headers: impl Iterator<Item = UnitHeader<Slice<'a>>>,
    ) -> Self {
        Self {
            abbreviations: headers
                .map(|header| (header.debug_abbrev_offset().0, OnceCell::new()))
                .collect(),
            files_left: Cell::new(SPARE_FILES + FILES_A_BYTE * dwarf.debug_line.reader().len()),
        }
    }

    pub fn open<'a>(
        &self,
        dwarf: &Dwarf<Slice<'a>>,
        header: UnitHeader<Slice<'a>>,
    ) -> Result<Unit<Slice<'a>>, Error> {
        let unit = Unit::new_with_abbreviations(
            dwarf,
            header,
            self.abbreviations(dwarf, header.debug_abbrev_offset().0)?,
        )?;
        let lines = unit.line_program.as_ref().map(|program| program.header());
        let files = lines.map_or(0, |it| it.file_names().len() + it.include_directories().len());
        let left = self.files_left.get().checked_sub(files);
        self.files_left
            .set(left.ok_or_else(|| Error::damaged("its units name far more files than it has"))?);
        Ok(unit)
    }

    /// Each table is read once, and no further than to the start of the next.
    fn abbreviations(
        &self,
        dwarf: &Dwarf<Slice>,
        start: usize,
    ) -> Result<Arc<Abbreviations>, Error> {
        let cell = &self.abbreviations[&start];
        if let Some(table) = cell.get() {
            return Ok(Arc::clone(table));
        }
        let section = dwarf.debug_abbrev.reader().slice();
        let next = self
            .abbreviations
            .range(start..)
            .nth(1)
            .map_or(section.len(), |(next, _)| section.len().min(*next));
        let table = DebugAbbrev::new(&section[..next], LittleEndian)
            .abbreviations(DebugAbbrevOffset(start))?;
        Ok(Arc::clone(cell.get_or_init(|| Arc::new(table))))
    }
}
