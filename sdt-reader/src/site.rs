//! The records of `.flat.sites`, which `docs/marker-format.md` specifies.

use crate::source::{lossy, take_string};
use crate::{Elf, Error, Marker, Problem};
use std::collections::HashMap;

const SECTION: &str = ".flat.sites";
const VERSION: u8 = 1;
/// Size, version, role, flags, a spare byte and the site's offset: the same in every version.
const HEADER_BYTES: usize = 12;
const SITE_OFFSET_AT: u64 = 8;

/// What a site stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// `mark!` or `mark_lazy!`.
    Mark,
    /// A call begins; for a future, its first poll.
    Entry,
    /// A call returns.
    Return,
    /// A call returns from inside a macro, so the value's operands are zeroes.
    ReturnUnseen,
    /// A call ends in a panic, or a future is dropped.
    Unwind,
    /// A later poll begins.
    Resume,
    /// A poll ends with `Pending`.
    Suspend,
}

/// The Rust type behind an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueType {
    /// An integer, as the note says.
    Integer,
    /// 0 or 1.
    Bool,
    /// A Unicode scalar value.
    Char,
    /// The bits of an `f32` or `f64`.
    Float,
    /// An address.
    Pointer,
    /// A pointer to UTF-8, whose length is the next operand.
    Str,
    /// A pointer to bytes, whose length is the next operand.
    Bytes,
    /// A pointer to a NUL-terminated string.
    CStr,
    /// The length of the operand before.
    Length,
}

impl ValueType {
    fn from_letter(letter: u8) -> Option<Self> {
        Some(match letter {
            b'u' | b'i' => Self::Integer,
            b'b' => Self::Bool,
            b'c' => Self::Char,
            b'f' => Self::Float,
            b'p' => Self::Pointer,
            b's' => Self::Str,
            b'y' => Self::Bytes,
            b'z' => Self::CStr,
            b'n' => Self::Length,
            _ => return None,
        })
    }
}

/// What a `flat` macro recorded about a marker's site.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// What the site stands for.
    pub role: Role,
    /// The mangled name of an item nested in the function that holds the site. Demangled and without
    /// its last part, it is that function's full path.
    pub symbol: String,
    /// Whether the first argument register (`rdi`, `x0`) names the call.
    pub has_identity: bool,
    /// Whether the call is the running of a future.
    pub is_future: bool,
    /// Whether the function returns a future, whose running is not part of the call.
    pub makes_future: bool,
    /// Whether the function has `semaphore = false`, so that only a kernel probe sees its calls.
    pub is_ungated: bool,
    /// Whether this is where the function returns an error, which the option `err` tells apart.
    pub is_failure: bool,
}

struct Record<'a> {
    version: u8,
    role: u8,
    flags: u8,
    body: &'a [u8],
}

/// Adds to each marker what the record at its address says.
pub(crate) fn attach(elf: &Elf, markers: &mut [Marker]) -> Result<(), Error> {
    // Before linking, the records do not yet point at their sites.
    if elf.segments.is_empty() {
        return Ok(());
    }
    let records = records(elf)?;
    for marker in markers {
        let Some(record) = records.get(&marker.address) else { continue };
        if describe(marker, record).is_none() {
            marker.problems.push(Problem::UnknownRecord { version: record.version });
        }
    }
    Ok(())
}

fn records(elf: &Elf) -> Result<HashMap<u64, Record<'_>>, Error> {
    let mut records = HashMap::new();
    let (Some(section), Some(data)) = (elf.section(SECTION), elf.section_data(SECTION)?) else {
        return Ok(records);
    };
    let mut at = 0;
    while let Some(size) = data.get(at..).and_then(|mut rest| elf.take_u32(&mut rest)) {
        // A size of zero is the linker's padding.
        if size != 0 {
            let (offset, record) = record(elf, &data[at..], size as usize).ok_or_else(|| {
                Error::corrupt(format!("the record at byte {at} of {SECTION} is cut short"))
            })?;
            let field = section.address.wrapping_add(at as u64 + SITE_OFFSET_AT);
            records.insert(field.wrapping_add_signed(offset.into()), record);
        }
        at += (size as usize).max(1).next_multiple_of(4);
    }
    Ok(records)
}

fn record<'a>(elf: &Elf, data: &'a [u8], size: usize) -> Option<(i32, Record<'a>)> {
    let (header, body) = data.get(..size)?.split_first_chunk::<HEADER_BYTES>()?;
    let offset = elf.take_u32(&mut &header[SITE_OFFSET_AT as usize..])? as i32;
    Some((offset, Record { version: header[4], role: header[5], flags: header[6], body }))
}

fn describe(marker: &mut Marker, record: &Record) -> Option<()> {
    use Role::*;
    if record.version != VERSION {
        return None;
    }
    let role = *[Mark, Entry, Return, Unwind, Resume, Suspend, ReturnUnseen]
        .get(usize::from(record.role))?;
    let mut body = record.body;
    let letters = take_string(&mut body)?;
    let symbol = lossy(take_string(&mut body)?);
    let names = lossy(take_string(&mut body)?);

    let mut names = names.split(',').filter(|name| !name.is_empty());
    for (argument, letter) in marker.args.iter_mut().zip(letters) {
        argument.value_type = ValueType::from_letter(*letter);
        if argument.value_type != Some(ValueType::Length) {
            argument.name = names.next().map(str::to_owned);
        }
    }
    marker.site = Some(Site {
        role,
        symbol,
        has_identity: record.flags & 1 != 0,
        is_future: record.flags & 2 != 0,
        makes_future: record.flags & 4 != 0,
        is_ungated: record.flags & 8 != 0,
        is_failure: record.flags & 16 != 0,
    });
    Some(())
}
