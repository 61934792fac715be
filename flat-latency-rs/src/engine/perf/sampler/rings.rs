//! One ring for each CPU, merged by time and read in place.
//!
//! **Order.** The clock is read first and the rings' heads after. Whatever caused a record before
//! that time was complete before it, and so is in sight. Later records wait for the next pass.
//!
//! **Loss.** The kernel reports a loss only with the next record that fits, which is too late: by
//! then, other rings' records have been paired across the hole. But a loss can only follow a
//! record that came within one record's size of filling its ring. From such a record until that
//! ring has room again, every ring is treated as blind.

use super::record::{self, HEADER_BYTES, Record};
use crate::model::error::{Error, OrCannot, Result};
use crate::os::sys::perf::{Config, PerfEvent, PerfEventKind, Subject};
use crate::os::sys::ring::Ring;
use crate::os::{advice, sys};
use nix::errno::Errno;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

pub(super) struct CpuRing {
    pub cpu: Option<u32>,
    pub owner: PerfEvent,
    ring: Ring,
    position: u64,
    /// A record that ends past this position may be followed by a loss.
    safe_end: u64,
    is_overflow_seen: bool,
}

impl CpuRing {
    /// The size and time of the next record.
    #[inline]
    fn peek(&self) -> Option<(usize, u64)> {
        // Records are aligned to 8 bytes, so no word wraps around the end.
        let (size, time_at) = record::measure(self.ring.bytes(self.position, HEADER_BYTES)?.0)?;
        Some((size, record::long(self.ring.bytes(self.position + time_at as u64, 8)?.0, 0)?))
    }
}

/// A record, and what is known about its place among the others.
pub(super) struct RingRecord<'a> {
    pub time: u64,
    pub ring: usize,
    pub cpu: u32,
    pub record: Record<'a>,
    /// Whether records of any ring may be missing around this one.
    pub is_blind: bool,
}

pub(super) struct Rings {
    pub rings: Vec<CpuRing>,
    /// Each ring's next record: its time, the ring and its size.
    next: BinaryHeap<Reverse<(u64, usize, usize)>>,
    /// The one record in each lap that wraps around is put together here.
    joined: Vec<u8>,
    safe_bytes: u64,
    blind_until: u64,
}

impl Rings {
    /// The rings belong to thread `owner`, which must outlive them.
    pub fn open(
        owner: u32,
        cpus: &[Option<u32>],
        size: usize,
        largest_record: usize,
    ) -> Result<Self> {
        Self::open_waking(owner, cpus, size, largest_record, size / 8)
    }

    /// A ring becomes readable each time that it gains more than `wake_bytes`.
    pub fn open_waking(
        owner: u32,
        cpus: &[Option<u32>],
        size: usize,
        largest_record: usize,
        wake_bytes: usize,
    ) -> Result<Self> {
        let source = PerfEventKind::RingOwner { wake_bytes: wake_bytes as u32 };
        let safe_bytes = size.saturating_sub(largest_record) as u64;
        let open = |&cpu| {
            let owner = PerfEvent::open(Config::plain(source), Subject::Thread(owner), cpu, None)
                .map_err(|cause| super::open_error("open a perf event", cause))?;
            let ring = match Ring::map(&owner, size) {
                Err(cause @ (Errno::EPERM | Errno::ENOMEM)) => {
                    return Err(Error::Refused {
                        action: "map a perf ring".into(),
                        cause: cause.into(),
                        advice: advice::locked_memory(size),
                    });
                }
                mapped => mapped.or_cannot("map a perf ring")?,
            };
            Ok(CpuRing {
                cpu,
                owner,
                ring,
                position: 0,
                safe_end: safe_bytes,
                is_overflow_seen: false,
            })
        };
        let rings = cpus.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { rings, next: BinaryHeap::new(), joined: Vec::new(), safe_bytes, blind_until: 0 })
    }

    /// Gives `sink` every record up to `until`, which is a time already past, in order.
    pub fn drain(&mut self, until: u64, mut sink: impl FnMut(RingRecord)) {
        self.next.clear();
        for (index, ring) in self.rings.iter_mut().enumerate() {
            ring.ring.refresh();
            self.next.extend(ring.peek().map(|(size, time)| Reverse((time, index, size))));
        }
        while let Some(mut earliest) = self.next.peek_mut().filter(|earliest| earliest.0.0 <= until)
        {
            let Reverse((time, index, size)) = *earliest;
            let ring = &mut self.rings[index];
            let bytes = match ring.ring.bytes(ring.position, size) {
                Some((whole, [])) => whole,
                pieces => {
                    self.joined.clear();
                    self.joined.extend(
                        pieces.into_iter().flat_map(|(first, second)| first.iter().chain(second)),
                    );
                    &self.joined
                }
            };
            ring.position += size as u64;
            if ring.position > ring.safe_end {
                (ring.is_overflow_seen, self.blind_until) = (true, u64::MAX);
            }
            let record = record::parse(bytes).unwrap_or(Record::Other);
            sink(RingRecord {
                time,
                ring: index,
                cpu: ring.cpu.unwrap_or(0),
                record,
                is_blind: time <= self.blind_until,
            });
            match ring.peek() {
                Some((size, time)) => *earliest = Reverse((time, index, size)),
                None => drop(PeekMut::pop(earliest)),
            }
        }

        for ring in &mut self.rings {
            ring.ring.release(ring.position);
            // If it filled up during this pass, the old mark stays for the next pass to find.
            if std::mem::take(&mut ring.is_overflow_seen) || ring.ring.refresh() <= ring.safe_end {
                ring.safe_end = ring.position + self.safe_bytes;
            }
        }
        if self.blind_until == u64::MAX {
            self.blind_until = sys::now();
        }
    }
}
