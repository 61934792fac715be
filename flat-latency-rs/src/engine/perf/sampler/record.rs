//! The records of a ring, as [`PerfEventKind::Samples`](crate::os::sys::perf::Source) lays them out.

use crate::model::event::{EventKind, Registers, Stack, Task};
use crate::model::mapping::{MappedFile, Mapping};
use crate::os::sys::perf::Shape;
use perf_event_open_sys::bindings as abi;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub(crate) const HEADER_BYTES: usize = 8;
/// Every record but a sample ends with the task's ids, the time and the event's id.
const TRAILER_BYTES: usize = 24;

#[derive(Debug, PartialEq)]
pub(crate) enum Record<'a> {
    /// See [`Sample::parse`] for the body.
    Sample {
        task: Task,
        event: u64,
        body: &'a [u8],
    },
    Lifecycle(Task, EventKind<'a>),
    /// See [`mapping`] for the bytes.
    Mapped(Task, &'a [u8]),
    Lost(u64),
    Other,
}

/// A record's size, and the offset in it of its time.
#[inline]
pub(crate) fn measure(header: &[u8]) -> Option<(usize, usize)> {
    let size = usize::from(u16::from_ne_bytes(*header.get(6..)?.first_chunk()?));
    let body = size.checked_sub(TRAILER_BYTES).filter(|body| *body >= HEADER_BYTES)?;
    Some((size, if word(header, 0)? == abi::PERF_RECORD_SAMPLE { 16 } else { body + 8 }))
}

#[inline]
pub(crate) fn parse(record: &[u8]) -> Option<Record<'_>> {
    let task = |pid, tid| Some(Task { pid: word(record, pid)?, tid: word(record, tid)? });
    let has =
        |flag| Some(u32::from(u16::from_ne_bytes(*record.get(4..)?.first_chunk()?)) & flag != 0);
    Some(match word(record, 0)? {
        abi::PERF_RECORD_SAMPLE => {
            Record::Sample { task: task(8, 12)?, event: long(record, 24)?, body: record.get(32..)? }
        }
        abi::PERF_RECORD_FORK => {
            Record::Lifecycle(task(8, 16)?, EventKind::Started { parent: task(12, 20)? })
        }
        abi::PERF_RECORD_EXIT => Record::Lifecycle(task(8, 16)?, EventKind::Exited),
        abi::PERF_RECORD_COMM => {
            let name = until_nul(record.get(16..)?);
            let is_exec = has(abi::PERF_RECORD_MISC_COMM_EXEC)?;
            Record::Lifecycle(
                task(8, 12)?,
                if is_exec { EventKind::Executed(name) } else { EventKind::Named(name) },
            )
        }
        abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE => {
            let trailer = record.len().checked_sub(TRAILER_BYTES)?;
            let kind = if has(abi::PERF_RECORD_MISC_SWITCH_OUT)? {
                EventKind::SwitchedOut {
                    is_preempted: has(abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT)?,
                }
            } else {
                EventKind::SwitchedIn
            };
            Record::Lifecycle(task(trailer, trailer + 4)?, kind)
        }
        abi::PERF_RECORD_MMAP2 => Record::Mapped(task(8, 12)?, record.get(16..)?),
        abi::PERF_RECORD_LOST => Record::Lost(long(record, 16)?),
        _ => Record::Other,
    })
}

pub(crate) fn mapping(body: &[u8]) -> Option<Mapping> {
    let (start, path) = (long(body, 0)?, until_nul(body.get(56..)?));
    Some(Mapping {
        addresses: start..start.checked_add(long(body, 8)?)?,
        offset: long(body, 16)?,
        writable: word(body, 48)? & libc::PROT_WRITE as u32 != 0,
        executable: word(body, 48)? & libc::PROT_EXEC as u32 != 0,
        file: MappedFile {
            device: format!("{:02x}:{:02x}", word(body, 24)?, word(body, 28)?),
            inode: long(body, 32)?,
        },
        path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(),
    })
}

/// Whether the mapping can be read.
pub(crate) fn is_readable(body: &[u8]) -> bool {
    word(body, 48).is_some_and(|protection| protection & libc::PROT_READ as u32 != 0)
}

pub(crate) struct Sample<'a> {
    pub counters: &'a [[u8; 8]],
    pub raw: &'a [u8],
    pub stack: Stack<'a>,
}

impl<'a> Sample<'a> {
    #[inline]
    pub fn parse(body: &'a [u8], shape: &Shape) -> Option<Self> {
        let mut sample = Self { counters: &[], raw: &[], stack: Stack::NONE };
        let mut rest = Cursor(body.get(if shape.period { 8 } else { 0 }..)?);
        if shape.counters {
            sample.counters = rest.list()?;
        }
        if shape.kernel_stack {
            sample.stack.chain = rest.list()?;
        }
        if shape.raw {
            let length = word(rest.take(4)?, 0)?;
            sample.raw = rest.take(length.into())?;
        }
        // A kernel thread has no user registers.
        let user_abi = if shape.registers { rest.long()? } else { 0 };
        if user_abi != 0 {
            let saved = rest.take(8 * Shape::REGISTERS as u64)?;
            let [argument, frame, link, stack, instruction] =
                [0, 1, 2, Shape::REGISTERS - 2, Shape::REGISTERS - 1]
                    .map(|index| long(saved, 8 * index));
            let registers = Registers {
                instruction: instruction?,
                stack: stack?,
                frame: frame?,
                link: link?,
                argument: argument?,
            };
            sample.stack.registers =
                Some(registers).filter(|_| user_abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_64));
        }
        if shape.stack_bytes > 0
            && let room @ 1.. = rest.long()?
        {
            sample.stack.user = rest.take(room)?.get(..usize::try_from(rest.long()?).ok()?)?;
        }
        Some(sample)
    }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    #[inline]
    fn long(&mut self) -> Option<u64> {
        long(self.take(8)?, 0)
    }

    fn list(&mut self) -> Option<&'a [[u8; 8]]> {
        let length = self.long()?.checked_mul(8)?;
        Some(self.take(length)?.as_chunks().0)
    }
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

#[inline]
pub(crate) fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[inline]
pub(crate) fn long(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
