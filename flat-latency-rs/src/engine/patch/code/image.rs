//! All that is done to one file's code, in a form that fits wherever the file is loaded.

use super::stubs::{StubWriter, Stubs};
use super::{Hook, Injected, PAGE, Patch, machine};
use crate::symbols::decode::patching::{JUMP_BYTES, Window};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Neighbouring pages that have patches, as the file has them.
pub(in crate::engine::patch) struct PageRun {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl PageRun {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

pub(in crate::engine::patch) struct Image {
    stubs: Stubs,
    windows: Vec<Window>,
    pub pages: Vec<PageRun>,
}

impl Image {
    /// `read` gives whole pages of the file's code. Each instruction's hooks are sorted.
    pub fn new(
        injected: &Injected,
        windows: Vec<Window>,
        hooks: &BTreeMap<u64, Vec<Hook>>,
        read: impl Fn(Range<u64>) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        if !are_apart(&windows) {
            return None;
        }
        let spans = windows.iter().flat_map(spans_of);
        let numbers = spans.flat_map(|span| span.start / PAGE..span.end.div_ceil(PAGE));
        let numbers = Vec::from_iter(BTreeSet::from_iter(numbers));
        let mut pages = Vec::new();
        for run in numbers.chunk_by(|one, next| one + 1 == *next) {
            let addresses = run[0] * PAGE..(run[0] + run.len() as u64) * PAGE;
            pages.push(PageRun { address: addresses.start, bytes: read(addresses)? });
        }

        let mut writer = StubWriter::new(injected, hooks);
        for window in &windows {
            writer.add_window(window.instructions.start, original(&pages, &window.instructions)?);
        }
        Some(Self { stubs: writer.finish(), windows, pages })
    }

    pub fn code_bytes(&self) -> usize {
        self.stubs.bytes.len()
    }

    pub fn patch_count(&self) -> usize {
        self.windows.iter().map(|window| 1 + usize::from(window.island.is_some())).sum()
    }

    /// The bytes that no longer run in place.
    pub fn spans(&self) -> impl Iterator<Item = Range<u64>> {
        self.windows.iter().flat_map(spans_of)
    }

    pub fn page_addresses(&self) -> impl Iterator<Item = u64> + Clone {
        self.pages.iter().flat_map(|run| run.addresses().step_by(PAGE as usize))
    }

    /// The file's bytes at these addresses, which lie in one run of pages.
    pub fn original(&self, addresses: Range<u64>) -> Option<&[u8]> {
        original(&self.pages, &addresses)
    }

    /// The lowest and highest addresses of the file that the code must reach.
    pub fn reach(&self) -> Range<u64> {
        let ends = self.pages.iter().flat_map(|run| [run.address, run.addresses().end]);
        let near = self.stubs.relocations.iter().filter(|relocation| relocation.is_near());
        let all = ends.chain(near.map(|relocation| relocation.target));
        all.clone().min().unwrap_or(0)..all.max().unwrap_or(0)
    }

    /// Where in the code a thread goes on that is at this address, if that is inside a window.
    pub fn way_out(&self, address: u64) -> Option<usize> {
        let later = self.windows.partition_point(|window| window.instructions.start < address);
        self.windows[..later].last().filter(|window| window.instructions.contains(&address))?;
        self.stubs.moved.get(&address).copied()
    }

    /// `None` if the code would be too far from the file.
    pub fn link(&self, placement: Placement) -> Option<Linked> {
        let Placement { bias, code, home, arena_words } = placement;
        let mut bytes = self.stubs.bytes.clone();
        for relocation in &self.stubs.relocations {
            relocation.apply(&mut bytes, code, bias)?;
        }
        for &(offset, mut site) in &self.stubs.sites {
            (site.home, site.arena_words) = (home, arena_words);
            site.address = site.address.wrapping_add(bias);
            let site = site.to_bytes();
            bytes[offset..][..site.len()].copy_from_slice(&site);
        }

        let jump = |place: Range<u64>, to: u64| {
            let (address, old) = (place.start.wrapping_add(bias), self.original(place.clone())?);
            let new = machine::jump(address..place.end.wrapping_add(bias), to)?;
            let (mut original, mut replacement) = ([0; 8], [0; 8]);
            original[..old.len()].copy_from_slice(old);
            replacement[..new.len()].copy_from_slice(&new);
            Some(Patch { address, length: new.len(), original, replacement })
        };
        let (mut full, mut islands, mut short) = (Vec::new(), Vec::new(), Vec::new());
        for window in &self.windows {
            let stub = code + self.stubs.moved[&window.instructions.start] as u64;
            match window.island {
                None => full.push(jump(window.replaced(), stub)?),
                Some(island) => {
                    islands.push(jump(island..island + JUMP_BYTES, stub)?);
                    short.push(jump(window.replaced(), island.wrapping_add(bias))?);
                }
            }
        }
        islands.sort_unstable_by_key(|patch| patch.address);
        Some(Linked { code: bytes, patches: [full, islands, short].concat() })
    }
}

/// Where things are in one process.
#[derive(Clone, Copy)]
pub(in crate::engine::patch) struct Placement {
    /// What is added to the file's addresses.
    pub bias: u64,
    pub code: u64,
    pub home: u64,
    pub arena_words: u32,
}

pub(in crate::engine::patch) struct Linked {
    pub code: Vec<u8>,
    /// In the order in which they are written: the windows' full jumps, the islands, and the short jumps.
    pub patches: Vec<Patch>,
}

/// Whether no two jumps share a byte. Planning sees to that, but a slip would crash the target.
fn are_apart(windows: &[Window]) -> bool {
    let islands = windows.iter().filter_map(|window| window.island);
    let jumps = windows.iter().map(Window::replaced).chain(islands.map(|it| it..it + JUMP_BYTES));
    let mut jumps = Vec::from_iter(jumps);
    jumps.sort_unstable_by_key(|jump| jump.start);
    jumps.windows(2).all(|pair| pair[0].end <= pair[1].start)
}

fn spans_of(window: &Window) -> impl Iterator<Item = Range<u64>> + use<> {
    let island = window.island.map(|start| start..start + JUMP_BYTES);
    [Some(window.span()), island].into_iter().flatten()
}

fn original<'a>(pages: &'a [PageRun], addresses: &Range<u64>) -> Option<&'a [u8]> {
    let run = pages[..pages.partition_point(|run| run.address <= addresses.start)].last()?;
    run.bytes.get((addresses.start - run.address) as usize..(addresses.end - run.address) as usize)
}
