//! A file's code, divided into functions.

use super::callers::References;
use super::frames::Frames;
use super::{Flow, Instruction, decode};
use crate::model::error::Result;
use crate::symbols::binaries::Binary;
use crate::symbols::name::owner_of_cold_part;
use sdt_reader::{Function, Import};
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

const LONGEST_STUB: u64 = 24;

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
}

impl<'a> Code<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        let (functions, by_symbol, cold_parts, frames, references, imports) = Default::default();
        Self { binary, functions, by_symbol, cold_parts, frames, references, imports }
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

    pub(super) fn imports(&self) -> &HashMap<u64, Import<'a>> {
        self.imports.get_or_init(|| self.binary.elf.imports().unwrap_or_default())
    }

    pub(super) fn import(&self, slot: u64) -> Option<Import<'a>> {
        self.imports().get(&slot).copied()
    }

    /// The word that the file stores at `address`, in a section of constants.
    pub(super) fn constant(&self, address: u64) -> Option<u64> {
        let elf = &self.binary.elf;
        let offset = address.checked_sub(elf.section_range(".rodata")?.start)?;
        let rest = elf.section_data(".rodata").ok()??.get(usize::try_from(offset).ok()?..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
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
