//! `--uprobe`: rows made of a function's entry and exits.

use super::arguments::Source;
use super::builder::{MAX_ROWS, check_limit};
use super::names::{Pattern, suggestions};
use super::{Resolver, also_matches, makes_future, some_of, values};
use crate::decode::{Anatomy, Cost, Place};
use crate::error::{Error, Result};
use crate::name::{Language, Name};
use crate::plan::{Action, Purpose, Row, Step};
use crate::report::Kind;
use crate::spec::ReturnProbe;
use crate::sys::features;
use sdt_reader::Function;
use std::collections::{HashMap, HashSet};

struct Match<'a> {
    file: usize,
    function: Function<'a>,
    name: Name,
}

impl<'a> Resolver<'a> {
    /// One match for each address: of several names there, the plainest.
    fn matching(&self, pattern: &Pattern, scope: &[usize]) -> Result<Vec<Match<'a>>> {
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
        name_overloads_apart(&mut found);
        Ok(found)
    }

    /// The file and address of each function of this name.
    pub(super) fn addresses_of(&self, name: &str, scope: &[usize]) -> Vec<(usize, u64)> {
        let found = self.matching(&Pattern::new(name), scope).unwrap_or_default();
        found.iter().map(|found| (found.file, found.function.address)).collect()
    }

    pub(super) fn add_functions(&mut self, typed: &str, scope: &[usize]) -> Result<()> {
        let pattern = Pattern::new(typed);
        let found = self.matching(&pattern, scope)?;
        let mut clones = HashMap::<_, Vec<_>>::new();
        for Match { file, function, name } in &found {
            clones.entry((*file, &name.path)).or_default().push(function.address);
        }
        check_limit(clones.len(), MAX_ROWS, "functions")?;
        let mut refused = Vec::new();
        for Match { file, function, name } in &found {
            let outcome = match function {
                _ if function.symbol.contains(".cold") => Err("it is a part of a function, which is not called".into()),
                Function { is_indirect: true, .. } => Err(
                    "it is an IFUNC: the symbol is a resolver, which picks the implementation at load time. Name that implementation (its debug symbols list it), or time a caller".into()
                ),
                _ => self.add_function(*file, function.address, &clones[&(*file, &name.path)], &name.path)?,
            };
            refused.extend(outcome.err().map(|cause| (name.path.as_str(), cause)));
        }
        for function in self.async_functions(&pattern, scope) {
            if found.is_empty() {
                return Err(Error::Unsupported(format!(
                    "{function} is async, and its symbols show only single polls: mark it #[flat::probe]"
                )));
            } else if found.iter().any(|found| found.name.path == function) {
                self.builder.warn(makes_future(&function));
            }
        }

        let names: Vec<_> = refused.iter().map(|(name, _)| *name).collect();
        match refused.first() {
            None if found.is_empty() => return Err(self.no_function(typed, scope)),
            None => {}
            Some((name, cause))
                if refused.len() == found.len()
                    || !pattern.is_glob() && found.iter().all(|found| found.name.path == *name) =>
            {
                return Err(Error::Unsupported(format!("{name} cannot be timed: {cause}")));
            }
            Some((name, cause)) => self
                .builder
                .warn(format!("skipped {}. {name} cannot be timed: {cause}", some_of(&names))),
        }
        Ok(())
    }

    pub(super) fn add_address(&mut self, address: u64, scope: &[usize]) -> Result<()> {
        let Some(&file) = scope.first() else {
            return Err(self.no_function(&format!("{address:#x}"), scope));
        };
        let code = &self.files[file];
        let cause = match code.extent(address) {
            None => "neither a symbol nor unwinding information shows a function there".into(),
            Some(extent) if extent.start != address => format!(
                "it is inside the function that starts at {:#x}: give that address",
                extent.start
            ),
            Some(_) => {
                match self.add_function(file, address, &[address], &format!("{address:#x}"))? {
                    Ok(()) => return Ok(()),
                    Err(cause) => cause,
                }
            }
        };
        Err(Error::Unsupported(format!(
            "{address:#x} in {} cannot be timed: {cause}",
            code.binary.open.name()
        )))
    }

    /// The inner error says why this one function cannot be timed.
    fn add_function(
        &mut self,
        file: usize,
        address: u64,
        clones: &[u64],
        name: &str,
    ) -> Result<Result<(), String>> {
        let binary = self.files[file].binary;
        let mut anatomy = match Anatomy::of(
            self.files,
            file,
            address,
            clones,
            self.request.options.reads_arguments(),
        ) {
            Ok(anatomy) => anatomy,
            Err(cause) => return Ok(Err(cause)),
        };
        let in_go_file = binary.elf.section_range(".go.buildinfo").is_some();
        let is_go = in_go_file && self.is_go_code(file, address);
        let use_trampoline = match self.request.options.return_probe {
            ReturnProbe::Trampoline if is_go => {
                return Ok(Err(
                    "the return trampoline kills Go programs: leave --return-probe out".into(),
                ));
            }
            ReturnProbe::Trampoline => true,
            ReturnProbe::Auto => {
                anatomy.trampoline_is_safe && !in_go_file && features::trampoline_passes_seccomp()
            }
            ReturnProbe::Sites => false,
        };
        if use_trampoline {
            anatomy.exits = vec![Place { cost: Cost::Trampoline, ..anatomy.entry }];
            anatomy.shared_exits.clear();
            anatomy.blind_spot = None;
        }

        let blind_spot = anatomy.blind_spot.take();
        let row = self
            .builder
            .row(Row { blind_spot, ..Row::new(name.to_owned(), Kind::Uprobe, &binary.open) })?;
        if is_go && matches!(self.builder.purpose, Purpose::Within | Purpose::Outside) {
            self.builder.warn(format!(
                "the gate stays with the thread on which {name} began, and Go may move its goroutine or run others there"
            ));
        }
        // An entry needs no exit, unless the function may jump back to it.
        let is_point = self.builder.instant == Some(Step::Begin) && anatomy.loops.is_empty();
        let return_address =
            (!anatomy.shared_exits.is_empty() && !is_point).then(values::return_address);
        let steps = [
            (
                &[anatomy.entry][..],
                if is_point { Step::Point } else { Step::Begin },
                return_address.clone(),
            ),
            (&anatomy.exits, Step::End, None),
            (&anatomy.shared_exits, Step::End, return_address),
            (&anatomy.loops, Step::Loop, None),
            (&anatomy.after_loops, Step::NoLoop, None),
        ];
        for (places, step, return_address) in &steps[..if is_point { 1 } else { steps.len() }] {
            for place in *places {
                let pairing = if is_go {
                    values::goroutine_frame()
                } else {
                    values::frame(place.cost == Cost::Trampoline)
                };
                let read = |arg: &_| values::function_argument(arg, is_go, *step == Step::End);
                let action =
                    self.action(row, *step, pairing, &Source::of_user(name, &read, Vec::new()));
                let action = Action { return_address: return_address.clone(), ..action };
                self.builder.in_file(
                    self.files[place.file].binary,
                    place.address,
                    place.cost,
                    None,
                    action,
                )?;
            }
        }
        Ok(Ok(()))
    }

    /// A Go program may hold C functions too. Only Go's have a package in their name.
    fn is_go_code(&self, file: usize, address: u64) -> bool {
        self.files[file]
            .at(address)
            .iter()
            .any(|function| Name::demangle(function.symbol).path.contains('.'))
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

    /// For a bare name that was taken as annotated.
    pub(super) fn note_plain_namesakes(&mut self, typed: &str, scope: &[usize]) {
        let found = self.matching(&Pattern::new(typed), scope).unwrap_or_default();
        let is_taken = |name: &str| {
            self.builder
                .plan
                .rows
                .iter()
                .chain(&self.builder.plan.recorded)
                .any(|row| row.name == name)
        };
        let mut others: Vec<_> =
            found.into_iter().map(|found| found.name.path).filter(|name| !is_taken(name)).collect();
        others.dedup();
        if !others.is_empty() {
            self.builder.warn(also_matches(typed, "--probe", "--uprobe", &others));
        }
        self.note_kernel_namesakes(typed, "--probe");
    }

    fn no_function(&self, typed: &str, scope: &[usize]) -> Error {
        let functions =
            scope.iter().flat_map(|file| self.files[*file].functions().unwrap_or_default());
        let names = functions.map(|function| Name::demangle(function.symbol));
        let near = suggestions(typed, names.filter(|name| !name.is_fragment).map(|name| name.path));
        let cure = match scope.first().map(|file| self.files[*file].binary) {
            Some(binary) if binary.is_stripped() => format!(
                "{} is stripped: install its debug symbols, or give an address as FILE:0xADDR",
                binary.open.name()
            ),
            _ => "If it was inlined away, mark it #[flat::probe] or #[inline(never)]".into(),
        };
        Error::NotFound(format!(
            "no function `{typed}` in {}.{near} {cure}. If it is in another file, write FILE:FUNC.",
            self.describe(scope)
        ))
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
