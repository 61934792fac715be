//! `--uprobe`: the functions that a name or an address means, and their probes.

use super::builder::{MAX_PROBES, check_limit};
use super::timed::Timed;
use super::{Resolver, also_matches};
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::phrases::{makes_future, some_of};
use crate::model::purpose::{Duty, Purpose};
use crate::model::warning::WarningCode;
use crate::plan::PlannedProbe;
use crate::spec::ReturnProbe;
use crate::spec::pattern::Pattern;
use crate::symbols::decode::{Callers, FunctionSites, Location};
use crate::symbols::name::{Language, Name};
use sdt_reader::Function;
use std::collections::{HashMap, HashSet};

const IS_IFUNC: &str =
    "it is an IFUNC, whose implementation is timed only if it is named without a glob";

#[derive(Clone)]
pub(super) struct Match<'a> {
    pub file: usize,
    pub function: Function<'a>,
    pub name: Name,
}

impl Match<'_> {
    pub fn location(&self) -> Location {
        Location { file: self.file, address: self.function.address }
    }
}

impl<'a> Resolver<'a> {
    /// One match for each address: of several names there, the plainest.
    pub(super) fn matching(&self, pattern: &Pattern, scope: &[usize]) -> Result<Vec<Match<'a>>> {
        let mut found = Vec::new();
        for &file in scope {
            for aliases in
                self.files[file].functions()?.chunk_by(|one, other| one.address == other.address)
            {
                let named = aliases.iter().filter_map(|&function| {
                    Some(Match { file, function, name: pattern.name_of(&function)? })
                });
                found.extend(named.min_by_key(|found| {
                    (
                        found.function.is_superseded,
                        found.name.path.starts_with('_'),
                        found.name.path.len(),
                    )
                }));
            }
        }
        // Saved results and scripts know the rows of a glob by these symbols.
        let is_on_stack =
            |found: &&mut Match| pattern.is_glob() && found.function.symbol.ends_with(".abi0");
        for found in found.iter_mut().filter(is_on_stack) {
            if !self.files[found.file].binary.is_stripped() {
                found.name.path = found.function.symbol.into();
            }
        }
        name_overloads_apart(&mut found);
        self.drop_go_wrappers(&mut found)?;
        Ok(found)
    }

    /// Go makes a wrapper of the same name to call between its two conventions. With a probe on both,
    /// some calls would count twice.
    fn drop_go_wrappers(&self, found: &mut Vec<Match>) -> Result<()> {
        let mut wrappers = HashSet::new();
        let on_stack = found.iter().filter(|found| found.function.symbol.ends_with(".abi0"));
        let names = HashSet::<_>::from_iter(on_stack.map(|found| (found.file, &found.name.path)));
        let mut namesakes = HashMap::<_, Vec<_>>::new();
        for found in found.iter().filter(|found| names.contains(&(found.file, &found.name.path))) {
            namesakes.entry((found.file, &found.name.path)).or_default().push(found.location());
        }
        for ((file, _), twins) in namesakes.into_iter().filter(|(_, twins)| twins.len() > 1) {
            let Some(table) = self.files[file].binary.go_table()? else { continue };
            let is_generated = |it: &&Location| table.is_generated(it.address);
            wrappers.extend(twins.iter().filter(is_generated).take(twins.len() - 1).copied());
        }
        found.retain(|found| !wrappers.contains(&found.location()));
        Ok(())
    }

    /// The file and address of each function of this name.
    pub(super) fn addresses_of(&self, name: &str, scope: &[usize]) -> Vec<(usize, u64)> {
        let found = self.matching(&Pattern::new(name), scope).unwrap_or_default();
        found.iter().map(|found| (found.file, found.function.address)).collect()
    }

    /// Returns whether anything matched.
    pub(super) fn add_functions(
        &mut self,
        duty: Duty,
        typed: &str,
        scope: &[usize],
    ) -> Result<bool> {
        let pattern = Pattern::new(typed);
        let mut found = self.matching(&pattern, scope)?;
        let has_matched = !found.is_empty();
        found.retain(|found| !self.is_excepted(duty, &found.name.path));
        if has_matched && found.is_empty() {
            return Ok(true);
        }
        if !pattern.is_glob() {
            found = self.with_implementations(found)?;
        }
        let probes =
            HashSet::<_>::from_iter(found.iter().map(|found| (found.file, &found.name.path)));
        check_limit(probes.len(), MAX_PROBES, "functions")?;
        self.name_variants_apart(&mut found);
        let (mut timed, mut refused) = (Vec::new(), Vec::new());
        for found in &found {
            let sites = if self.files[found.file].is_cold_part(&found.function) {
                Err("it is a part of a function, which is not called".into())
            } else if found.function.is_indirect {
                Err(IS_IFUNC.into())
            } else {
                self.sites_of(found.location())
            };
            match sites {
                Ok(sites) => {
                    let probe = PlannedProbe {
                        is_optional: pattern.is_glob(),
                        ..self.probe_of(found.location(), &found.name.path)
                    };
                    self.add_function(duty, probe, found.location(), sites)?;
                    timed.push(found.clone());
                }
                Err(cause) => refused.push((found.name.path.as_str(), cause)),
            }
        }
        for function in self.async_functions(&pattern, scope) {
            if found.is_empty() {
                return Err(Error::Unsupported(format!(
                    "{function} is async, and its symbols show only single polls: mark it #[flat::probe]"
                )));
            } else if found.iter().any(|found| found.name.path == function) {
                self.builder.warn(WarningCode::MakesFuture, makes_future(&function));
            }
        }

        self.note_caveats(&pattern, &timed);
        let Some((name, cause)) = refused.first() else { return Ok(has_matched) };
        let was_named = !pattern.is_glob() && found.iter().all(|found| found.name.path == *name);
        if was_named || refused.len() == found.len() {
            return Err(Error::Unsupported(format!("{name} cannot be timed: {cause}")));
        }
        let names = some_of(&Vec::from_iter(refused.iter().map(|(name, _)| name)));
        let text = format!("skipped {names}. {name} cannot be timed: {cause}");
        self.builder.warn(WarningCode::Skipped, text);
        Ok(true)
    }

    pub(super) fn add_address(&mut self, duty: Duty, address: u64, scope: &[usize]) -> Result<()> {
        let Some(&file) = scope.first() else {
            return Err(self.no_function(&format!("{address:#x}"), scope));
        };
        let (code, location) = (&self.files[file], Location { file, address });
        let cause = match code.extent(address) {
            None => "neither a symbol nor unwinding information shows a function there".into(),
            Some(extent) if extent.start != address => format!(
                "it is inside the function that starts at {:#x}: give that address",
                extent.start
            ),
            Some(_) => match self.sites_of(location) {
                Ok(sites) => {
                    let probe = self.probe_of(location, &format!("{address:#x}"));
                    return self.add_function(duty, probe, location, sites);
                }
                Err(cause) => cause,
            },
        };
        Err(Error::Unsupported(format!(
            "{address:#x} in {} cannot be timed: {cause}",
            code.binary.open.name()
        )))
    }

    /// The error says why this one function cannot be timed.
    fn sites_of(&self, function: Location) -> Result<FunctionSites, String> {
        let options = self.request.options;
        let sites = FunctionSites::of(self.files, function, options.reads_arguments())?;
        if sites.go_frame.is_some() && options.return_probe == ReturnProbe::Trampoline {
            return Err("the return trampoline kills Go programs: leave --return-probe out".into());
        }
        Ok(sites)
    }

    fn probe_of(&self, location: Location, name: &str) -> PlannedProbe {
        PlannedProbe::new(name.to_owned(), Kind::Uprobe, &self.files[location.file].binary.open)
    }

    fn add_function(
        &mut self,
        duty: Duty,
        probe: PlannedProbe,
        location: Location,
        function_sites: FunctionSites,
    ) -> Result<()> {
        let name = probe.name.clone();
        let probe = self.builder.probe(duty, probe)?;
        let is_gate = matches!(duty.purpose, Purpose::Within | Purpose::Outside);
        if is_gate && function_sites.go_frame.is_some() {
            self.builder.warn(WarningCode::GateMissedCalls, format!(
                "the gate stays with the thread on which {name} began, and Go may move its goroutine or run others there"
            ));
        }
        self.timed.push(Timed { probe, name, location, function_sites });
        Ok(())
    }

    /// A C++ constructor or destructor has several variants of one name. Where one calls another,
    /// a shared probe would count each object twice, so the outer one gets a probe of its own.
    fn name_variants_apart(&self, found: &mut [Match]) {
        let mut variants = HashMap::<_, Vec<_>>::new();
        for function in found.iter().filter(|found| is_constructor_or_destructor(&found.name)) {
            variants.entry(function.name.full.clone()).or_default().push(function.location());
        }
        for function in found {
            let caller = function.location();
            let others = variants.get(&function.name.full).into_iter().flatten();
            let mut others = others.filter(|other| **other != caller);
            if others.any(|other| Callers::has_call(self.files, caller, *other)) {
                let is_deleting = function.function.symbol.ends_with("D0Ev");
                function.name.path += if is_deleting { " [deleting]" } else { " [complete]" };
            }
        }
    }

    /// An `async fn` is two symbols: `f` makes the future, and `f::{{closure}}` polls it.
    fn async_functions(&self, pattern: &Pattern, scope: &[usize]) -> Vec<String> {
        let mut found = Vec::new();
        for code in scope.iter().map(|file| &self.files[*file]) {
            for function in code.functions().unwrap_or_default() {
                found.extend(
                    pattern
                        .owner_of_closure(function)
                        .filter(|_| code.is_poll_function(function.address)),
                );
            }
        }
        found
    }

    /// Says that a bare name, which was taken as annotated, also names plain functions.
    pub(super) fn note_plain_namesakes(&mut self, typed: &str, scope: &[usize]) {
        let found = self.matching(&Pattern::new(typed), scope).unwrap_or_default();
        let is_taken = |name: &str| self.builder.plan.probes.iter().any(|probe| probe.name == name);
        let mut others: Vec<_> =
            found.into_iter().map(|found| found.name.path).filter(|name| !is_taken(name)).collect();
        others.dedup();
        if !others.is_empty() {
            self.builder.warn(
                WarningCode::AmbiguousName,
                also_matches(typed, "--probe", "--uprobe", &others),
            );
        }
        self.note_kernel_namesakes(typed, "--probe");
    }
}

/// C++ overloads are different functions, unlike the instances of a template.
fn name_overloads_apart(found: &mut [Match]) {
    let is_overload = |name: &Name| {
        name.language == Language::Cpp
            && name.full.strip_prefix(&name.path).is_some_and(|rest| rest.starts_with('('))
    };
    let mut signatures = HashMap::<String, HashSet<String>>::new();
    for Match { name, .. } in found.iter().filter(|found| is_overload(&found.name)) {
        signatures.entry(name.path.clone()).or_default().insert(name.full.clone());
    }
    for Match { name, .. } in found.iter_mut().filter(|found| is_overload(&found.name)) {
        if signatures[&name.path].len() > 1 {
            name.path.clone_from(&name.full);
        }
    }
}

fn is_constructor_or_destructor(name: &Name) -> bool {
    let path = name.path.split_once('(').map_or(&*name.path, |(path, _)| path);
    let mut parts = path.rsplit("::");
    let function = parts.next().unwrap_or_default();
    name.language == Language::Cpp && parts.next() == Some(function.trim_start_matches('~'))
}
