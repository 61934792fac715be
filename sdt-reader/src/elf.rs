//! An ELF file's headers, with class and byte order ironed out.

use crate::Error;
use crate::source::{Source, lossy, string_at, take_string};
use object::elf;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, ReadCache, ReadRef};
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

const CODE_WINDOW: u64 = 1024;

pub(crate) type Header32 = elf::FileHeader32<Endianness>;
pub(crate) type Header64 = elf::FileHeader64<Endianness>;

/// The instruction set of an ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Architecture {
    X86_64,
    I386,
    Aarch64,
    Arm,
    Riscv,
    PowerPc,
    S390,
    /// Markers are listed, but their arguments are not parsed.
    Other,
}

pub(crate) struct Section {
    pub name: String,
    pub kind: elf::SectionType,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
}

/// A `PT_LOAD` entry.
pub(crate) struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub align: u64,
    pub writable: bool,
    pub executable: bool,
}

impl Segment {
    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let within = address.checked_sub(self.address).filter(|within| *within < self.file_size)?;
        self.offset.checked_add(within)
    }
}

/// An open ELF file. It keeps what it has read until it is dropped.
pub struct Elf {
    pub(crate) source: Source,
    pub(crate) endian: Endianness,
    pub(crate) is_64: bool,
    pub(crate) sections: Vec<Section>,
    pub(crate) segments: Vec<Segment>,
    size: u64,
    architecture: Architecture,
    interpreter: Option<Range<u64>>,
}

impl Elf {
    /// Opens a file and reads its headers.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        // Opening a pipe would block.
        if !fs::metadata(&path)?.is_file() {
            return Err(Error::NotRegular);
        }
        Self::from_file(File::open(path)?)
    }

    /// Reads the headers of a file that is already open.
    pub fn from_file(file: File) -> Result<Self, Error> {
        Self::new(Source::File(ReadCache::new(file)))
    }

    /// Reads the headers of a file that is in memory.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self, Error> {
        Self::new(Source::Memory(bytes.into()))
    }

    fn new(source: Source) -> Result<Self, Error> {
        let size = source.len().map_err(|()| Error::NotRegular)?;
        let mut elf = Self {
            source,
            endian: Endianness::Little,
            is_64: true,
            sections: Vec::new(),
            segments: Vec::new(),
            size,
            architecture: Architecture::Other,
            interpreter: None,
        };
        match elf.read("the header", 0, size.min(8))? {
            [0x7f, b'E', b'L', b'F', 1, ..] => elf.read_headers::<Header32>()?,
            [0x7f, b'E', b'L', b'F', ..] => elf.read_headers::<Header64>()?,
            [] => return Err(Error::NotElf("it is empty")),
            [b'#', b'!', ..] => return Err(Error::NotElf("it is a script: name its interpreter")),
            b"!<arch>\n" => return Err(Error::NotElf("it is an archive: link or unpack it first")),
            _ => return Err(Error::NotElf("it does not start with the ELF magic number")),
        }
        Ok(elf)
    }

    fn read_headers<H: FileHeader<Endian = Endianness>>(&mut self) -> Result<(), Error> {
        let source = &self.source;
        self.check_range("the header", 0, size_of::<H>() as u64)?;
        let header = H::parse(source).map_err(Error::corrupt)?;
        let endian = header.endian().map_err(Error::corrupt)?;
        let table = |count: u16, entry: u16| u64::from(count) * u64::from(entry);
        let programs_size = table(header.e_phnum(endian), header.e_phentsize(endian));
        let sections_size = table(header.e_shnum(endian), header.e_shentsize(endian));
        self.check_range("the program header table", header.e_phoff(endian).into(), programs_size)?;
        self.check_range("the section header table", header.e_shoff(endian).into(), sections_size)?;

        for program in header.program_headers(endian, source).map_err(Error::corrupt)? {
            let (offset, file_size) = program.file_range(endian);
            match program.p_type(endian) {
                elf::PT_INTERP => self.interpreter = Some(offset..offset.saturating_add(file_size)),
                elf::PT_LOAD => self.segments.push(Segment {
                    address: program.p_vaddr(endian).into(),
                    offset,
                    file_size,
                    align: program.p_align(endian).into(),
                    writable: program.p_flags(endian).contains(elf::PF_W),
                    executable: program.p_flags(endian).contains(elf::PF_X),
                }),
                _ => {}
            }
        }

        let headers = header.section_headers(endian, source).map_err(Error::corrupt)?;
        if !headers.is_empty() {
            let names = headers
                .get(header.shstrndx(endian, source).map_err(Error::corrupt)? as usize)
                .and_then(|names| names.file_range(endian))
                .ok_or_else(|| Error::corrupt("it has no table of section names"))?;
            let names = self.read("the table of section names", names.0, names.1)?;
            let sections = headers.iter().map(|section| Section {
                name: lossy(string_at(names, section.sh_name(endian), 64).unwrap_or_default()),
                kind: section.sh_type(endian),
                address: section.sh_addr(endian).into(),
                offset: section.sh_offset(endian).into(),
                size: section.sh_size(endian).into(),
                link: section.sh_link(endian),
            });
            self.sections = sections.collect();
        }

        self.endian = endian;
        self.is_64 = header.is_type_64();
        self.architecture = match header.e_machine(endian) {
            elf::EM_X86_64 => Architecture::X86_64,
            elf::EM_386 => Architecture::I386,
            elf::EM_AARCH64 => Architecture::Aarch64,
            elf::EM_ARM => Architecture::Arm,
            elf::EM_RISCV => Architecture::Riscv,
            elf::EM_PPC | elf::EM_PPC64 => Architecture::PowerPc,
            elf::EM_S390 => Architecture::S390,
            _ => Architecture::Other,
        };
        Ok(())
    }

    /// The instruction set.
    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    /// The bytes in an address: 4 or 8.
    pub fn address_size(&self) -> u8 {
        if self.is_64 { 8 } else { 4 }
    }

    /// The GNU build id, in hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        let data = self.section_data(".note.gnu.build-id").ok()??;
        let note = self.notes(data).next().ok()??;
        Some(note.desc().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// The path of the dynamic loader that starts this program.
    pub fn interpreter(&self) -> Option<String> {
        let range = self.interpreter.as_ref()?;
        let mut path = self.read("the interpreter", range.start, range.end - range.start).ok()?;
        take_string(&mut path).map(lossy)
    }

    /// The contents of the first section of this name, if the file holds them.
    pub fn section_data(&self, name: &str) -> Result<Option<&[u8]>, Error> {
        let stored = self.section(name).filter(|section| section.kind != elf::SHT_NOBITS);
        stored.map(|section| self.contents(section)).transpose()
    }

    /// The addresses of the first section of this name.
    pub fn section_range(&self, name: &str) -> Option<Range<u64>> {
        let section = self.section(name)?;
        Some(section.address..section.address.checked_add(section.size)?)
    }

    /// Where in the file the byte at `address` is loaded from.
    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.file_offset(address))
    }

    /// The address at which the byte at `offset` is loaded when the file's code is mapped. A
    /// mapping is of whole pages, so the byte may lie a little past the code.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        let code = self.segments.iter().filter(|segment| segment.executable);
        let segment =
            code.filter(|segment| segment.offset <= offset).max_by_key(|segment| segment.offset)?;
        segment.address.checked_add(offset - segment.offset)
    }

    /// The instructions at these addresses, if they lie in one executable segment.
    pub fn code(&self, addresses: Range<u64>) -> Option<&[u8]> {
        let last = addresses.end.checked_sub(1).filter(|last| *last >= addresses.start)?;
        let holds_it =
            |segment: &&Segment| segment.executable && segment.file_offset(last).is_some();
        let segment = self.segments.iter().find(holds_it)?;
        let (offset, length) =
            (segment.file_offset(addresses.start)?, addresses.end - addresses.start);
        // Segments that overlap would give an address two offsets.
        if self.file_offset(addresses.start) != Some(offset) {
            return None;
        }
        // Neighbours share a window, which is then read only once.
        let within = offset % CODE_WINDOW;
        match self.read("code", offset - within, CODE_WINDOW) {
            Ok(window) if within + length <= CODE_WINDOW => {
                Some(&window[within as usize..][..length as usize])
            }
            _ => self.read("code", offset, length).ok(),
        }
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    pub(crate) fn contents(&self, section: &Section) -> Result<&[u8], Error> {
        self.read(&format!("section {}", section.name), section.offset, section.size)
    }

    /// The contents of every section that `wanted` picks. Sections cannot overlap, so a corrupt
    /// table cannot make this read more than the file once.
    pub(crate) fn each_contents(
        &self,
        wanted: impl Fn(&Section) -> bool,
    ) -> Result<Vec<&[u8]>, Error> {
        let mut budget = self.size;
        let sections = self
            .sections
            .iter()
            .filter(|section| section.kind != elf::SHT_NOBITS && wanted(section));
        let read = |section| {
            let contents = self.contents(section)?;
            budget = budget
                .checked_sub(section.size)
                .ok_or_else(|| Error::corrupt("its sections overlap"))?;
            Ok(contents)
        };
        sections.map(read).collect()
    }

    /// Notes have the same layout in both classes.
    pub(crate) fn notes<'a>(&self, data: &'a [u8]) -> NoteIterator<'a, Header32> {
        NoteIterator::new(self.endian, 4, data).expect("4 is a valid alignment")
    }

    pub(crate) fn take_u32(&self, bytes: &mut &[u8]) -> Option<u32> {
        let (word, rest) = bytes.split_first_chunk()?;
        *bytes = rest;
        Some(if self.endian.is_big_endian() {
            u32::from_be_bytes(*word)
        } else {
            u32::from_le_bytes(*word)
        })
    }

    pub(crate) fn take_address(&self, bytes: &mut &[u8]) -> Option<u64> {
        let first = u64::from(self.take_u32(bytes)?);
        if !self.is_64 {
            return Some(first);
        }
        let second = u64::from(self.take_u32(bytes)?);
        Some(if self.endian.is_big_endian() { first << 32 | second } else { second << 32 | first })
    }

    fn check_range(&self, what: &str, offset: u64, size: u64) -> Result<(), Error> {
        let needed = offset.saturating_add(size);
        if size > 0 && needed > self.size {
            return Err(Error::Truncated { what: what.to_owned(), needed, size: self.size });
        }
        Ok(())
    }

    fn read(&self, what: &str, offset: u64, size: u64) -> Result<&[u8], Error> {
        self.check_range(what, offset, size)?;
        let failed = |()| std::io::Error::other(format!("cannot read {what}")).into();
        self.source.read_bytes_at(offset, size).map_err(failed)
    }
}
