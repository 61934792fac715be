//! Where a call begins, and every place where it can end.
//!
//! A call ends at a `ret` that runs with the stack pointer that the call began with. That `ret`
//! may be in another function (a tail call), in a split cold part or in another file, so jumps out
//! of the function are followed. A `ret` too many costs time but no correctness, since the stack
//! pointer tells whose it is. A `ret` too few leaves calls unfinished, which is reported.

use super::{Code, Cost, Flow, Instruction, StackUse, leaf};
use sdt_reader::Import;
use std::collections::HashSet;
use std::ops::Range;

/// The most functions and fragments followed from one function.
const MAX_PARTS: usize = 64;

/// An instruction to probe, in one of the files that were searched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    pub file: usize,
    pub address: u64,
    pub cost: Cost,
}

pub(crate) struct Anatomy {
    pub entry: Place,
    /// The function's own `ret` instructions.
    pub exits: Vec<Place>,
    /// Those of code that it jumps to, which may have other callers.
    pub shared_exits: Vec<Place>,
    /// Jumps to its own entry or a clone's, after which the entry does not begin a call.
    pub loops: Vec<Place>,
    /// The instructions after those of them that are conditional.
    pub after_loops: Vec<Place>,
    /// Why some calls may end unseen.
    pub blind_spot: Option<String>,
    pub trampoline_is_safe: bool,
}

impl Anatomy {
    /// Fails with the reason why the function at `address` of `files[file]` cannot be probed.
    /// `clones` holds the sorted addresses of all that count as this function.
    pub fn of(
        files: &[Code],
        file: usize,
        address: u64,
        clones: &[u64],
        needs_arguments: bool,
    ) -> Result<Self, String> {
        let code = &files[file];
        let extent = code
            .extent(address)
            .ok_or("neither a symbol nor unwinding information gives its size")?;
        let (body, is_whole) = code.instructions(&extent, address);
        let own = &body[body.partition_point(|instruction| instruction.address < address)..];
        let (entry, cost) = entry_site(own, address, needs_arguments)?;
        let mut search = Search {
            files,
            clones,
            anatomy: Self {
                entry: Place { file, address: entry, cost },
                exits: Vec::new(),
                shared_exits: Vec::new(),
                loops: Vec::new(),
                after_loops: Vec::new(),
                blind_spot: None,
                trampoline_is_safe: is_whole && leaf::keeps_to_itself(own),
            },
            visited: HashSet::from([(file, extent.start)]),
            pending: Vec::new(),
        };
        search.scan(file, &extent, (body, is_whole));
        search.anatomy.exits = std::mem::take(&mut search.anatomy.shared_exits);
        search.add_cold_parts(file, address);
        while let Some((file, target)) = search.pending.pop() {
            search.visit(file, target);
        }
        Ok(search.anatomy)
    }
}

/// The first instruction, or a later one that is as good and that the kernel takes or emulates.
fn entry_site(
    body: &[Instruction],
    address: u64,
    needs_arguments: bool,
) -> Result<(u64, Cost), &'static str> {
    body.first().filter(|first| first.address == address).ok_or("its code cannot be decoded")?;
    let is_target = |address| body.iter().any(|instruction| instruction.target() == Some(address));
    let mut best: Option<(u64, Cost)> = None;
    for instruction in body {
        if let Some(cost) =
            instruction.cost.filter(|cost| best.is_none_or(|(_, best)| *cost < best))
        {
            best = Some((instruction.address, cost));
        }
        let is_harmless = instruction.flow == Flow::Next && instruction.stack == StackUse::None;
        let may_skip = instruction.is_hint || (best.is_none() && is_harmless && !needs_arguments);
        if !may_skip
            || best.is_some_and(|(_, cost)| cost == Cost::Emulated)
            || is_target(instruction.end())
        {
            break;
        }
    }
    best.ok_or("the kernel cannot probe its first instruction")
}

struct Search<'a, 'b> {
    files: &'a [Code<'b>],
    clones: &'a [u64],
    anatomy: Anatomy,
    visited: HashSet<(usize, u64)>,
    pending: Vec<(usize, u64)>,
}

impl Search<'_, '_> {
    fn blind(&mut self, reason: impl Into<String>) {
        self.anatomy.blind_spot.get_or_insert_with(|| reason.into());
    }

    fn add_cold_parts(&mut self, file: usize, address: u64) {
        let code = &self.files[file];
        let namesakes = code.at(address).iter().flat_map(|function| code.named(function.symbol));
        self.pending.extend(
            namesakes.filter(|part| part.symbol.contains(".cold")).map(|part| (file, part.address)),
        );
    }

    fn visit(&mut self, file: usize, target: u64) {
        let code = &self.files[file];
        let Some(extent) = code.extent(target) else {
            return self.blind("it jumps to code of unknown size");
        };
        if self.visited.len() >= MAX_PARTS {
            return self.blind(format!("its tail calls reach more than {MAX_PARTS} functions"));
        }
        if self.visited.insert((file, extent.start)) {
            self.scan(file, &extent, code.instructions(&extent, target));
        }
    }

    fn scan(
        &mut self,
        file: usize,
        extent: &Range<u64>,
        (body, is_whole): (Vec<Instruction>, bool),
    ) {
        if !is_whole {
            self.blind("part of its code could not be decoded");
        }
        let place_of = |instruction: &Instruction| {
            Some(Place { file, address: instruction.address, cost: instruction.cost? })
        };
        for (index, instruction) in body.iter().enumerate() {
            let place = place_of(instruction);
            let targets = match instruction.flow {
                Flow::Return => {
                    self.anatomy.shared_exits.extend(place);
                    place
                        .is_none()
                        .then(|| self.blind("the kernel cannot probe one of its returns"));
                    continue;
                }
                Flow::Jump(target) | Flow::Branch(target) if extent.contains(&target) => {
                    vec![(file, target)]
                }
                Flow::Jump(target) | Flow::Branch(target) => {
                    match self.files[file].stub_slot(target) {
                        Some(slot) => self.through(file, slot),
                        None => vec![(file, target)],
                    }
                }
                Flow::JumpThrough(slot) => self.through(file, slot),
                Flow::JumpUnknown => {
                    self.blind("it jumps through a pointer");
                    continue;
                }
                Flow::Next | Flow::Call(_) | Flow::Trap => continue,
            };
            let is_entry = |(file, target): &(usize, u64)| {
                *file == self.anatomy.entry.file && self.clones.binary_search(target).is_ok()
            };
            if targets.iter().any(is_entry) {
                self.anatomy.loops.extend(place);
                self.anatomy.after_loops.extend(
                    body.get(index + 1).filter(|_| instruction.falls_through()).and_then(place_of),
                );
            }
            self.pending.extend(
                targets.into_iter().filter(|(to, target)| *to != file || !extent.contains(target)),
            );
        }
        // Hand-written code can run on into the function after it.
        if let Some(last) = body.iter().rfind(|instruction| !instruction.is_hint)
            && last.flow == Flow::Next
        {
            self.pending.push((file, extent.end));
        }
    }

    /// Every function that the pointer in `slot` may lead to.
    fn through(&mut self, file: usize, slot: u64) -> Vec<(usize, u64)> {
        let symbol = match self.files[file].import(slot) {
            Some(Import::Local(target)) => return vec![(file, target)],
            Some(Import::Symbol(symbol)) => symbol,
            _ => {
                self.blind("it jumps through a pointer");
                return Vec::new();
            }
        };
        let files = self.files.iter().enumerate();
        let definitions: Vec<_> = files
            .flat_map(|(file, code)| code.named(symbol).iter().map(move |found| (file, *found)))
            .collect();
        if definitions.is_empty() || definitions.iter().any(|(_, function)| function.is_indirect) {
            self.blind(format!("it ends in a tail call to {symbol}, which is chosen at load time"));
        }
        let plain = definitions.into_iter().filter(|(_, function)| !function.is_indirect);
        plain.map(|(file, function)| (file, function.address)).collect()
    }
}
