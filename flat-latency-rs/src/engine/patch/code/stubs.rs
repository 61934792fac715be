//! Writes the stub of each window: its hooks, its instructions, and a jump back. The instructions
//! themselves come from the module of the architecture.

use super::machine::{self, Relocation};
use super::{Event, Hook, Injected};
use flat_recorder::patch::layout::Site;
use std::collections::{BTreeMap, HashMap};

const CACHE_LINE: usize = 64;
const STUB_ALIGNMENT: usize = 16;

/// Code that starts with the recorder, and can be placed at the start of any page near its file.
pub(super) struct Stubs {
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
    /// Each site's offset. Their bytes are filled in once the addresses are known.
    pub sites: Vec<(usize, Site)>,
    /// For each instruction that was moved, the offset at which a thread that is there goes on.
    pub moved: HashMap<u64, usize>,
}

pub(super) struct StubWriter<'a> {
    pub injected: &'a Injected,
    hooks: &'a BTreeMap<u64, Vec<Hook>>,
    pub stubs: Stubs,
    /// For each entry, the offset after its hooks.
    entries: HashMap<u64, usize>,
    /// The jumps that lead to those.
    restarts: Vec<Relocation>,
    /// Each place that refers to a site, with that site.
    pub pending_sites: Vec<(usize, Site)>,
}

/// The hooks of one instruction, by when they run.
pub(super) struct Stages<'a> {
    pub entering: &'a [Hook],
    /// Before the instruction too, but on a conditional jump only if it is taken.
    pub leaving: &'a [Hook],
    pub trailing: &'a [Hook],
}

impl<'a> StubWriter<'a> {
    pub fn new(injected: &'a Injected, hooks: &'a BTreeMap<u64, Vec<Hook>>) -> Self {
        let (relocations, sites, moved) = Default::default();
        let stubs = Stubs { bytes: injected.bytes.clone(), relocations, sites, moved };
        let (entries, restarts, pending_sites) = Default::default();
        Self { injected, hooks, stubs, entries, restarts, pending_sites }
    }

    /// `code` is the window's instructions, which start at `address`.
    pub fn add_window(&mut self, address: u64, code: &[u8]) {
        self.align(STUB_ALIGNMENT);
        self.add_instructions(address, code);
    }

    pub fn finish(mut self) -> Stubs {
        // The sites lie apart from the code, so that neither takes room in the other's cache.
        self.align(CACHE_LINE);
        let mut offsets = HashMap::new();
        for (reference, site) in std::mem::take(&mut self.pending_sites) {
            let offset = *offsets.entry(site.to_bytes()).or_insert(self.here());
            if offset == self.here() {
                self.stubs.sites.push((offset, site));
                self.put(&site.to_bytes());
            }
            self.set_site(reference, offset);
        }
        for restart in std::mem::take(&mut self.restarts) {
            match self.entries.get(&restart.target) {
                Some(&offset) => self.set_jump(restart.offset, offset),
                None => self.stubs.relocations.push(restart),
            }
        }
        self.stubs
    }

    /// Notes that the instruction at `address` has moved here, and returns its hooks.
    pub fn begin_instruction(&mut self, address: u64) -> Stages<'a> {
        self.stubs.moved.insert(address, self.here());
        let hooks = self.hooks.get(&address).map_or(&[][..], Vec::as_slice);
        let (hooks, trailing) = hooks.split_at(hooks.partition_point(|hook| !hook.is_trailing));
        let (entering, leaving) =
            hooks.split_at(hooks.partition_point(|it| it.event <= Event::Enter));
        Stages { entering, leaving, trailing }
    }

    /// Notes that the entry hooks of the instruction at `address` end here.
    pub fn end_entry(&mut self, address: u64) {
        self.entries.insert(address, self.here());
    }

    /// Has the last jump skip the entry hooks of its target, if one of these asks for that.
    pub fn note_restart(&mut self, leaving: &[Hook]) {
        if leaving.iter().any(|hook| hook.event == Event::Restart) {
            self.restarts.extend(self.stubs.relocations.pop());
        }
    }

    pub fn here(&self) -> usize {
        self.stubs.bytes.len()
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.stubs.bytes.extend_from_slice(bytes);
    }

    fn align(&mut self, alignment: usize) {
        self.stubs.bytes.resize(self.here().next_multiple_of(alignment), machine::TRAP);
    }
}
