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
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

pub(super) struct CpuRing {
    pub cpu: Option<u32>,
    pub owner: PerfEvent,
    ring: Ring,
    position: u64,
    /// Up to here, [`LookAhead`] has shown the records.
    seen_ahead: Cell<u64>,
    /// A record that ends past this position may be followed by a loss.
    safe_end: u64,
    is_overflow_seen: bool,
}

impl CpuRing {
    /// The size and time of the next record.
    #[inline]
    fn peek(&self) -> Option<(usize, u64)> {
        self.peek_at(self.position)
    }

    #[inline]
    fn peek_at(&self, position: u64) -> Option<(usize, u64)> {
        // Records are aligned to 8 bytes, so no word wraps around the end.
        let (size, time_at) = record::measure(self.ring.bytes(position, HEADER_BYTES)?.0)?;
        Some((size, record::long(self.ring.bytes(position + time_at as u64, 8)?.0, 0)?))
    }

    /// The one record in each lap that wraps around is put together in `joined`.
    #[inline]
    fn record<'a>(&'a self, position: u64, size: usize, joined: &'a mut Vec<u8>) -> Record<'a> {
        let bytes = match self.ring.bytes(position, size) {
            Some((whole, [])) => whole,
            pieces => {
                joined.clear();
                joined.extend(
                    pieces.into_iter().flat_map(|(first, second)| first.iter().chain(second)),
                );
                joined
            }
        };
        record::parse(bytes).unwrap_or(Record::Other)
    }
}

/// A view of the records that are in the rings, whether or not their turn has come.
#[derive(Clone, Copy)]
pub(super) struct LookAhead<'a>(&'a [CpuRing]);

impl LookAhead<'_> {
    /// Whether the record whose turn it is in this ring has not been shown.
    pub fn has_new(self, ring: usize) -> bool {
        self.0[ring].seen_ahead.get() <= self.0[ring].position
    }

    /// Gives `sink` each record that it has not shown before, with its time, in no order.
    pub fn show_new(self, mut sink: impl FnMut(u64, Record)) {
        let mut joined = Vec::new();
        for ring in self.0 {
            ring.ring.refresh();
            let mut position = ring.seen_ahead.get().max(ring.position);
            while let Some((size, time)) = ring.peek_at(position) {
                sink(time, ring.record(position, size, &mut joined));
                position += size as u64;
            }
            ring.seen_ahead.set(position);
        }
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
    pub ahead: LookAhead<'a>,
}

pub(super) struct Rings {
    pub rings: Vec<CpuRing>,
    /// Each ring's next record: its time, the ring and its size.
    next: BinaryHeap<Reverse<(u64, usize, usize)>>,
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
                seen_ahead: Cell::new(0),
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
        for (index, ring) in self.rings.iter().enumerate() {
            ring.ring.refresh();
            self.next.extend(ring.peek().map(|(size, time)| Reverse((time, index, size))));
        }
        while let Some(mut earliest) = self.next.peek_mut().filter(|earliest| earliest.0.0 <= until)
        {
            let Reverse((time, index, size)) = *earliest;
            let ring = &mut self.rings[index];
            if ring.position + size as u64 > ring.safe_end {
                (ring.is_overflow_seen, self.blind_until) = (true, u64::MAX);
            }
            let ring = &self.rings[index];
            sink(RingRecord {
                time,
                ring: index,
                cpu: ring.cpu.unwrap_or(0),
                record: ring.record(ring.position, size, &mut self.joined),
                is_blind: time <= self.blind_until,
                ahead: LookAhead(&self.rings),
            });
            let ring = &mut self.rings[index];
            ring.position += size as u64;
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
