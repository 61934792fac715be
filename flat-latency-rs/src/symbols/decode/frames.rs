//! What `.eh_frame`, which stripping leaves in place, says of a file's functions.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DwEhPe, EhFrame, EhFrameOffset, EndianSlice, LittleEndian,
    Pointer, Reader, UnwindContext, UnwindSection,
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

    /// Whether the function finds its frame through x86-64's `rbp` at `address`.
    pub fn uses_frame_pointer(&self, address: u64) -> bool {
        let is_frame_pointer = |register| register == gimli::X86_64::RBP;
        matches!(self.rule(address), Some(CfaRule::RegisterAndOffset { register, .. }) if is_frame_pointer(register))
    }

    /// Whether an unwinder finds the caller in the same way from both addresses.
    pub fn is_same_frame(&self, one: u64, other: u64) -> bool {
        self.rule(one) == self.rule(other)
    }

    /// Every address at which an exception may arrive.
    pub fn landing_pads(&self, elf: &Elf) -> Vec<u64> {
        let data = elf.section_data(".gcc_except_table").ok().flatten().unwrap_or_default();
        let start = elf.section_range(".gcc_except_table").unwrap_or_default().start;
        let mut pads = Vec::new();
        for (function, offset) in &self.entries {
            let frame =
                self.section.fde_from_offset(&self.bases, *offset, EhFrame::cie_from_offset);
            if let Some(Pointer::Direct(address)) = frame.ok().and_then(|frame| frame.lsda())
                && let Some(table) = data.get(address.wrapping_sub(start) as usize..)
                && read_call_sites(table, address, function.start, &mut pads).is_none()
            {
                // The table is not understood, so any instruction may be one.
                pads.extend(function.clone());
            }
        }
        pads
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

/// Adds the landing pads of the exception table of `function`, which is loaded at `address`.
fn read_call_sites(table: &[u8], address: u64, function: u64, pads: &mut Vec<u64>) -> Option<()> {
    let mut reader = EndianSlice::new(table, LittleEndian);
    let base = match DwEhPe(reader.read_u8().ok()?) {
        gimli::DW_EH_PE_omit => function,
        encoding if encoding.application() == gimli::DW_EH_PE_pcrel => {
            (address + 1).wrapping_add(read_encoded(&mut reader, encoding)?)
        }
        encoding => read_encoded(&mut reader, encoding)?,
    };
    if DwEhPe(reader.read_u8().ok()?) != gimli::DW_EH_PE_omit {
        let _offset_of_types = reader.read_uleb128().ok()?;
    }
    let encoding = DwEhPe(reader.read_u8().ok()?);
    let length = reader.read_uleb128().ok()?;
    let mut sites = reader.split(length as usize).ok()?;
    while !sites.is_empty() {
        let [_start, _length, pad] = [(); 3].map(|()| read_encoded(&mut sites, encoding));
        let _action = sites.read_uleb128().ok()?;
        pads.push(base.wrapping_add(pad?));
    }
    Some(())
}

fn read_encoded(reader: &mut EndianSlice<LittleEndian>, encoding: DwEhPe) -> Option<u64> {
    match encoding.format() {
        gimli::DW_EH_PE_uleb128 => reader.read_uleb128().ok(),
        gimli::DW_EH_PE_udata4 => reader.read_u32().ok().map(u64::from),
        gimli::DW_EH_PE_sdata4 => reader.read_i32().ok().map(|value| value as u64),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => {
            reader.read_u64().ok()
        }
        _ => None,
    }
}
