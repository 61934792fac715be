//! DWARF. A unit is read only once something in it is needed.

mod entry;
mod frames;
mod inlining;
mod location;
mod passing;
mod paths;
mod shared_tables;
mod subprogram;
mod types;
mod units;

pub use frames::SourceFrame;
pub use inlining::Inlining;
pub use location::{Bits, Prologue, Word};
pub use paths::{NumberKind, Request, Root, Step, Value};

use crate::storage::ElfFile;
use crate::{Error, Line, Storage, SymbolSource};
use gimli::{Dwarf, DwarfPackage, EndianSlice, LittleEndian, SectionId};
use object::Object;
use sdt_reader::Function;
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use units::Units;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Finds the other files that hold parts of a file's debug information.
pub trait Files {
    /// The file that `dwz` has moved shared entries to.
    fn supplement(&self, path: &Path, build_id: &str) -> Option<File>;
    /// A `.dwo` file, by the path that the compiler gave it.
    fn split_unit(&self, path: &Path) -> Option<File>;
    /// The `.dwp` file that holds all of those.
    fn package(&self) -> Option<File>;
}

/// The DWARF of one program or library.
pub struct DebugInfo<'a> {
    storage: &'a Storage,
    files: &'a dyn Files,
    units: Units<'a>,
    supplement: Option<Units<'a>>,
    package: OnceCell<Option<DwarfPackage<Slice<'a>>>>,
    lines: OnceCell<addr2line::Context<Slice<'a>>>,
}

impl From<gimli::Error> for Error {
    fn from(cause: gimli::Error) -> Self {
        Self::damaged(cause)
    }
}

impl<'a> DebugInfo<'a> {
    /// `bytes` are the ELF file that holds the DWARF.
    pub fn new(bytes: &'a [u8], storage: &'a Storage, files: &'a dyn Files) -> Result<Self, Error> {
        let elf = ElfFile::parse(bytes).map_err(Error::damaged)?;
        let mut dwarf = Dwarf::load(loader(storage, &elf, false))?;
        let mut supplement = None;
        if let Some((path, build_id)) = elf.gnu_debugaltlink().map_err(Error::damaged)? {
            let path = Path::new(OsStr::from_bytes(path));
            let build_id = String::from_iter(build_id.iter().map(|byte| format!("{byte:02x}")));
            let file = files.supplement(path, &build_id);
            let file = file.ok_or_else(|| Error::Missing(path.display().to_string()))?;
            let elf = ElfFile::parse(storage.load(&file)?).map_err(Error::damaged)?;
            dwarf.load_sup(loader(storage, &elf, false))?;
            supplement = dwarf.sup.clone().map(Units::new).transpose()?;
        }
        let (units, package, lines) =
            (Units::new(Arc::new(dwarf))?, OnceCell::new(), OnceCell::new());
        Ok(Self { storage, files, units, supplement, package, lines })
    }
}

/// Reads each section that is asked for, but for those that nothing here uses.
fn loader<'a>(
    storage: &'a Storage,
    elf: &ElfFile<'a>,
    is_split: bool,
) -> impl Fn(SectionId) -> Result<Slice<'a>, Error> {
    move |id| {
        let name = match id {
            SectionId::DebugMacinfo | SectionId::DebugMacro | SectionId::DebugNames => None,
            _ if is_split => id.dwo_name(),
            _ => Some(id.name()),
        };
        let bytes = name.map_or(Ok(&[][..]), |name| storage.section(elf, name))?;
        Ok(Slice::new(bytes, LittleEndian))
    }
}

impl<'a> SymbolSource<'a> for DebugInfo<'a> {
    /// It reads every unit.
    fn functions(&self) -> Result<Vec<Function<'a>>, Error> {
        let mut functions = Vec::new();
        for index in 0..self.units.len() {
            let unit = self.compiled_unit(index)?;
            for (range, offset) in unit.code()? {
                let entry = unit.entry(*offset)?;
                // The other ranges are the parts that were split off.
                let is_first = unit
                    .unit
                    .die_ranges(&entry.die)?
                    .next()?
                    .is_some_and(|it| it.begin == range.start);
                if let Some(symbol) = entry.symbol()?.filter(|_| is_first) {
                    functions.push(Function::new(symbol, range.start, range.end - range.start));
                }
            }
        }
        Ok(functions)
    }

    fn line_at(&self, address: u64) -> Result<Option<Line>, Error> {
        // At a function's first instruction, the line may be that of something that was inlined there.
        if let Some(line) =
            self.subprogram_at(address)?.map(|it| it.declared_at()).transpose()?.flatten()
        {
            return Ok(Some(line));
        }
        let location = self.line_tables()?.find_location(address)?;
        Ok(location.and_then(|it| Some(Line { file: it.file?.into(), number: it.line? })))
    }
}
