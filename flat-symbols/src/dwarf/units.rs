//! The units of a file, and which of them holds an address.

use super::entry::Entry;
use super::shared_tables::SharedTables;
use super::{DebugInfo, Slice, loader};
use crate::Error;
use crate::storage::ElfFile;
use gimli::{
    DebugInfoOffset, DebugTypeSignature, DwTag, Dwarf, DwarfPackage, UnitHeader, UnitOffset,
    UnitRef, UnitType,
};
use std::cell::OnceCell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// The units of one file.
pub(super) struct Units<'a> {
    pub dwarf: Arc<Dwarf<Slice<'a>>>,
    /// Those of `.debug_info` come first, by offset.
    slots: Vec<Slot<'a>>,
    tables: SharedTables,
    /// Code that `.debug_aranges` lists, and code that only its unit does. Each has the unit's index.
    listed: OnceCell<Vec<(Range<u64>, usize)>>,
    unlisted: OnceCell<Vec<(Range<u64>, usize)>>,
}

struct Slot<'a> {
    header: UnitHeader<Slice<'a>>,
    unit: OnceCell<Box<gimli::Unit<Slice<'a>>>>,
    /// For a skeleton, the file that has its entries, and their unit's index there.
    split: OnceCell<(Box<Units<'a>>, usize)>,
    /// Each range of a function's code, with the function's entry. They are sorted.
    code: OnceCell<Vec<(Range<u64>, UnitOffset)>>,
}

/// A unit that has been opened.
#[derive(Clone, Copy)]
pub(super) struct Unit<'d, 'a> {
    pub info: &'d DebugInfo<'a>,
    pub file: &'d Units<'a>,
    pub index: usize,
    pub unit: UnitRef<'d, Slice<'a>>,
    /// The unit that has its table of lines.
    pub with_lines: UnitRef<'d, Slice<'a>>,
}

pub(super) fn get_or_try<T>(
    cell: &OnceCell<T>,
    make: impl FnOnce() -> Result<T, Error>,
) -> Result<&T, Error> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = make()?;
    Ok(cell.get_or_init(|| value))
}

impl<'a> Units<'a> {
    pub fn new(dwarf: Arc<Dwarf<Slice<'a>>>) -> Result<Self, Error> {
        let mut slots = Vec::new();
        for header in dwarf.units().chain(dwarf.type_units()) {
            let (unit, split, code) = Default::default();
            slots.push(Slot { header: header?, unit, split, code });
        }
        let tables = SharedTables::new(&dwarf, slots.iter().map(|slot| slot.header));
        Ok(Self { dwarf, slots, tables, listed: OnceCell::new(), unlisted: OnceCell::new() })
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn open<'d>(
        &'d self,
        info: &'d DebugInfo<'a>,
        index: usize,
    ) -> Result<Unit<'d, 'a>, Error> {
        let slot = &self.slots[index];
        let unit = get_or_try(&slot.unit, || Ok(Box::new(self.parse(index)?)))?;
        let unit = unit.unit_ref(&self.dwarf);
        Ok(Unit { info, file: self, index, unit, with_lines: unit })
    }

    fn parse(&self, index: usize) -> Result<gimli::Unit<Slice<'a>>, Error> {
        self.tables.open(&self.dwarf, self.slots[index].header)
    }

    /// The same sections for a reader that opens every unit, with the tables that were read safely.
    pub fn checked_dwarf(&self) -> Result<Dwarf<Slice<'a>>, Error> {
        let mut abbreviations_cache = gimli::AbbreviationsCache::new();
        for index in 0..self.len() {
            let unit = self.parse(index)?;
            abbreviations_cache.set::<Slice>(unit.header.debug_abbrev_offset(), unit.abbreviations);
        }
        Ok(Dwarf { abbreviations_cache, sup: self.dwarf.sup.clone(), ..*self.dwarf })
    }

    fn index_at(&self, offset: DebugInfoOffset) -> Option<usize> {
        let starts_before =
            |slot: &Slot| slot.header.debug_info_offset().is_some_and(|it| it <= offset);
        self.slots.partition_point(starts_before).checked_sub(1)
    }

    pub fn entry_at<'d>(
        &'d self,
        info: &'d DebugInfo<'a>,
        offset: DebugInfoOffset,
    ) -> Result<Entry<'d, 'a>, Error> {
        let dangling = || Error::damaged("a reference leads nowhere");
        let unit = self.open(info, self.index_at(offset).ok_or_else(dangling)?)?;
        unit.entry(offset.to_unit_offset(&unit.unit.header).ok_or_else(dangling)?)
    }

    pub fn type_signed<'d>(
        &'d self,
        info: &'d DebugInfo<'a>,
        wanted: DebugTypeSignature,
    ) -> Result<Entry<'d, 'a>, Error> {
        for (index, slot) in self.slots.iter().enumerate() {
            if let UnitType::Type { type_signature, type_offset }
            | UnitType::SplitType { type_signature, type_offset } = slot.header.type_()
                && type_signature == wanted
            {
                return self.open(info, index)?.entry(type_offset);
            }
        }
        Err(Error::Missing("a unit of types".into()))
    }

    fn listed(&self) -> Result<&[(Range<u64>, usize)], Error> {
        let read = || {
            let mut ranges = Vec::new();
            for header in self.dwarf.debug_aranges.headers() {
                let header = header?;
                let Some(index) = self.index_at(header.debug_info_offset()) else { continue };
                for entry in header.entries() {
                    ranges.extend(usable(entry?.range()).map(|range| (range, index)));
                }
            }
            Ok(sorted(ranges))
        };
        Ok(get_or_try(&self.listed, read)?)
    }

    fn unlisted(&self) -> Result<&[(Range<u64>, usize)], Error> {
        let read = || {
            let (mut ranges, mut is_listed) = (Vec::new(), vec![false; self.len()]);
            for (_, index) in self.listed()? {
                is_listed[*index] = true;
            }
            for index in (0..self.len()).filter(|index| !is_listed[*index]) {
                // It is not kept, since few of these will be needed again.
                for range in self.dwarf.unit_ranges(&self.parse(index)?)? {
                    ranges.extend(usable(range?).map(|range| (range, index)));
                }
            }
            Ok(sorted(ranges))
        };
        Ok(get_or_try(&self.unlisted, read)?)
    }
}

/// A linker gives the address 0 to code that it has discarded.
fn usable(range: gimli::Range) -> Option<Range<u64>> {
    Some(range.begin..range.end).filter(|range| range.start != 0 && !range.is_empty())
}

fn sorted<T>(mut ranges: Vec<(Range<u64>, T)>) -> Vec<(Range<u64>, T)> {
    ranges.sort_by_key(|(range, _)| range.start);
    ranges
}

pub(super) fn holding<T: Copy>(ranges: &[(Range<u64>, T)], address: u64) -> Option<T> {
    let before = &ranges[..ranges.partition_point(|(range, _)| range.start <= address)];
    before.last().filter(|(range, _)| range.contains(&address)).map(|(_, value)| *value)
}

impl<'a> DebugInfo<'a> {
    /// The index of the unit that this address was compiled in.
    pub(super) fn unit_at(&self, address: u64) -> Result<Option<usize>, Error> {
        match holding(self.units.listed()?, address) {
            None => Ok(holding(self.units.unlisted()?, address)),
            found => Ok(found),
        }
    }

    /// One of the main file's units, or for a skeleton the unit that it stands for.
    pub(super) fn compiled_unit(&self, index: usize) -> Result<Unit<'_, 'a>, Error> {
        let skeleton = self.units.open(self, index)?;
        let Some(id) = skeleton.unit.dwo_id else { return Ok(skeleton) };
        let (file, index) =
            get_or_try(&self.units.slots[index].split, || self.open_split(skeleton.unit, id))?;
        Ok(Unit { with_lines: skeleton.unit, ..file.open(self, *index)? })
    }

    fn open_split(
        &self,
        skeleton: UnitRef<Slice<'a>>,
        id: gimli::DwoId,
    ) -> Result<(Box<Units<'a>>, usize), Error> {
        let name = skeleton.dwo_name()?.map(|name| skeleton.attr_string(name)).transpose()?;
        let text = |part: Slice| part.to_string_lossy().into_owned();
        let path = PathBuf::from_iter([skeleton.comp_dir, name].into_iter().flatten().map(text));
        let missing = || Error::Missing(path.display().to_string());
        let packaged =
            self.package()?.as_ref().map(|package| package.find_cu(id, &self.units.dwarf));
        let dwarf = match packaged.transpose()?.flatten() {
            Some(dwarf) => dwarf,
            None => {
                let bytes =
                    self.storage.load(&self.files.split_unit(&path).ok_or_else(missing)?)?;
                let elf = ElfFile::parse(bytes).map_err(Error::damaged)?;
                let mut dwarf = Dwarf::load(loader(self.storage, &elf, true))?;
                dwarf.make_dwo(&self.units.dwarf);
                dwarf
            }
        };
        let file = Box::new(Units::new(Arc::new(dwarf))?);
        for index in 0..file.len() {
            let mut unit = file.parse(index)?;
            // A file that another build has left has another id.
            if unit.dwo_id == Some(id) {
                unit.copy_relocated_attributes(&skeleton);
                let _ = file.slots[index].unit.set(Box::new(unit));
                return Ok((file, index));
            }
        }
        Err(missing())
    }

    fn package(&self) -> Result<&Option<DwarfPackage<Slice<'a>>>, Error> {
        get_or_try(&self.package, || {
            let Some(file) = self.files.package() else { return Ok(None) };
            let elf = ElfFile::parse(self.storage.load(&file)?).map_err(Error::damaged)?;
            let empty = Slice::new(&[], gimli::LittleEndian);
            DwarfPackage::load(loader(self.storage, &elf, true), empty).map(Some)
        })
    }
}

impl<'d, 'a> Unit<'d, 'a> {
    pub fn entry(self, offset: UnitOffset) -> Result<Entry<'d, 'a>, Error> {
        Ok(Entry { unit: self, die: self.unit.entry(offset)? })
    }

    pub fn root(self) -> Result<Entry<'d, 'a>, Error> {
        self.entry(self.unit.header.root_offset())
    }

    /// Rust's compiler calls itself clang too.
    pub fn is_llvms(self) -> bool {
        let producer = self.root().and_then(|root| root.text(gimli::DW_AT_producer));
        producer.is_ok_and(|it| it.is_some_and(|it| it.contains("clang")))
    }

    /// The offset and depth of each entry that has one of these tags. The others are only skipped.
    pub fn find(self, tags: &[DwTag]) -> Result<Vec<(UnitOffset, isize)>, Error> {
        let (mut entries, mut found) = (self.unit.entries_raw(None)?, Vec::new());
        while !entries.is_empty() {
            let place = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            if tags.contains(&abbreviation.tag()) {
                found.push(place);
            }
            entries.skip_attributes(abbreviation.attributes())?;
        }
        Ok(found)
    }

    pub fn code(self) -> Result<&'d [(Range<u64>, UnitOffset)], Error> {
        let read = || {
            let mut code = Vec::new();
            for (offset, _) in self.find(&[gimli::DW_TAG_subprogram])? {
                for range in self.unit.die_ranges(&self.unit.entry(offset)?)? {
                    code.extend(usable(range?).map(|range| (range, offset)));
                }
            }
            Ok(sorted(code))
        };
        Ok(get_or_try(&self.file.slots[self.index].code, read)?)
    }
}
