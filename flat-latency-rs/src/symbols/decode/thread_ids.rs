//! Where running code can read the id of its own thread, without a system call.

use super::body::Body;
use super::{Code, GoFrame, Location};
use crate::symbols::binaries::Binary;
use sdt_reader::Import;
use std::os::unix::fs::FileExt;

const IS_X86: bool = cfg!(target_arch = "x86_64");

/// The runtime has put the id there, and renews it after a fork.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ThreadId {
    /// So many bytes from the thread pointer.
    InThread(i64),
    /// So many bytes into the `m` that the present goroutine runs on.
    InGoMachine(i64),
}

/// Where the code of one file finds it.
#[derive(Clone, Copy)]
pub(crate) struct ThreadIds {
    in_c: Option<i64>,
    in_go: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Library {
    Glibc,
    Musl,
}

impl ThreadIds {
    /// `files` are a program, its libraries, and perhaps others.
    pub fn of(files: &[Code], file: usize) -> Self {
        let binary = files[file].binary;
        let library = library_of(binary).or_else(|| library_of(files[0].binary));
        let is_its_library =
            |code: &&Code| library_of(code.binary) == library && !code.binary.is_program();
        let shared = files.iter().filter(is_its_library).map(|code| code.binary);
        let mut holders = [binary].into_iter().chain(shared);
        let in_c = match library {
            // On x86-64 it has been at one place since threads have had a descriptor.
            Some(Library::Glibc) if IS_X86 => Some(0x2d0),
            Some(Library::Glibc) => holders.find_map(offset_in_glibc),
            Some(Library::Musl) => {
                holders.any(is_recent_musl).then_some(if IS_X86 { 0x30 } else { -0xa8 })
            }
            None => None,
        };
        Self { in_c, in_go: binary.is_go().then(|| offset_in_go(binary)).flatten() }
    }

    /// For code that is at this place.
    pub fn at(&self, files: &[Code], Location { file, address }: Location) -> Option<ThreadId> {
        let code = &files[file];
        if knows_goroutine(code, address) {
            self.in_go.map(ThreadId::InGoMachine)
        } else if code.binary.is_go() && go_frame_at(code, address)?.is_some() {
            None
        } else {
            self.in_c.map(ThreadId::InThread)
        }
    }
}

/// Whether the register in which Go keeps the goroutine is valid throughout this function.
pub(crate) fn knows_goroutine(code: &Code, address: u64) -> bool {
    let is_compiled = |symbol: &str| symbol.contains('.') && !symbol.ends_with(".abi0");
    code.binary.is_go()
        && matches!(go_frame_at(code, address), Some(Some(GoFrame::Goroutine)))
        && code
            .extent(address)
            .is_some_and(|it| code.at(it.start).iter().all(|it| is_compiled(it.symbol)))
}

/// `None` if no function is known there.
fn go_frame_at(code: &Code, address: u64) -> Option<Option<GoFrame>> {
    let start = code.extent(address)?.start;
    Some(GoFrame::of(code, start, &Body::around(code, start)?))
}

/// Whether the file may point a thread at a block that is not its C library's, as an emulator does.
pub(crate) fn moves_thread_pointer(code: &Code) -> bool {
    let binary = code.binary;
    let text = binary.elf.section_data(".text").ok().flatten().unwrap_or_default();
    if IS_X86 {
        // These are the bytes of `wrfsbase`, with its prefix for any register.
        let is_write = |at: usize| {
            matches!(
                text.get(at.wrapping_sub(2)..at + 3),
                Some([0xf3, 0x48 | 0x49, _, _, 0xd0..=0xd7])
            )
        };
        let imports_call = code.imports().values().any(|it| *it == Import::Symbol("arch_prctl"));
        return imports_call || memchr::memmem::find_iter(text, &[0x0f, 0xae]).any(is_write);
    }
    // `msr tpidr_el0`, with which a loader or a static program also sets up the first thread.
    let is_write = |word: &[u8; 4]| u32::from_le_bytes(*word) & !31 == 0xd51b_d040;
    !binary.needed_libraries().is_empty() && text.as_chunks().0.iter().any(is_write)
}

fn library_of(binary: &Binary) -> Option<Library> {
    let mut names = binary.needed_libraries();
    names.extend(binary.soname().into_iter().chain(binary.elf.interpreter()));
    if names.iter().any(|name| name == "libc.so.6" || name.contains("ld-linux")) {
        Some(Library::Glibc)
    } else if names.iter().any(|name| name == "libc.so" || name.contains("musl"))
        || is_recent_musl(binary)
    {
        Some(Library::Musl)
    } else {
        // Only glibc's start files have this note.
        binary.elf.section_range(".note.ABI-tag").map(|_| Library::Glibc)
    }
}

/// musl moved the id in 1.2.2, which is when it got these symbols. A stripped library has the second.
fn is_recent_musl(binary: &Binary) -> bool {
    let has = |symbol| binary.symbol_address(symbol).is_some();
    has("__libc_malloc_impl") || has("reallocarray") && has("__dls3")
}

/// glibc describes its threads for debuggers. On aarch64 the descriptor ends at the thread pointer.
fn offset_in_glibc(binary: &Binary) -> Option<i64> {
    let number = |symbol, index: u64| {
        let mut bytes = [0; 4];
        let offset = binary.elf.file_offset(binary.symbol_address(symbol)?)? + 4 * index;
        binary.open.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(i64::from(u32::from_ne_bytes(bytes)))
    };
    Some(number("_thread_db_pthread_tid", 2)? - number("_thread_db_sizeof_pthread", 0)?)
}

/// `m.procid` follows a `gobuf`, which has lost a word in Go 1.25.
fn offset_in_go(binary: &Binary) -> Option<i64> {
    let information = binary.elf.section_data(".go.buildinfo").ok()??;
    let text = String::from_utf8_lossy(information);
    // Before 1.18, the section only points to the version.
    let Some((_, version)) = text.split_once("go1.") else { return Some(0x48) };
    match version.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()? {
        ..=24_u32 => Some(0x48),
        25 | 26 => Some(0x40),
        _ => None,
    }
}
