//! IFUNCs. The symbol is a resolver, which the loader asks for the implementation that suits the CPU.
//!
//! The answer stays in the slots through which a process calls the function. A command has not
//! started, but this process has the same answer for a file that it has loaded too.

use super::Resolver;
use super::functions::Match;
use crate::model::error::{Error, Result};
use crate::model::mapping::Mapping;
use crate::model::phrases::some_of;
use crate::model::warning::WarningCode;
use crate::os::procfs;
use crate::symbols::decode::{Code, choices};
use crate::symbols::name::Name;
use sdt_reader::{Function, Import};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// Forks have the same answers as their parent, so a few processes stand for all.
const MAX_PROCESSES: usize = 16;

/// For each of a file's resolvers, the addresses that it has given. `None` is one outside the file.
type Answers = BTreeMap<u64, BTreeSet<Option<u64>>>;

impl<'a> Resolver<'a> {
    /// Replaces each IFUNC with its implementation, under the IFUNC's name.
    pub(super) fn with_implementations(&mut self, found: Vec<Match<'a>>) -> Result<Vec<Match<'a>>> {
        let mut replaced = Vec::new();
        for found in found {
            if !found.function.is_indirect {
                replaced.push(found);
                continue;
            }
            for address in self.implementations(&found)? {
                let mut function = found.function;
                (function.address, function.is_indirect) = (address, false);
                replaced.push(Match { function, ..found.clone() });
            }
        }
        Ok(replaced)
    }

    fn implementations(&mut self, found: &Match) -> Result<Vec<u64>> {
        let (code, name) = (&self.files[found.file], &found.name.path);
        let answers = self.answers(found.file);
        let refusal = |cause: &str| {
            Error::Unsupported(format!("{name} cannot be timed: it is an IFUNC, and {cause}"))
        };
        let (addresses, which): (Vec<_>, _) = match answers.get(&found.function.address) {
            Some(given) => {
                let outside = || {
                    refusal(
                        "its implementation is in another file, such as the kernel's vDSO. Time a caller",
                    )
                };
                (
                    given.iter().copied().collect::<Option<_>>().ok_or_else(outside)?,
                    "which the process uses",
                )
            }
            None => {
                let unknown = || {
                    refusal(
                        "it is not known what that will pick. Name the implementation, or attach with -p once it has been called",
                    )
                };
                let all = choices(self.files, found.location()).ok_or_else(unknown)?;
                (all.iter().map(|it| it.address).collect(), "among which the process picks")
            }
        };
        let label = |address: &u64| {
            plainest_name(code, *address, name).unwrap_or_else(|| format!("{address:#x}"))
        };
        let mut text = format!(
            "{name} is an IFUNC, and stands for {}, {which}",
            some_of(&Vec::from_iter(addresses.iter().map(label)))
        );
        let shares = |(resolver, given): &(&u64, &BTreeSet<Option<u64>>)| {
            **resolver != found.function.address
                && given.iter().flatten().any(|it| addresses.contains(it))
        };
        let others =
            Vec::from_iter(answers.iter().filter(shares).map(|(resolver, _)| label(resolver)));
        if !others.is_empty() {
            text += &format!(". So does {}, whose calls are counted too", some_of(&others));
        }
        self.builder.warn(WarningCode::IndirectFunction, text);
        Ok(addresses)
    }

    fn answers(&self, file: usize) -> Answers {
        let mut answers = Answers::new();
        for &pid in self.request.loaded_in.iter().take(MAX_PROCESSES) {
            let mappings = procfs::mappings(pid).unwrap_or_default();
            if let Ok(memory) = File::open(format!("/proc/{}/mem", procfs::live_thread(pid))) {
                self.add_answers(file, &mappings, &memory, &mut answers);
            }
        }
        answers
    }

    fn add_answers(&self, file: usize, mappings: &[Mapping], memory: &File, answers: &mut Answers) {
        let code = &self.files[file];
        let Some(bias) = bias_of(code, mappings) else { return };
        let resolvers = code
            .functions()
            .unwrap_or_default()
            .iter()
            .filter(|it| it.is_indirect && !it.is_superseded);
        let resolvers = BTreeMap::from_iter(resolvers.map(|it| (it.symbol, it.address)));
        for (index, caller) in self.files.iter().enumerate() {
            let Some(callers_bias) = bias_of(caller, mappings) else { continue };
            for (slot, import) in caller.imports() {
                let resolver = match *import {
                    Import::Indirect(address) if index == file => Some(address),
                    Import::Symbol(symbol) => resolvers.get(symbol).copied(),
                    _ => None,
                };
                let mut word = [0; 8];
                let Some(resolver) = resolver else { continue };
                if memory.read_exact_at(&mut word, slot.wrapping_add(callers_bias)).is_err() {
                    continue;
                }
                let target = u64::from_ne_bytes(word);
                let address = target.wrapping_sub(bias);
                // A slot that is not bound yet, or that another file has taken over, leads to some file too.
                if is_implementation(code, address) {
                    answers.entry(resolver).or_default().insert(Some(address));
                } else if target != 0 && !mappings.iter().any(|it| it.addresses.contains(&target)) {
                    answers.entry(resolver).or_default().insert(None);
                }
            }
        }
    }
}

fn is_implementation(code: &Code, address: u64) -> bool {
    code.binary.elf.section_range(".text").is_some_and(|text| text.contains(&address))
        && code.extent(address).is_some_and(|extent| extent.start == address)
        && !code.at(address).iter().any(|function| function.is_indirect)
}

/// What a process adds to the addresses of a file, if it has loaded that.
fn bias_of(code: &Code, mappings: &[Mapping]) -> Option<u64> {
    let binary = code.binary;
    let text = binary.elf.section_range(".text")?.start;
    let offset = binary.elf.file_offset(text)?;
    let mut own = mappings.iter().filter(|it| it.executable && binary.open.is_mapped_by(it));
    Some(own.find_map(|mapping| mapping.address_of(offset))?.wrapping_sub(text))
}

/// Of several, one that holds `wanted` is best.
fn plainest_name(code: &Code, address: u64, wanted: &str) -> Option<String> {
    let rank = |Function { symbol, .. }: &&Function| {
        (!symbol.contains(wanted), symbol.starts_with('_'), symbol.len())
    };
    Some(Name::demangle(code.at(address).iter().min_by_key(rank)?.symbol).path)
}
