//! Who calls a function. However a call ends, it comes back to the instruction after its caller's.

use super::body::Body;
use super::function_sites::through;
use super::{Code, CodeSite, Flow, Instruction, Location, decode};
use sdt_reader::Import;
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

/// The most functions searched that lead to one function by tail calls.
const MAX_RELAYS: usize = 32;
/// Where a file stores pointers, or has the loader store them.
const POINTER_SECTIONS: [&str; 6] =
    [".data", ".data.rel.ro", ".rodata", ".init_array", ".fini_array", ".rela.dyn"];

/// A call instruction, and the place that it returns to.
#[derive(Clone, Debug)]
pub(crate) struct CallSite {
    pub call: CodeSite,
    pub after: CodeSite,
    /// The jumps that reach `after` without making the call.
    pub bypasses: Vec<CodeSite>,
}

impl CallSite {
    /// The call that returns to `after`, if the kernel can probe all that it takes.
    pub fn before(files: &[Code], after: Location) -> Option<Self> {
        let (Location { file, address }, code) = (after, &files[after.file]);
        let body = Body::around(code, code.extent(address)?.start).filter(|body| body.is_whole)?;
        let instructions = &body.parts[0].instructions;
        let index = instructions.binary_search_by_key(&address, |it| it.address).ok()?;
        let call = instructions[..index].last().filter(|it| matches!(it.flow, Flow::Call(_)))?;
        let bypasses = body.instructions().filter(|it| it.target() == Some(address));
        Some(Self {
            call: call.place(file)?,
            after: instructions[index].place(file)?,
            bypasses: bypasses.map(|jump| jump.place(file)).collect::<Option<_>>()?,
        })
    }
}

/// Each call is given by the address that it returns to. The search reads whole files, but may miss
/// callers: those in code without symbols or unwinding information, or in files loaded later.
#[derive(Default)]
pub(crate) struct Callers {
    pub direct: Vec<Location>,
    /// The calls of functions that may tail-call it.
    pub relayed: Vec<Location>,
    /// Whether it, or one of those functions, may be called through a pointer.
    pub is_address_taken: bool,
}

impl Callers {
    pub fn of(files: &[Code], function: Location) -> Self {
        let mut callers = Self::default();
        let mut seen = BTreeSet::from([function]);
        let mut pending = vec![function];
        while let Some(callee) = pending.pop() {
            for (file, target) in targets_for(files, callee) {
                let (code, references) = (&files[file], files[file].references());
                let calls = to(&references.calls, target).map(|address| Location { file, address });
                if callee == function {
                    callers.direct.extend(calls)
                } else {
                    callers.relayed.extend(calls)
                }
                callers.is_address_taken |= references.taken.contains(&target);
                let relays = to(&references.jumps, target).filter_map(|from| code.extent(from));
                for relay in relays.map(|extent| Location { file, address: extent.start }) {
                    if seen.len() < MAX_RELAYS && seen.insert(relay) {
                        pending.push(relay);
                    }
                }
            }
        }
        callers
    }

    /// The calls of a file that go through a pointer, other than a slot of the loader's.
    pub fn through_pointers(files: &[Code], file: usize) -> Vec<Location> {
        let calls = &files[file].references().through_pointers;
        calls.iter().map(|&address| Location { file, address }).collect()
    }

    /// The functions of a file whose addresses are used as data.
    pub fn functions_taken_in(files: &[Code], file: usize) -> Vec<Location> {
        let code = &files[file];
        let taken = code.references().taken.iter().copied();
        let starts = taken.filter(|it| code.extent(*it).is_some_and(|extent| extent.start == *it));
        BTreeSet::from_iter(starts).into_iter().map(|address| Location { file, address }).collect()
    }

    /// Whether the function at `caller` calls `callee` by name.
    pub fn has_call(files: &[Code], caller: Location, callee: Location) -> bool {
        let code = &files[caller.file];
        let is_callee = |target: u64| match code.stub_slot(target).unwrap_or(target) {
            slot if code.import(slot).is_some() => {
                through(files, caller.file, slot).is_ok_and(|targets| targets.contains(&callee))
            }
            address => Location { address, ..caller } == callee,
        };
        Body::around(code, caller.address).is_some_and(|body| {
            let calls = body.instructions().filter(|it| matches!(it.flow, Flow::Call(_)));
            calls.filter_map(destination).any(is_callee)
        })
    }
}

/// What instructions name when they mean `function`: its address, and each slot that holds it.
fn targets_for(files: &[Code], function: Location) -> Vec<(usize, u64)> {
    let names = files[function.file].at(function.address);
    let mut targets = vec![(function.file, function.address)];
    for (file, code) in files.iter().enumerate() {
        let slots = code.imports().iter().filter(|(_, import)| match import {
            Import::Local(address) => Location { file, address: *address } == function,
            Import::Symbol(symbol) => names.iter().any(|name| name.symbol == *symbol),
            _ => false,
        });
        targets.extend(slots.map(|(slot, _)| (file, *slot)));
    }
    targets.sort_unstable();
    targets
}

/// The address or slot that a call or jump names.
fn destination(instruction: &Instruction) -> Option<u64> {
    match instruction.flow {
        Flow::Call(None) => instruction.reads,
        Flow::Call(Some(to)) | Flow::Jump(to) | Flow::Branch(to) | Flow::JumpThrough(to) => {
            Some(to)
        }
        _ => None,
    }
}

fn to(edges: &[(u64, u64)], target: u64) -> impl Iterator<Item = u64> {
    let from_first = &edges[edges.partition_point(|(to, _)| *to < target)..];
    from_first.iter().take_while(move |(to, _)| *to == target).map(|(_, from)| *from)
}

/// All that a file's code refers to. A PLT entry stands for its slot.
#[derive(Default)]
pub(super) struct References {
    /// Each target, with the address that the call returns to. Sorted.
    calls: Vec<(u64, u64)>,
    /// Each target in another function, with the jump's address. Sorted.
    jumps: Vec<(u64, u64)>,
    through_pointers: Vec<u64>,
    /// Addresses in the code that are used as data, and slots that are read as data.
    taken: HashSet<u64>,
}

impl References {
    pub fn new(code: &Code) -> Self {
        let elf = &code.binary.elf;
        let extents = code.all_extents();
        let mut references = Self::default();
        let text = elf.section_range(".text").unwrap_or_default();
        let bytes = elf.code(text.clone()).unwrap_or_default();
        for extent in extents.iter().filter(|extent| text.contains(&extent.start)) {
            let within = (extent.start - text.start) as usize..(extent.end - text.start) as usize;
            let body = bytes.get(within).unwrap_or_default();
            for instruction in decode(elf.architecture(), body, extent.start) {
                references.add(code, &text, extent, &instruction);
            }
        }
        references.calls.sort_unstable();
        references.jumps.sort_unstable();

        for section in POINTER_SECTIONS {
            let data = elf.section_data(section).ok().flatten().unwrap_or_default();
            let words = data.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            references.taken.extend(words.filter(|word| text.contains(word)));
        }
        references
    }

    /// The addresses that the direct calls of this function return to.
    pub fn calls_of(&self, function: u64) -> impl Iterator<Item = u64> {
        to(&self.calls, function)
    }

    fn add(&mut self, code: &Code, text: &Range<u64>, extent: &Range<u64>, it: &Instruction) {
        let is_slot = |address: &u64| code.import(*address).is_some();
        let target = destination(it).map(|target| {
            if text.contains(&target) { target } else { code.stub_slot(target).unwrap_or(target) }
        });
        match (it.flow, target) {
            (Flow::Call(None), slot) if !slot.as_ref().is_some_and(is_slot) => {
                // The kernel cannot probe a system call, which is no call through a pointer either.
                self.through_pointers.extend(it.cost.map(|_| it.end()));
            }
            (Flow::Call(_), Some(target)) => self.calls.push((target, it.end())),
            (_, Some(target)) if !extent.contains(&target) => self.jumps.push((target, it.address)),
            (_, Some(_)) => {}
            (_, None) => {
                self.taken.extend(it.takes.filter(|address| text.contains(address)));
                self.taken.extend(it.reads.filter(is_slot));
            }
        }
    }
}
