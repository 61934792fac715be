//! Function boundaries from `.eh_frame`, which stripping leaves in place.

use crate::{Elf, Error};
use gimli::{BaseAddresses, CieOrFde, EhFrame, RunTimeEndian, UnwindSection};
use object::Endian;
use std::ops::Range;

impl Elf {
    /// The address ranges that have unwinding information, sorted: one for each function or
    /// split part of one. A damaged table yields the ranges before the damage.
    pub fn unwind_ranges(&self) -> Result<Vec<Range<u64>>, Error> {
        let mut ranges = Vec::new();
        let (Some(section), Some(data)) =
            (self.section(".eh_frame"), self.section_data(".eh_frame")?)
        else {
            return Ok(ranges);
        };
        let endian =
            if self.endian.is_big_endian() { RunTimeEndian::Big } else { RunTimeEndian::Little };
        let mut frames = EhFrame::new(data, endian);
        frames.set_address_size(self.address_size());
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        let mut entries = frames.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(frame) = partial.parse(EhFrame::cie_from_offset)
            {
                ranges.push(frame.initial_address()..frame.end_address());
            }
        }
        ranges.sort_unstable_by_key(|range| range.start);
        Ok(ranges)
    }
}
