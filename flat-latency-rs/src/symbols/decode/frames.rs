//! What `.eh_frame`, which stripping leaves in place, says of a file's functions.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian,
    UnwindContext, UnwindSection,
};
use sdt_reader::{Architecture, Elf};
use std::ops::Range;

pub(super) struct Frames<'a> {
    section: EhFrame<EndianSlice<'a, LittleEndian>>,
    bases: BaseAddresses,
    /// Each function or split part of one, by address. A damaged table has those before the damage.
    entries: Vec<(Range<u64>, EhFrameOffset)>,
    /// How the caller's frame is found at a function's first instruction.
    rule_at_entry: CfaRule<usize>,
}

impl<'a> Frames<'a> {
    pub fn new(elf: &'a Elf) -> Self {
        let data = elf.section_data(".eh_frame").ok().flatten().unwrap_or_default();
        let section = EhFrame::new(data, LittleEndian);
        let start = elf.section_range(".eh_frame").unwrap_or_default().start;
        let bases = BaseAddresses::default().set_eh_frame(start);
        let mut entries = Vec::new();
        let mut unread = section.entries(&bases);
        while let Ok(Some(entry)) = unread.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(frame) = partial.parse(EhFrame::cie_from_offset)
            {
                entries.push((frame.initial_address()..frame.end_address(), frame.offset().into()));
            }
        }
        entries.sort_unstable_by_key(|(range, _)| range.start);
        let (register, offset) = match elf.architecture() {
            Architecture::Aarch64 => (gimli::AArch64::SP, 0),
            _ => (gimli::X86_64::RSP, 8),
        };
        let rule_at_entry = CfaRule::RegisterAndOffset { register, offset };
        Self { section, bases, entries, rule_at_entry }
    }

    pub fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        self.entries.iter().map(|(range, _)| range.clone())
    }

    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|(range, _)| range.clone())
    }

    /// Whether the function is known to have something on the stack at `address`. No tail call
    /// leaves from such a place, or arrives at one.
    pub fn is_live(&self, address: u64) -> bool {
        self.rule(address).is_some_and(|rule| rule != self.rule_at_entry)
    }

    fn entry(&self, address: u64) -> Option<&(Range<u64>, EhFrameOffset)> {
        let later = self.entries.partition_point(|(range, _)| range.start <= address);
        self.entries[..later].last().filter(|(range, _)| range.contains(&address))
    }

    fn rule(&self, address: u64) -> Option<CfaRule<usize>> {
        let (section, bases) = (&self.section, &self.bases);
        let offset = self.entry(address)?.1;
        let frame = section.fde_from_offset(bases, offset, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = frame.unwind_info_for_address(section, bases, &mut context, address).ok()?;
        Some(row.cfa().clone())
    }
}
