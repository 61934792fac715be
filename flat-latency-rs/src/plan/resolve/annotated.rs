//! `--probe`: annotated functions, each given to the cheapest engine that can time it.

use super::{Recording, Resolver, makes_future, values};
use crate::engine::in_process::has_recorder;
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::phrases::some_of;
use crate::model::step::Step;
use crate::plan::{Pairing, PlannedProbe};
use crate::spec::pattern::{Pattern, suggestions};
use crate::symbols::binaries::Binary;
use crate::symbols::name::function_of;
use sdt_reader::{Marker, Role, Site};
use std::collections::BTreeMap;

/// Every site of one function, in all its instances and files.
#[derive(Default)]
struct Sites<'a>(Vec<(&'a Binary, &'a Marker, &'a Site)>);

impl<'a> Sites<'a> {
    fn entry(&self) -> Option<(&'a Binary, &'a Marker, &'a Site)> {
        self.0.iter().copied().find(|(_, _, site)| site.role == Role::Entry)
    }

    fn why_not_recorded(&self, will_be_seen: impl Fn(&Binary) -> bool) -> Option<String> {
        if self.0.iter().any(|(_, _, site)| site.is_ungated) {
            return Some("it has `semaphore = false`".into());
        }
        if let Some((binary, ..)) = self.0.iter().find(|(binary, ..)| !will_be_seen(binary)) {
            return Some(format!("{} is not loaded yet", binary.open.name()));
        }
        let (binary, ..) = self.0.iter().find(|(binary, ..)| !has_recorder(binary))?;
        Some(format!("{} has no recorder that this version knows", binary.open.name()))
    }
}

impl<'a> Resolver<'a> {
    fn annotated(&self, scope: &[usize]) -> Result<BTreeMap<String, Sites<'a>>> {
        let mut functions = BTreeMap::<_, Sites>::new();
        for (binary, marker) in self.markers(scope)? {
            if let Some(site) = marker.site.as_ref().filter(|site| site.role != Role::Mark) {
                functions.entry(function_of(site)).or_default().0.push((binary, marker, site));
            }
        }
        Ok(functions)
    }

    /// Returns whether anything matched.
    pub(super) fn add_annotated(
        &mut self,
        typed: &str,
        scope: &[usize],
        names_file: bool,
    ) -> Result<bool> {
        let pattern = Pattern::new(typed);
        let mut has_matched = false;
        for (name, sites) in self.annotated(scope)? {
            let Some((binary, marker, site)) = sites.entry() else { continue };
            if !pattern
                .names_annotated(&name, marker.name.strip_suffix("__entry").unwrap_or_default())
            {
                continue;
            }
            has_matched = true;
            if site.makes_future {
                self.builder.warn(makes_future(&name));
            }
            let probe = PlannedProbe {
                is_future: site.is_future,
                ..PlannedProbe::new(name.clone(), Kind::Probe, &binary.open)
            };
            let is_loaded = |binary: &Binary| {
                self.files[..self.loaded].iter().any(|code| code.binary.open.id == binary.open.id)
            };
            let obstacle =
                sites.why_not_recorded(|binary| self.request.before_exec || is_loaded(binary));
            let reason = match (&self.request.recording, obstacle) {
                (Recording::Never(reason), _) => reason.clone(),
                (_, None) => {
                    self.builder.plan.recorded.push(probe);
                    self.builder.plan.recorded_patterns.extend(names_file.then_some(name));
                    continue;
                }
                (Recording::Only, Some(reason)) if pattern.is_glob() => {
                    self.builder
                        .warn(format!("skipped {name}, which needs the perf engine: {reason}"));
                    continue;
                }
                (Recording::Only, Some(reason)) => {
                    return Err(Error::Unsupported(format!(
                        "{name} needs --engine perf: {reason}"
                    )));
                }
                (Recording::WherePossible, reason) => reason,
            };
            let probe = self.builder.probe(PlannedProbe { engine_reason: reason, ..probe })?;
            self.add_sites(probe, &sites)?;
        }
        if has_matched && !names_file && !self.builder.plan.recorded.is_empty() {
            self.builder.plan.recorded_patterns.push(typed.to_owned());
        }
        Ok(has_matched)
    }

    fn add_sites(&mut self, probe: usize, sites: &Sites) -> Result<()> {
        let mut sites = sites.0.clone();
        sites.sort_by_key(|(.., site)| site.role != Role::Entry);
        for (binary, marker, site) in sites {
            let step = match site.role {
                Role::Entry => Step::Begin,
                Role::Return | Role::ReturnUnseen => Step::End,
                Role::Unwind => Step::Unwind,
                Role::Suspend => Step::Suspend,
                Role::Resume => Step::Resume,
                _ => continue,
            };
            if self.is_usable((binary, marker)) {
                let pairing =
                    if site.has_identity { values::call_identity() } else { Pairing::Nested };
                self.add_marker((binary, marker), probe, step, pairing, None)?;
            }
        }
        Ok(())
    }

    /// A command without annotated functions may start programs that have some: `cargo test`,
    /// `sh -c`. Returns whether the name was kept for those.
    pub(super) fn await_annotated(&mut self, typed: &str, scope: &[usize]) -> Result<bool> {
        let can_follow =
            self.request.before_exec && !matches!(self.request.recording, Recording::Never(_));
        let may_be_wrapper = can_follow && self.annotated(scope)?.is_empty();
        self.builder.plan.recorded_patterns.extend(may_be_wrapper.then(|| typed.to_owned()));
        Ok(may_be_wrapper)
    }

    pub(super) fn no_annotated(&self, name: &str, scope: &[usize]) -> Error {
        let known = Vec::from_iter(self.annotated(scope).unwrap_or_default().into_keys());
        let place = self.describe(scope);
        Error::NotFound(match suggestions(name, known.iter().cloned()) {
            _ if known.is_empty() => format!(
                "no function in {place} has #[flat::probe]. If they are in another file, write --probe 'FILE:*'. \
                 Time any function with --uprobe FUNC, or markers with --sdt; `flat-probe list` shows both."
            ),
            near if near.is_empty() => format!(
                "no annotated function `{name}` in {place}. There are {}; for others use --uprobe.",
                some_of(&known)
            ),
            near => format!("no annotated function `{name}` in {place}.{near}"),
        })
    }
}
