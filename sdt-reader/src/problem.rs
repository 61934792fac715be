//! Why a marker cannot fire, or cannot be read.

use crate::elf::Segment;
use crate::{Architecture, Elf, Marker};
use std::fmt;

/// A fault of one marker site. Its `Display` gives the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// The file is an object file or a separate debug file.
    NotLoadable,
    /// The address is outside the file's code.
    JunkAddress,
    /// The instruction at the address is not a NOP.
    NotANop,
    /// A marker of another name is at the same address.
    SharedAddress,
    /// The semaphore is not aligned to two bytes.
    OddSemaphore,
    /// The semaphore is not in writable data that the file holds.
    SemaphoreNotInData,
    /// The semaphore's page of the file is mapped writable twice until RELRO takes effect.
    SemaphoreOnRelroPage,
    /// An operand could not be parsed. The site still fires.
    #[non_exhaustive]
    UnparsedArgument {
        /// Which operand.
        index: usize,
    },
    /// `.note.stapsdt` also holds a note of another kind.
    ForeignNote,
    /// The site's record in `.flat.sites` is not one that this version knows.
    #[non_exhaustive]
    UnknownRecord {
        /// The record's version.
        version: u8,
    },
}

impl Problem {
    /// A stable name for scripts, such as `junk-address`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotLoadable => "not-loadable",
            Self::JunkAddress => "junk-address",
            Self::NotANop => "not-a-nop",
            Self::SharedAddress => "shared-address",
            Self::OddSemaphore => "odd-semaphore",
            Self::SemaphoreNotInData => "semaphore-not-in-data",
            Self::SemaphoreOnRelroPage => "semaphore-on-relro-page",
            Self::UnparsedArgument { .. } => "unparsed-argument",
            Self::ForeignNote => "foreign-note",
            Self::UnknownRecord { .. } => "unknown-record",
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::NotLoadable => {
                "this is an object file or a debug file, which never runs: use the linked program"
            }
            Self::JunkAddress => {
                "its address is outside the code: the linker discarded the function and kept the \
                 note, and libbpf then refuses every site of this name. Link with GNU ld or with \
                 --no-gc-sections, or emit the marker with flat::mark!"
            }
            Self::NotANop => {
                "its address does not hold a NOP: the code was rewritten after linking, or the \
                 note is stale. Use the file as the linker wrote it"
            }
            Self::SharedAddress => {
                "a marker of another name has the same address, so each fires for both: link \
                 without identical code folding (--icf=none)"
            }
            Self::OddSemaphore => {
                "its semaphore is at an odd address, which the kernel refuses: declare it as an \
                 aligned unsigned short in section .probes"
            }
            Self::SemaphoreNotInData => {
                "its semaphore is not in the file's writable data, so the kernel cannot raise it: \
                 declare it as an unsigned short in section .probes"
            }
            Self::SemaphoreOnRelroPage => {
                "its semaphore shares a file page with RELRO, so a tracer attached before the \
                 program starts raises the wrong copy. Link with GNU ld or with -z \
                 separate-loadable-segments, or align .probes to a page"
            }
            Self::ForeignNote => {
                "section .note.stapsdt holds a note of another kind, which makes libbpf fail: move \
                 that note to a section of its own"
            }
            Self::UnparsedArgument { index } => {
                return write!(
                    out,
                    "arg{index} cannot be parsed, so it cannot be read; timing still works. Build \
                     with -DSTAP_SDT_ARG_CONSTRAINT=r to keep arguments in registers"
                );
            }
            Self::UnknownRecord { version } => {
                return write!(
                    out,
                    "its record in .flat.sites (version {version}) is newer than this reader, so \
                     it counts as a plain marker: upgrade flat-probe"
                );
            }
        })
    }
}

pub(crate) fn diagnose(elf: &Elf, markers: &mut [Marker], foreign_note: bool) {
    let text_is_absent =
        elf.section(".text").is_some_and(|text| text.kind == object::elf::SHT_NOBITS);
    let loadable = !elf.segments.is_empty() && !text_is_absent;
    let mut by_address = Vec::from_iter(markers.iter());
    by_address.sort_unstable_by_key(|marker| marker.address);
    let clash = |pair: &&[&Marker]| {
        pair[0].address == pair[1].address
            && (&pair[0].provider, &pair[0].name) != (&pair[1].provider, &pair[1].name)
    };
    let shared = Vec::from_iter(by_address.windows(2).filter(clash).map(|pair| pair[0].address));

    for marker in markers {
        let placement = if loadable {
            address_problem(elf, marker.address)
                .or(shared.binary_search(&marker.address).is_ok().then_some(Problem::SharedAddress))
        } else {
            Some(Problem::NotLoadable)
        };
        marker.problems.extend(placement);
        let semaphore = marker.semaphore.filter(|_| loadable);
        marker.problems.extend(semaphore.and_then(|address| semaphore_problem(elf, address)));
        if elf.architecture() != Architecture::Other {
            let unparsed = marker.args.iter().enumerate().filter(|(_, arg)| arg.location.is_none());
            marker.problems.extend(unparsed.map(|(index, _)| Problem::UnparsedArgument { index }));
        }
        if foreign_note {
            marker.problems.push(Problem::ForeignNote);
        }
    }
}

fn address_problem(elf: &Elf, address: u64) -> Option<Problem> {
    // Some linkers load the headers as code, and junk addresses are small.
    let past_header = elf.file_offset(address).is_some_and(|offset| offset >= 64);
    let nop: &[u8] = match elf.architecture() {
        Architecture::X86_64 | Architecture::I386 => &[0x90],
        Architecture::Aarch64 => &[0x1f, 0x20, 0x03, 0xd5],
        _ => &[],
    };
    match elf.code(address..address.saturating_add(nop.len().max(1) as u64)).filter(|_| past_header)
    {
        None => Some(Problem::JunkAddress),
        Some(code) if code.starts_with(nop) || is_long_nop(elf, address) => None,
        Some(_) => Some(Problem::NotANop),
    }
}

/// Some producers point their notes at a multi-byte NOP.
fn is_long_nop(elf: &Elf, address: u64) -> bool {
    let code = elf.code(address..address.saturating_add(4));
    elf.architecture() == Architecture::X86_64
        && matches!(code, Some([0x0f, 0x1f, ..] | [0x66, 0x0f, 0x1f, _] | [0x66, 0x2e, 0x0f, 0x1f]))
}

fn semaphore_problem(elf: &Elf, address: u64) -> Option<Problem> {
    if !address.is_multiple_of(2) {
        return Some(Problem::OddSemaphore);
    }
    let writable = || elf.segments.iter().filter(|segment| segment.writable);
    let found = writable()
        .enumerate()
        .find_map(|(index, segment)| Some((index, segment.file_offset(address)?)));
    let Some((index, offset)) = found else { return Some(Problem::SemaphoreNotInData) };
    let maps_it_too = |earlier: &Segment| {
        let page = match elf.architecture() {
            Architecture::Aarch64 | Architecture::PowerPc => earlier.align.clamp(1 << 12, 1 << 16),
            _ => 1 << 12,
        };
        let end = earlier.offset.saturating_add(earlier.file_size);
        (earlier.offset / page..end.div_ceil(page)).contains(&(offset / page))
    };
    writable().take(index).any(maps_it_too).then_some(Problem::SemaphoreOnRelroPage)
}
