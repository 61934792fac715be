//! The separate debug file of a stripped one: by build id, by debug link, or from MiniDebugInfo.

use super::{Binary, Root};
use sdt_reader::Elf;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
const LARGEST_MINI_DEBUG_INFO: usize = 256 << 20;

pub(super) struct DebugFile {
    pub elf: Elf,
    /// MiniDebugInfo has none.
    pub file: Option<File>,
    /// What the paths in it are relative to.
    pub directory: PathBuf,
}

impl DebugFile {
    pub fn new(file: File, path: &Path) -> Option<Self> {
        let elf = Elf::from_file(file.try_clone().ok()?).ok()?;
        Some(Self { elf, file: Some(file), directory: path.parent().unwrap_or(path).into() })
    }

    pub fn reopen(&self) -> Option<Self> {
        let copy = Self::new(self.file.as_ref()?.try_clone().ok()?, Path::new(""))?;
        Some(Self { directory: self.directory.clone(), ..copy })
    }
}

pub(super) fn find(binary: &Binary) -> Option<DebugFile> {
    let by_id = binary.open.build_id.as_ref().and_then(|id| by_build_id(binary, id));
    by_id.or_else(|| by_debug_link(binary)).or_else(|| mini_debug_info(binary))
}

/// The file at this path, as the target sees it and then as we do. The target chose the path, and
/// merely opening a device can have effects.
pub(super) fn open_all(binary: &Binary, path: &Path) -> impl Iterator<Item = File> {
    let is_safe = |root: &Root| *root != Root::Ours || path.is_file();
    [binary.root, Root::Ours].into_iter().filter(is_safe).filter_map(|root| root.open(path).ok())
}

/// The file at this path, if it is of this build.
pub(super) fn at_path(binary: &Binary, path: &Path, build_id: &str) -> Option<DebugFile> {
    let mut found = open_all(binary, path).filter_map(|file| DebugFile::new(file, path));
    found.find(|debug| debug.elf.build_id().as_deref() == Some(build_id))
}

pub(super) fn by_build_id(binary: &Binary, build_id: &str) -> Option<DebugFile> {
    let (head, tail) = build_id.split_at_checked(2)?;
    at_path(
        binary,
        Path::new(&format!("{DEBUG_DIRECTORY}/.build-id/{head}/{tail}.debug")),
        build_id,
    )
}

fn by_debug_link(binary: &Binary) -> Option<DebugFile> {
    let link = binary.elf.section_data(".gnu_debuglink").ok()??;
    let name = Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(link).ok()?.to_bytes()))
        .file_name()?;
    let checksum = *link.last_chunk::<4>()?;
    let own_path = binary.absolute_path();
    let beside = own_path.parent()?;
    let central = Path::new(DEBUG_DIRECTORY).join(beside.strip_prefix("/").ok()?);
    let paths = [beside.to_owned(), beside.join(".debug"), central].map(|place| place.join(name));
    let mut candidates =
        paths.iter().flat_map(|path| open_all(binary, path).map(move |file| (file, path)));
    // A stale debug file would put probes inside instructions.
    candidates.find_map(|(file, path)| {
        let belongs =
            binary.open.build_id.is_some() || crc32(&file).ok()?.to_ne_bytes() == checksum;
        let debug = DebugFile::new(file, path)?;
        let has_names =
            debug.elf.section_range(".symtab").is_some() || super::sources::has_dwarf(&debug.elf);
        (belongs && debug.elf.build_id() == binary.open.build_id && has_names).then_some(debug)
    })
}

fn crc32(file: &File) -> io::Result<u32> {
    let mut reader = BufReader::with_capacity(1 << 16, file);
    let mut hasher = crc32fast::Hasher::new();
    while let block @ [_, ..] = reader.fill_buf()? {
        hasher.update(block);
        let length = block.len();
        reader.consume(length);
    }
    Ok(hasher.finalize())
}

fn mini_debug_info(binary: &Binary) -> Option<DebugFile> {
    struct Bounded(Vec<u8>);

    impl Write for Bounded {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.write(&bytes[..bytes.len().min(LARGEST_MINI_DEBUG_INFO - self.0.len())])
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut packed = binary.elf.section_data(".gnu_debugdata").ok()??;
    let mut unpacked = Bounded(Vec::new());
    lzma_rs::xz_decompress(&mut packed, &mut unpacked).ok()?;
    Some(DebugFile {
        elf: Elf::from_bytes(unpacked.0).ok()?,
        file: None,
        directory: PathBuf::new(),
    })
}
