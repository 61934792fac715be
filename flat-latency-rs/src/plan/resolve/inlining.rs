//! Finds where the timed functions are also inlined.
//!
//! That takes reading DWARF, which attaching must not wait for. So a thread does it while the run goes on.

use super::functions::Match;
use crate::model::phrases::some_of;
use crate::model::warning::{Warning, WarningCode};
use crate::plan::LateWarnings;
use crate::symbols::binaries::Binary;
use crate::symbols::decode::Code;
use crate::symbols::name::{Language, Name};
use flat_symbols::Inlining;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// How much DWARF is searched in one file, beside the units of the timed functions.
const BUDGET: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct InliningSearch {
    /// The key is a file's index.
    files: BTreeMap<usize, Wanted>,
}

#[derive(Default)]
struct Wanted {
    addresses: Vec<u64>,
    /// Each probe's name, by what the symbol of an inlined copy demangles to.
    probes: HashMap<String, String>,
}

impl InliningSearch {
    pub fn add(&mut self, found: &Match) {
        let (Match { file, function, name }, own) = (found, Name::demangle(found.function.symbol));
        if own.is_fragment {
            return;
        }
        let is_internal =
            function.symbol.starts_with("_ZL") || function.symbol.contains("_GLOBAL__N_");
        let wanted = self.files.entry(*file).or_default();
        wanted.addresses.push(function.address);
        // GCC describes a function that no other file can call by its last name alone.
        if is_internal && let Some(last) = own.path.rsplit("::").next() {
            wanted.probes.insert(last.into(), name.path.clone());
        }
        let is_one_copy = own.language == Language::Cpp || name.path == own.full;
        wanted.probes.insert(if is_one_copy { own.full } else { own.path }, name.path.clone());
    }

    pub fn start(self, files: &[Code]) -> LateWarnings {
        let described = self.files.into_iter().filter(|(file, _)| files[*file].binary.has_dwarf());
        let work = Vec::from_iter(
            described.filter_map(|(file, wanted)| Some((files[file].binary.reopen()?, wanted))),
        );
        if work.is_empty() {
            return LateWarnings::default();
        }
        LateWarnings::search(move || {
            work.iter().filter_map(|(binary, wanted)| wanted.search(binary)).collect()
        })
    }
}

impl Wanted {
    fn probe_of(&self, symbol: &str) -> Option<&String> {
        let Name { path, full, .. } = Name::demangle(symbol);
        self.probes.get(&full).or(self.probes.get(&path))
    }

    fn search(&self, binary: &Binary) -> Option<Warning> {
        let is_wanted = |symbol: &str| self.probe_of(symbol).is_some();
        let found = binary.debug_info().and_then(|info| {
            info.map(|it| it.inlinings(is_wanted, &self.addresses, BUDGET)).transpose()
        });
        let found = match found {
            Ok(found) => found?,
            Err(cause) => {
                let text = format!(
                    "{} could not be searched for inlined calls: {cause}",
                    binary.open.name()
                );
                return Some(Warning::new(WarningCode::Inlined, text));
            }
        };
        let mut by_probe = BTreeMap::<_, Vec<_>>::new();
        for inlining in found {
            // A function is described as inlined in its own parts, clones and wrappers.
            let probe = self.probe_of(inlining.symbol)?;
            if self.probe_of(inlining.caller) != Some(probe) {
                by_probe.entry(probe).or_default().push(inlining);
            }
        }
        let (name, places) = by_probe.pop_first()?;
        let mut text =
            format!("{name} is also inlined, and those calls are not timed: {}", advice(&places));
        if !by_probe.is_empty() {
            text += &format!(". Likewise {}", some_of(&Vec::from_iter(by_probe.into_keys())));
        }
        Some(Warning::new(WarningCode::Inlined, text))
    }
}

/// Says where a function is inlined, and what can be timed instead.
pub(super) fn advice(places: &[Inlining]) -> String {
    let describe = |place: &Inlining| {
        let caller = Name::demangle(place.caller).path;
        match &place.line {
            Some(line) => format!(
                "{caller} ({}:{})",
                line.file.rsplit('/').next().unwrap_or_default(),
                line.number
            ),
            None => caller,
        }
    };
    let callers = Vec::from_iter(BTreeSet::from_iter(places.iter().map(describe)));
    format!(
        "it is in {}. Time a caller, build it with noinline, or in Rust mark it #[flat::probe]",
        some_of(&callers)
    )
}
