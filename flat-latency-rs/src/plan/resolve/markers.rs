//! Marker sites, as single events and as the spans of `--sdt`.

use super::arguments::ArgumentSource;
use super::builder::MarkerFeatures;
use super::{Resolver, values};
use crate::model::cost::TrapCost;
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::phrases::some_of;
use crate::model::purpose::Duty;
use crate::model::step::Step;
use crate::model::warning::WarningCode;
use crate::plan::{LateSemaphore, Pairing, PlannedProbe};
use crate::spec::pattern::suggestions;
use crate::spec::{Arg, Span};
use crate::symbols::binaries::Binary;
use flat::__private::matches;
use sdt_reader::{Marker, Problem};
use std::collections::BTreeSet;

/// What `flat` puts at a site on x86-64: a NOP for every tool, then one for the trap-free path.
const LONG_SITE: &[u8] = b"\x90\x66\x2e\x0f\x1f\x84\0\0\0\0\0";
const PAGE: u64 = 4096;
const NOP_COST: TrapCost =
    if cfg!(target_arch = "x86_64") { TrapCost::Emulated } else { TrapCost::Stepped };

pub(super) type FoundMarker<'a> = (&'a Binary, &'a Marker);

impl<'a> Resolver<'a> {
    pub(super) fn markers(&self, scope: &[usize]) -> Result<Vec<FoundMarker<'a>>> {
        let mut found = Vec::new();
        for binary in scope.iter().map(|file| self.files[*file].binary) {
            found.extend(binary.markers()?.iter().map(|marker| (binary, marker)));
        }
        Ok(found)
    }

    pub(super) fn add_marker_events(
        &mut self,
        duty: Duty,
        provider: &str,
        name: &str,
        scope: &[usize],
    ) -> Result<()> {
        let all = self.markers(scope)?;
        let mut found = named(&all, provider, name);
        found.sort_by_key(|(_, marker)| label(marker));
        for sites in found.chunk_by(|(_, one), (_, other)| label(one) == label(other)) {
            let (binary, marker) = sites[0];
            if self.is_excepted(duty, &label(marker)) || self.is_excepted(duty, &marker.name) {
                continue;
            }
            let probe = self.builder.probe(
                duty,
                PlannedProbe::new(format!("sdt:{}", label(marker)), Kind::Sdt, &binary.open),
            )?;
            self.add_span_sites(probe, Step::Point, None, sites)?;
        }
        if found.is_empty() { Err(self.no_marker(provider, name, &all, scope)) } else { Ok(()) }
    }

    pub(super) fn add_span(&mut self, duty: Duty, span: &Span, scope: &[usize]) -> Result<()> {
        let all = self.markers(scope)?;
        let named = |provider: &str, name: &str| named(&all, provider, name);
        let begins = named(&span.provider, &span.begin);
        if begins.is_empty() {
            return Err(self.no_marker(&span.provider, &span.begin, &all, scope));
        }
        let mut is_paired = false;
        for (provider, begin) in
            BTreeSet::from_iter(begins.iter().map(|(_, marker)| (&marker.provider, &marker.name)))
        {
            let end = span.partner(begin);
            let ends = named(provider, &end);
            let Some((binary, first)) = ends.first() else { continue };
            is_paired = true;
            if self.is_excepted(duty, begin)
                || self.is_excepted(duty, &format!("{provider}:{begin}"))
            {
                continue;
            }
            let end = if ends.iter().all(|(_, marker)| marker.name == first.name) {
                &first.name
            } else {
                &end
            };
            let probe =
                PlannedProbe::new(format!("{provider}:{begin},{end}"), Kind::Sdt, &binary.open);
            let probe =
                self.builder.probe(duty, PlannedProbe { key: span.key_label(), ..probe })?;
            let [begin_key, end_key] = span.keys();
            self.add_span_sites(probe, Step::Begin, begin_key, &named(provider, begin))?;
            self.add_span_sites(probe, Step::End, end_key, &ends)?;
        }
        if is_paired { Ok(()) } else { Err(self.no_marker(&span.provider, &span.end, &all, scope)) }
    }

    fn add_span_sites(
        &mut self,
        probe: usize,
        step: Step,
        key: Option<&Arg>,
        sites: &[FoundMarker],
    ) -> Result<()> {
        let usable: Vec<_> = sites.iter().filter(|found| self.is_usable(probe, **found)).collect();
        if let ([], [(_, marker), ..]) = (&usable[..], sites) {
            let cause =
                marker.problems.iter().find(|problem| is_fatal(problem)).map(Problem::to_string);
            return Err(Error::Unsupported(format!(
                "{} cannot fire: {}",
                label(marker),
                cause.unwrap_or_default()
            )));
        }
        for &(binary, marker) in usable {
            self.add_marker((binary, marker), probe, step, Pairing::Thread, key)?;
        }
        Ok(())
    }

    /// Warns of a site that cannot fire, or that fires too often.
    pub(super) fn is_usable(&mut self, probe: usize, (binary, marker): FoundMarker) -> bool {
        let path = binary.open.name();
        if let Some(problem) = marker.problems.iter().find(|problem| is_fatal(problem)) {
            self.builder.warn_of_site(
                probe,
                WarningCode::Skipped,
                format!("skipped a site of {} in {path}: {problem}", label(marker)),
            );
            return false;
        }
        if marker.problems.contains(&Problem::SharedAddress) {
            self.builder.warn_of_site(
                probe,
                WarningCode::SharedMarkerAddress,
                format!("{} in {path}: {}", label(marker), Problem::SharedAddress),
            );
        }
        true
    }

    /// `key`, if given, replaces `pairing`.
    pub(super) fn add_marker(
        &mut self,
        (binary, marker): FoundMarker,
        probe: usize,
        step: Step,
        pairing: Pairing,
        key: Option<&Arg>,
    ) -> Result<()> {
        let read = |arg: &_| values::marker_argument(arg, binary, marker);
        let label = label(marker);
        let source = ArgumentSource::of_user(&label, &read, values::operands(marker));
        let key = key.map(|key| source.key(key));
        let action =
            self.action(probe, step, key.transpose()?.map_or(pairing, Pairing::Key), &source);
        let semaphore = marker.semaphore.and_then(|address| binary.elf.file_offset(address));
        let features = MarkerFeatures { semaphore, has_long_nop: has_long_nop(binary, marker) };
        self.builder.in_file(binary, marker.address, NOP_COST, features, action)?;
        if let Some((offset, address)) = semaphore.zip(marker.semaphore)
            && marker.problems.contains(&Problem::SemaphoreOnRelroPage)
        {
            if self.is_loaded(binary) {
                let file = binary.open.clone();
                self.builder.plan.late_semaphores.push(LateSemaphore {
                    probe,
                    file,
                    offset,
                    address,
                });
            }
            let meanwhile = if self.request.before_exec {
                "Probes start once it is loaded, and copies"
            } else {
                "Copies"
            };
            self.builder.warn_of_site(probe, WarningCode::LateSemaphore, format!(
"the semaphores of {} share a file page with RELRO. {meanwhile} started later stay silent; `flat-probe list --check` gives the cure",
                binary.open.name()
            ));
        }
        Ok(())
    }

    fn no_marker(&self, provider: &str, name: &str, all: &[FoundMarker], scope: &[usize]) -> Error {
        let providers =
            Vec::from_iter(BTreeSet::from_iter(all.iter().map(|(_, marker)| &marker.provider)));
        let hint = match suggestions(name, all.iter().map(|(_, marker)| label(marker))) {
            _ if all.is_empty() => " There are no markers there; if they are in another file, write FILE:PROVIDER:BEGIN,END.".into(),
            near if near.is_empty() => format!(" The providers are {}; `flat-probe list` shows their markers.", some_of(&providers)),
            near => near,
        };
        Error::NotFound(format!("no marker {provider}:{name} in {}.{hint}", self.describe(scope)))
    }
}

fn named<'a>(all: &[FoundMarker<'a>], provider: &str, name: &str) -> Vec<FoundMarker<'a>> {
    let fits = |marker: &Marker| {
        matches(provider, &marker.provider)
            && (matches(name, &marker.name) || name.replace('-', "__") == marker.name)
    };
    all.iter().copied().filter(|(_, marker)| fits(marker)).collect()
}

pub(super) fn label(marker: &Marker) -> String {
    format!("{}:{}", marker.provider, marker.name)
}

/// Whether the marker can fire, and has its semaphore in the file's data.
pub(crate) fn is_usable(marker: &Marker) -> bool {
    !marker.problems.iter().any(is_fatal)
}

fn is_fatal(problem: &Problem) -> bool {
    use Problem::*;
    matches!(problem, NotLoadable | JunkAddress | NotANop | OddSemaphore | SemaphoreNotInData)
}

/// Whether the marker is followed by a long NOP that lies within one page, as the kernel needs it to.
fn has_long_nop(binary: &Binary, marker: &Marker) -> bool {
    let (start, end) = (marker.address, marker.address.saturating_add(LONG_SITE.len() as u64));
    (start + 1) / PAGE == (end - 1) / PAGE && binary.elf.code(start..end) == Some(LONG_SITE)
}
