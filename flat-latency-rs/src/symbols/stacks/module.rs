//! One mapped file: its unwinding tables and its names, read when they are first needed.

use super::origins::FileLines;
use crate::model::mapping::Mapping;
use crate::model::stack::{CodeOrigin, Frame, Instruction};
use crate::symbols::binaries::Binary;
use crate::symbols::name::Name;
use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind,
    UnwindRegsNative, Unwinder, UnwinderNative,
};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// The files whose nameless functions are taken to be part of a lock.
const RUNTIMES: [&str; 6] = ["libc.", "libc-", "libpthread", "libstdc++", "libc++", "ld-"];

/// Symbols by address; of several at one, the plainest is last.
#[derive(Default)]
struct Table(Vec<(Range<u64>, Box<str>)>);

impl Table {
    fn new<'a>(symbols: impl Iterator<Item = (u64, u64, &'a str)>) -> Self {
        let entry = |(address, size, symbol): (u64, u64, &str)| {
            (address..address.saturating_add(size), Box::<str>::from(symbol))
        };
        let mut entries = Vec::from_iter(symbols.filter(|(_, size, _)| *size > 0).map(entry));
        entries.sort_by_key(|(range, symbol)| {
            (range.start, !symbol.starts_with('_'), std::cmp::Reverse(symbol.len()))
        });
        Self(entries)
    }

    /// The name, and how far into it `address` is.
    fn at(&self, address: u64) -> Option<(String, u64)> {
        let (range, symbol) =
            self.0[..self.0.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then(|| (Name::demangle(symbol).path, address - range.start))
    }
}

#[derive(Default)]
pub(super) struct Module {
    name: String,
    /// Held open, since the process may exit, and the file be deleted, before it is needed.
    binary: Option<Binary>,
    /// It works in the file's own addresses, so that every process can share it.
    unwinder: Option<UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>>,
    functions: Option<Table>,
    variables: Option<Table>,
    lines: Option<Option<Arc<dyn CodeOrigin>>>,
    frames: FxHashMap<u64, Frame>,
    is_go: bool,
}

impl Module {
    /// Unless it is open already. A process that has gone may have failed to give it.
    pub fn open(&mut self, pid: u32, mapping: &Mapping) {
        if self.binary.is_none() {
            let name = mapping.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let binary = Binary::mapped(pid, mapping).ok();
            let is_go = binary.as_ref().is_some_and(Binary::is_go);
            *self = Self { name, binary, is_go, ..Self::default() };
        }
    }

    /// `address` is in `mapping`, which maps code.
    pub fn address_in_file(&self, mapping: &Mapping, address: u64) -> u64 {
        let offset = (address - mapping.addresses.start).wrapping_add(mapping.offset);
        self.binary.as_ref().and_then(|binary| binary.elf.code_address(offset)).unwrap_or(offset)
    }

    pub fn frame(&mut self, address: u64) -> Frame {
        let describe = || {
            let functions = self.functions.get_or_insert_with(|| {
                let all =
                    self.binary.iter().flat_map(|binary| binary.functions().unwrap_or_default());
                Table::new(all.map(|function| (function.address, function.size, function.symbol)))
            });
            let lines = self.lines.get_or_insert_with(|| {
                Some(Arc::new(FileLines::of(self.binary.as_ref()?)?) as Arc<dyn CodeOrigin>)
            });
            let name = functions.at(address).map(|(name, _)| name);
            let is_runtime = RUNTIMES.iter().any(|runtime| self.name.starts_with(runtime));
            Frame {
                is_runtime,
                is_anonymous_runtime: is_runtime && name.is_none(),
                label: name.unwrap_or_else(|| format!("{}+{address:#x}", self.name)).into(),
                instruction: lines.clone().map(|origin| Instruction { origin, address }),
            }
        };
        self.frames.entry(address).or_insert_with(describe).clone()
    }

    /// `None` unless the code there is Go's.
    pub fn go_frame_bytes(&self, address: u64) -> Option<u64> {
        let table = self.binary.as_ref().filter(|_| self.is_go)?.go_table().ok()??;
        Some(table.position_at(address)?.frame_bytes.into())
    }

    pub fn variable(&mut self, address: u64) -> Option<String> {
        let variables = self.variables.get_or_insert_with(|| {
            let all = self.binary.iter().flat_map(Binary::variables);
            Table::new(all.map(|variable| (variable.address, variable.size, variable.symbol)))
        });
        variables
            .at(address)
            .map(|(name, within)| if within == 0 { name } else { format!("{name}+{within:#x}") })
    }

    /// The return address of the frame that is at `at`.
    pub fn caller(
        &mut self,
        at: FrameAddress,
        state: &mut UnwindRegsNative,
        cache: &mut CacheNative<MayAllocateDuringUnwind>,
        read: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<u64> {
        let elf = &self.binary.as_ref()?.elf;
        let unwinder = self.unwinder.get_or_insert_with(|| {
            let data = |name| elf.section_data(name).ok().flatten().map(<[u8]>::to_vec);
            let sections = ExplicitModuleSectionInfo {
                text_svma: elf.section_range(".text"),
                got_svma: elf.section_range(".got"),
                eh_frame_svma: elf.section_range(".eh_frame"),
                eh_frame: data(".eh_frame"),
                eh_frame_hdr_svma: elf.section_range(".eh_frame_hdr"),
                eh_frame_hdr: data(".eh_frame_hdr"),
                ..Default::default()
            };
            let mut unwinder = UnwinderNative::new();
            unwinder.add_module(framehop::Module::new(self.name.clone(), 0..u64::MAX, 0, sections));
            unwinder
        });
        unwinder.unwind_frame(at, state, cache, read).ok().flatten()
    }
}
