//! The records of a ring, as [`Source::Trace`](crate::sys::perf::Source) lays them out.

use crate::event::{EventKind, Task};
use perf_event_open_sys::bindings as abi;

pub(crate) const HEADER_BYTES: usize = 8;
/// Every record but a sample ends with the task's ids, the time and the event's id.
const TRAILER_BYTES: usize = 24;

#[derive(Debug, PartialEq)]
pub(crate) enum Record<'a> {
    Sample { task: Task, event: u64, raw: &'a [u8] },
    Lifecycle(Task, EventKind<'a>),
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
    Some(match word(record, 0)? {
        abi::PERF_RECORD_SAMPLE => {
            let raw = record.get(36..)?.get(..word(record, 32)? as usize)?;
            Record::Sample { task: task(8, 12)?, event: long(record, 24)?, raw }
        }
        abi::PERF_RECORD_FORK => {
            Record::Lifecycle(task(8, 16)?, EventKind::Started { parent: task(12, 20)? })
        }
        abi::PERF_RECORD_EXIT => Record::Lifecycle(task(8, 16)?, EventKind::Exited),
        abi::PERF_RECORD_COMM => {
            let name = record.get(16..)?.split(|byte| *byte == 0).next()?;
            let flags = u32::from(u16::from_ne_bytes(*record.get(4..)?.first_chunk()?));
            let is_exec = flags & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
            Record::Lifecycle(
                task(8, 12)?,
                if is_exec { EventKind::Executed(name) } else { EventKind::Named(name) },
            )
        }
        abi::PERF_RECORD_LOST => Record::Lost(long(record, 16)?),
        _ => Record::Other,
    })
}

#[inline]
fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[inline]
pub(crate) fn long(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
