//! `--probe`: the functions that have `#[flat::probe]`.

use super::markers::label;
use super::{Resolver, values};
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::phrases::{makes_future, some_of};
use crate::model::purpose::{Duty, Purpose};
use crate::model::step::Step;
use crate::model::warning::WarningCode;
use crate::plan::{AnnotatedFile, Matches, NamePattern, Pairing, PlannedProbe, SPAWNED_TASK};
use crate::spec::pattern::{Pattern, suggestions};
use crate::spec::{ViewKind, WantedArguments};
use crate::symbols::binaries::Binary;
use crate::symbols::name::function_of;
use sdt_reader::{Marker, Role, Site};
use std::collections::BTreeMap;

const NAMED_PROBES: &str = "the probes of `probed` and of tracing's spans, which only the in-process engine times, and not as gates";

/// One of the markers that the attribute has put into a function.
#[derive(Clone, Copy)]
struct FunctionMarker<'a> {
    binary: &'a Binary,
    marker: &'a Marker,
    site: &'a Site,
}

impl<'a> Resolver<'a> {
    /// The markers of each function, in all its instances and files.
    fn annotated(&self, scope: &[usize]) -> Result<BTreeMap<String, Vec<FunctionMarker<'a>>>> {
        let mut functions = BTreeMap::<_, Vec<_>>::new();
        for (binary, marker) in self.markers(scope)? {
            if let Some(site) = marker.site.as_ref().filter(|site| site.role != Role::Mark) {
                functions.entry(function_of(site)).or_default().push(FunctionMarker {
                    binary,
                    marker,
                    site,
                });
            }
        }
        Ok(functions)
    }

    /// Returns whether anything matched.
    pub(super) fn add_annotated(
        &mut self,
        duty: Duty,
        typed: &str,
        scope: &[usize],
        names_file: bool,
    ) -> Result<bool> {
        let pattern = Pattern::new(typed);
        let mut has_matched = false;
        for (name, mut markers) in self.annotated(scope)? {
            markers.sort_by_key(|found| found.site.role != Role::Entry);
            let entry = markers[0];
            let stem = entry.marker.name.strip_suffix("__entry").unwrap_or_default();
            if entry.site.role != Role::Entry || !pattern.names_annotated(&name, stem) {
                continue;
            }
            has_matched = true;
            if self.is_excepted(duty, &name) {
                continue;
            }
            if entry.site.makes_future {
                self.builder.warn(WarningCode::MakesFuture, makes_future(&name));
            }
            let wanted = match duty.purpose {
                Purpose::Measured => self.arguments_for([&name, &label(entry.marker)]),
                _ => WantedArguments::default(),
            };
            let probe = PlannedProbe {
                is_future: entry.site.is_future,
                is_optional: pattern.is_glob(),
                annotated_in: self.files_of(&markers, &wanted),
                wanted,
                ..PlannedProbe::new(name, Kind::Probe, &entry.binary.open)
            };
            let probe = self.builder.probe(duty, probe)?;
            self.add_sites(probe, &markers)?;
        }
        if !has_matched || !self.builder.measures_calls(duty) {
            return Ok(has_matched);
        }
        let may_match_more = pattern.is_glob() && self.names_probes_at_run_time(scope)?;
        if may_match_more && self.request.allows_later_programs {
            self.add_pattern(typed, Matches::KnownAndNamed);
        } else if may_match_more {
            self.builder.warn(WarningCode::Skipped, format!("`{typed}` leaves out {NAMED_PROBES}"));
        } else if !names_file {
            self.add_pattern(typed, Matches::Known);
        }
        Ok(true)
    }

    fn add_pattern(&mut self, typed: &str, matches: Matches) {
        self.builder.plan.name_patterns.push(NamePattern { text: typed.into(), matches });
    }

    /// Whether the files use `probed` or the layer for `tracing`.
    pub(super) fn names_probes_at_run_time(&self, scope: &[usize]) -> Result<bool> {
        let says_so =
            |marker: &Marker| marker.provider == "flat" && marker.name == "named_at_run_time";
        Ok(self.markers(scope)?.iter().any(|(_, marker)| says_so(marker)))
    }

    /// Returns whether the name was kept for the probes that are named at run time.
    pub(super) fn await_named(&mut self, duty: Duty, typed: &str, scope: &[usize]) -> Result<bool> {
        let can_await = self.request.allows_later_programs
            && self.builder.measures_calls(duty)
            && self.names_probes_at_run_time(scope)?;
        if can_await {
            self.add_pattern(typed, Matches::OnlyNamed);
        }
        Ok(can_await)
    }

    /// Without their probe, the calls of spawned tasks would be in no tree but their own.
    pub(super) fn add_spawned_tasks(&mut self) -> Result<()> {
        let (plan, options) = (&self.builder.plan, self.request.options);
        let is_annotated =
            |probe: &PlannedProbe| probe.kind == Kind::Probe && probe.purpose == Purpose::Measured;
        let has_parents = plan.probes.iter().any(is_annotated) || plan.awaits_probes();
        if has_parents && (options.view == ViewKind::Trace || options.slowest > 0) {
            let scope = Vec::from_iter(0..self.files.len());
            self.add_annotated(Purpose::Measured.into(), SPAWNED_TASK, &scope, true)?;
        }
        Ok(())
    }

    fn files_of(&self, markers: &[FunctionMarker], wanted: &WantedArguments) -> Vec<AnnotatedFile> {
        let mut files = Vec::<AnnotatedFile>::new();
        for &FunctionMarker { binary, marker, site } in markers {
            let follows_raw_pointer =
                wanted.all().any(|arg| values::follows_raw_pointer(arg, marker));
            match files.iter_mut().find(|known| known.file.id == binary.open.id) {
                Some(known) => {
                    known.is_ungated |= site.is_ungated;
                    known.follows_raw_pointer |= follows_raw_pointer;
                }
                None => files.push(AnnotatedFile {
                    file: binary.open.clone(),
                    is_loaded: self.is_loaded(binary),
                    is_ungated: site.is_ungated,
                    follows_raw_pointer,
                    control_blocks: binary.control_blocks(),
                }),
            }
        }
        files
    }

    fn add_sites(&mut self, probe: usize, markers: &[FunctionMarker]) -> Result<()> {
        for &FunctionMarker { binary, marker, site } in markers {
            let step = match site.role {
                Role::Entry => Step::Begin,
                Role::Return if site.is_failure => Step::Fail,
                Role::Return | Role::ReturnUnseen => Step::End,
                Role::Unwind => Step::Unwind,
                Role::Suspend => Step::Suspend,
                Role::Resume => Step::Resume,
                _ => continue,
            };
            if self.is_usable(probe, (binary, marker)) {
                let pairing =
                    if site.has_identity { values::call_identity() } else { Pairing::Nested };
                self.add_marker((binary, marker), probe, step, pairing, None)?;
            }
        }
        Ok(())
    }

    /// A command without annotated functions may start programs that have some: `cargo test`,
    /// `sh -c`. Returns whether the name was kept for those.
    pub(super) fn await_annotated(
        &mut self,
        duty: Duty,
        typed: &str,
        scope: &[usize],
    ) -> Result<bool> {
        let can_follow = self.request.before_exec
            && self.request.allows_later_programs
            && self.builder.measures_calls(duty);
        if !can_follow || !self.annotated(scope)?.is_empty() {
            return Ok(false);
        }
        self.add_pattern(typed, Matches::LaterPrograms);
        Ok(true)
    }

    pub(super) fn no_annotated(&self, name: &str, scope: &[usize]) -> Error {
        let known = Vec::from_iter(self.annotated(scope).unwrap_or_default().into_keys());
        let place = self.describe(scope);
        Error::NotFound(match suggestions(name, known.iter().cloned()) {
            near if self.names_probes_at_run_time(scope).unwrap_or(false) => format!(
                "no annotated function `{name}` in {place}, and this run cannot see {NAMED_PROBES}.{near}"
            ),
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
