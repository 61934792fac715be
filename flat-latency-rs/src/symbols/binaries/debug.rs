//! The symbols of a stripped file: by build id, by debug link, or from MiniDebugInfo.

use super::{Binary, Root};
use sdt_reader::Elf;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
const LARGEST_MINI_DEBUG_INFO: usize = 256 << 20;

pub(super) fn find(binary: &Binary) -> Option<Elf> {
    by_build_id(binary).or_else(|| by_debug_link(binary)).or_else(|| mini_debug_info(binary))
}

fn open_all(binary: &Binary, path: PathBuf) -> impl Iterator<Item = File> {
    [binary.root, Root::Ours].into_iter().filter_map(move |root| root.open(&path).ok())
}

fn by_build_id(binary: &Binary) -> Option<Elf> {
    let (head, tail) = binary.open.build_id.as_ref()?.split_at_checked(2)?;
    let path = format!("{DEBUG_DIRECTORY}/.build-id/{head}/{tail}.debug");
    let mut found = open_all(binary, path.into()).filter_map(|file| Elf::from_file(file).ok());
    found.find(|debug| debug.build_id() == binary.open.build_id)
}

fn by_debug_link(binary: &Binary) -> Option<Elf> {
    let link = binary.elf.section_data(".gnu_debuglink").ok()??;
    let name = Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(link).ok()?.to_bytes()))
        .file_name()?;
    let checksum = *link.last_chunk::<4>()?;
    let path = match binary.root {
        Root::Ours => binary.open.path.canonicalize().ok()?,
        Root::Process(_) => binary.open.path.clone(),
    };
    let beside = path.parent()?;
    let central = Path::new(DEBUG_DIRECTORY).join(beside.strip_prefix("/").ok()?);
    let places = [beside.to_owned(), beside.join(".debug"), central];
    // A stale debug file would put probes inside instructions.
    places.iter().flat_map(|place| open_all(binary, place.join(name))).find_map(|file| {
        let belongs =
            binary.open.build_id.is_some() || crc32(&file).ok()?.to_ne_bytes() == checksum;
        let debug = Elf::from_file(file).ok()?;
        (belongs
            && debug.build_id() == binary.open.build_id
            && debug.section_range(".symtab").is_some())
        .then_some(debug)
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

fn mini_debug_info(binary: &Binary) -> Option<Elf> {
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
    Elf::from_bytes(unpacked.0).ok()
}
