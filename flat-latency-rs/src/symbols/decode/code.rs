//! A file's code, divided into functions.

use super::GoFrame;
use super::body::Body;
use super::callers::References;
use super::frames::Frames;
use super::patching::Targets;
use super::{Flow, Instruction, decode};
use crate::model::error::Result;
use crate::symbols::binaries::Binary;
use crate::symbols::name::owner_of_cold_part;
use flat_symbols::DebugInfo;
use sdt_reader::{Function, Import};
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

const LONGEST_STUB: u64 = 24;
const MAX_TABLE_ENTRIES: usize = 1 << 16;

/// The addresses in a file's code at which a uprobe would not fire, since something else has changed
/// or moved them. The ranges are sorted, and do not overlap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reserved(Vec<Range<u64>>);

impl Reserved {
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }

    pub fn overlaps(&self, addresses: Range<u64>) -> bool {
        let later = self.0.partition_point(|range| range.end <= addresses.start);
        self.0.get(later).is_some_and(|range| range.start < addresses.end)
    }
}

/// A file's code, with the tables that divide it into functions. Each is built on first use.
pub(crate) struct Code<'a> {
    pub binary: &'a Binary,
    functions: OnceCell<Vec<Function<'a>>>,
    by_symbol: OnceCell<HashMap<&'a str, Vec<Function<'a>>>>,
    /// The key is the symbol of the function that the parts were split from.
    cold_parts: OnceCell<HashMap<&'a str, Vec<u64>>>,
    frames: OnceCell<Frames<'a>>,
    references: OnceCell<References>,
    imports: OnceCell<HashMap<u64, Import<'a>>>,
    targets: OnceCell<Targets>,
    reserved: OnceCell<Reserved>,
    debug_info: OnceCell<Result<Option<DebugInfo<'a>>, flat_symbols::Error>>,
}

impl<'a> Code<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        let (functions, by_symbol, cold_parts, frames, references, imports) = Default::default();
        let (targets, reserved, debug_info) = Default::default();
        Self {
            binary,
            functions,
            by_symbol,
            cold_parts,
            frames,
            references,
            imports,
            targets,
            reserved,
            debug_info,
        }
    }

    /// Its DWARF, from a server if need be.
    pub fn debug_info(&self) -> Result<Option<&DebugInfo<'a>>, &flat_symbols::Error> {
        let open = || self.binary.fetch().and_then(|()| self.binary.debug_info());
        self.debug_info.get_or_init(open).as_ref().map(Option::as_ref)
    }

    /// From now on, the instructions there count as ones that the kernel cannot probe.
    pub fn reserve(&self, reserved: Reserved) {
        let _ = self.reserved.set(reserved);
    }

    /// The bytes of code at these addresses.
    pub fn bytes(&self, addresses: Range<u64>) -> Option<&'a [u8]> {
        let elf = &self.binary.elf;
        // The reader keeps each range that it is asked for, so most come from one.
        let text = elf.section_range(".text").unwrap_or_default();
        if addresses.start < text.start || addresses.end > text.end {
            return elf.code(addresses);
        }
        let within = (addresses.start - text.start) as usize..(addresses.end - text.start) as usize;
        elf.code(text)?.get(within)
    }

    /// From the file's first constant to its last variable, as far as that is mapped without a gap.
    pub fn static_data(&self) -> Range<u64> {
        const PAGE: u64 = 4096;
        let sections = [
            ".rodata",
            ".eh_frame_hdr",
            ".eh_frame",
            ".gcc_except_table",
            ".text",
            ".data.rel.ro",
            ".got",
            ".data",
            ".bss",
        ];
        let mut ranges =
            Vec::from_iter(sections.iter().filter_map(|name| self.binary.elf.section_range(name)));
        ranges.sort_unstable_by_key(|range| std::cmp::Reverse(range.start));
        let mut whole = ranges.first().cloned().unwrap_or_default();
        for range in ranges {
            if range.end.next_multiple_of(PAGE) >= whole.start / PAGE * PAGE {
                whole.start = range.start;
            }
        }
        whole
    }

    /// The rest of the constants or the code, from `address` on.
    fn constants_from(&self, address: u64) -> &'a [u8] {
        let elf = &self.binary.elf;
        let rest = |name| {
            let range = elf.section_range(name).filter(|range| range.contains(&address))?;
            elf.section_data(name).ok()??.get((address - range.start) as usize..)
        };
        rest(".rodata").or_else(|| rest(".text")).unwrap_or_default()
    }

    /// Every function and fragment that a symbol or unwinding information shows, by address.
    pub(super) fn all_extents(&self) -> Vec<Range<u64>> {
        let symbols = self.functions().unwrap_or_default().iter();
        let symbols = symbols.map(|it| it.address..it.address.saturating_add(it.size));
        let mut extents = Vec::from_iter(symbols.chain(self.frames().extents()));
        extents.sort_unstable_by_key(|extent| (extent.start, std::cmp::Reverse(extent.end)));
        extents.dedup_by_key(|extent| extent.start);
        extents
    }

    pub(super) fn targets(&self) -> &Targets {
        self.targets.get_or_init(|| Targets::new(self))
    }

    /// Whether this is Go 1.17 or later, which keeps the goroutine in a register.
    pub fn has_go_registers(&self) -> bool {
        !self.named("runtime.morestack_noctxt.abi0").is_empty()
    }

    /// Whether the function that holds `address` is Go's, or may be.
    pub fn is_go_code(&self, address: u64) -> bool {
        let is_c = || {
            let start = self.extent(address)?.start;
            Some(
                GoFrame::of(self, start, &Body::around(self, start)?).is_none()
                    && !self.at(start).is_empty(),
            )
        };
        self.binary.is_go() && is_c() != Some(true)
    }

    /// Whether the frame pointer is known to point into the stack at this instruction.
    pub fn uses_frame_pointer(&self, address: u64) -> bool {
        cfg!(target_arch = "x86_64") && self.frames().uses_frame_pointer(address)
    }

    /// Whether the file defines or imports a function of this name.
    pub fn mentions(&self, symbol: &str) -> bool {
        self.imports().values().any(|import| *import == Import::Symbol(symbol))
            || !self.named(symbol).is_empty()
    }

    pub fn functions(&self) -> Result<&[Function<'a>]> {
        if let Some(functions) = self.functions.get() {
            return Ok(functions);
        }
        let functions = self.binary.functions()?;
        Ok(self.functions.get_or_init(|| functions))
    }

    /// The function or fragment that holds `address`.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let functions = self.functions().ok()?;
        let before =
            &functions[..functions.partition_point(|function| function.address <= address)];
        let nearest = before.iter().rev().take_while(|function| {
            Some(function.address) == before.last().map(|last| last.address)
        });
        let symbol = nearest
            .map(|function| function.address..function.address.saturating_add(function.size))
            .max_by_key(|range| range.end);
        symbol.filter(|range| range.contains(&address)).or_else(|| self.frames().extent(address))
    }

    pub(super) fn frames(&self) -> &Frames<'a> {
        self.frames.get_or_init(|| Frames::new(&self.binary.elf))
    }

    pub(super) fn references(&self) -> &References {
        self.references.get_or_init(|| References::new(self))
    }

    /// The functions that start at `address`.
    pub fn at(&self, address: u64) -> &[Function<'a>] {
        let functions = self.functions().unwrap_or_default();
        let rest = &functions[functions.partition_point(|function| function.address < address)..];
        &rest[..rest.partition_point(|function| function.address == address)]
    }

    /// Whether this is the poll function of a Rust `async fn` or block. Only those hold the panic
    /// for being resumed after completion.
    pub fn is_poll_function(&self, address: u64) -> bool {
        let Some(extent) = self.extent(address) else { return false };
        let callee = |instruction: &Instruction| match (
            instruction.flow,
            instruction.reads.and_then(|slot| self.import(slot)),
        ) {
            (Flow::Call(Some(target)), _) | (_, Some(Import::Local(target))) => {
                self.at(target).first()
            }
            _ => None,
        };
        let (body, _) = self.instructions(&extent, address);
        body.iter().filter_map(callee).any(|function| function.symbol.contains("async_fn_resumed"))
    }

    pub(super) fn named(&self, symbol: &str) -> &[Function<'a>] {
        let table = self.by_symbol.get_or_init(|| {
            let mut table = HashMap::<_, Vec<_>>::new();
            for function in self.functions().unwrap_or_default() {
                table.entry(function.symbol).or_default().push(*function);
            }
            table
        });
        table.get(symbol).map_or(&[], Vec::as_slice)
    }

    /// Whether the compiler split this off another function. Go's `main.cold` only looks so.
    pub fn is_cold_part(&self, function: &Function) -> bool {
        owner_of_cold_part(function.symbol).is_some_and(|owner| !self.named(owner).is_empty())
    }

    /// The cold parts of the function at `address`. Static namesakes cannot be told apart.
    pub(super) fn cold_parts(&self, address: u64) -> impl Iterator<Item = u64> {
        let table = self.cold_parts.get_or_init(|| {
            let mut table = HashMap::<_, Vec<_>>::new();
            for function in self.functions().unwrap_or_default() {
                if let Some(owner) = owner_of_cold_part(function.symbol) {
                    table.entry(owner).or_default().push(function.address);
                }
            }
            table
        });
        self.at(address).iter().filter_map(|owner| table.get(owner.symbol)).flatten().copied()
    }

    pub fn imports(&self) -> &HashMap<u64, Import<'a>> {
        self.imports.get_or_init(|| self.binary.elf.imports().unwrap_or_default())
    }

    pub(super) fn import(&self, slot: u64) -> Option<Import<'a>> {
        self.imports().get(&slot).copied()
    }

    /// The constants at `address`, read as a table of offsets.
    pub(super) fn offsets_at(&self, address: u64) -> impl Iterator<Item = i64> + use<'a> {
        let entries = self.constants_from(address).as_chunks().0.iter().take(MAX_TABLE_ENTRIES);
        entries.map(|bytes| i32::from_le_bytes(*bytes).into())
    }

    /// The same, as a table of addresses.
    pub(super) fn addresses_at(&self, address: u64) -> impl Iterator<Item = u64> + use<'a> {
        let entries = self.constants_from(address).as_chunks().0.iter().take(MAX_TABLE_ENTRIES);
        entries.map(|bytes| u64::from_le_bytes(*bytes))
    }

    /// The slot that the PLT entry at `address` jumps through.
    pub(super) fn stub_slot(&self, address: u64) -> Option<u64> {
        let elf = &self.binary.elf;
        let sections = [".plt", ".plt.sec", ".plt.got", ".iplt"]
            .into_iter()
            .filter_map(|name| elf.section_range(name));
        let table = sections.into_iter().find(|range| range.contains(&address))?;
        let code = elf.code(address..table.end.min(address.saturating_add(LONGEST_STUB)))?;
        match decode(elf.architecture(), code, address)
            .find(|instruction| instruction.flow != Flow::Next)?
            .flow
        {
            Flow::JumpThrough(slot) => Some(slot),
            _ => None,
        }
    }

    /// The instructions of `extent`, by address, and whether they are all there.
    pub(super) fn instructions(&self, extent: &Range<u64>, entry: u64) -> (Vec<Instruction>, bool) {
        let (mut instructions, is_whole) = self.decode_extent(extent, entry);
        if let Some(reserved) = self.reserved.get() {
            for instruction in &mut instructions {
                instruction.cost.take_if(|_| {
                    let length = u64::from(instruction.length);
                    reserved.overlaps(instruction.address..instruction.address + length)
                });
            }
        }
        (instructions, is_whole)
    }

    fn decode_extent(&self, extent: &Range<u64>, entry: u64) -> (Vec<Instruction>, bool) {
        let elf = &self.binary.elf;
        let Some(code) = elf.code(extent.clone()) else { return (Vec::new(), false) };
        let from = |address: u64| {
            decode(elf.architecture(), &code[(address - extent.start) as usize..], address)
        };
        let swept: Vec<_> = from(extent.start).collect();
        let is_boundary = |address| {
            swept.binary_search_by_key(&address, |instruction| instruction.address).is_ok()
        };
        let is_sound = |instruction: &Instruction| {
            instruction
                .target()
                .is_none_or(|target| !extent.contains(&target) || is_boundary(target))
                && instruction
                    .reads
                    .is_none_or(|address| address == extent.start || !extent.contains(&address))
        };
        if swept.last().is_some_and(|last| last.end() == extent.end)
            && is_boundary(entry)
            && swept.iter().all(is_sound)
        {
            return (swept, true);
        }

        // There is data in the code, or a jump into an instruction. Trust only what is reached.
        let mut reached = BTreeMap::new();
        let mut pending = vec![entry];
        while let Some(start) = pending.pop() {
            for instruction in from(start) {
                if reached.insert(instruction.address, instruction).is_some() {
                    break;
                }
                pending.extend(instruction.target().filter(|target| extent.contains(target)));
                if !instruction.falls_through() {
                    break;
                }
            }
        }
        let mut covered = 0;
        let mut outermost = Vec::from_iter(reached.into_values());
        outermost.retain(|instruction| {
            let is_inside_another = instruction.address < covered;
            covered = covered.max(instruction.end());
            !is_inside_another
        });
        // Only a jump through a pointer, or an exception out of a call, leads to code unseen.
        let is_closed = |instruction: &Instruction| {
            !matches!(
                instruction.flow,
                Flow::JumpUnknown | Flow::JumpIndexed(_) | Flow::Switch | Flow::Call(_)
            )
        };
        let is_whole = outermost.iter().all(is_closed)
            && outermost.last().is_some_and(|last| !last.falls_through());
        (outermost, is_whole)
    }
}
