//! `--span`: from the entry of one function to that of another.

use super::arguments::ArgumentSource;
use super::functions::Match;
use super::parameters::Parameters;
use super::{Resolver, values};
use crate::model::error::{Error, Result};
use crate::model::event::Style;
use crate::model::kind::Kind;
use crate::model::purpose::Duty;
use crate::model::step::Step;
use crate::plan::{Number, Operand, Pairing, PlannedProbe};
use crate::spec::pattern::Pattern;
use crate::spec::{Arg, Span};
use crate::symbols::decode::{FunctionSites, GoFrame};
use std::collections::BTreeMap;

impl<'a> Resolver<'a> {
    pub(super) fn add_function_span(
        &mut self,
        duty: Duty,
        span: &Span,
        scope: &[usize],
    ) -> Result<()> {
        let mut beginnings = BTreeMap::<_, Vec<_>>::new();
        for found in self.functions_named(&span.begin, scope)? {
            beginnings.entry(found.name.path.clone()).or_default().push(found);
        }
        beginnings.retain(|name, _| !self.is_excepted(duty, name));
        let has_several = beginnings.len() > 1;
        let mut is_paired = false;
        for (begin, begins) in &beginnings {
            // Of all that a glob begins, only some may have an end.
            let end = span.partner(begin);
            if has_several && self.addresses_of(&end, scope).is_empty() {
                continue;
            }
            let ends = self.functions_named(&end, scope)?;
            let first = &ends[0].name.path;
            let end = if ends.iter().all(|found| found.name.path == *first) { first } else { &end };
            let file = &self.files[begins[0].file].binary.open;
            let probe = PlannedProbe {
                key: span.key_label(),
                ..PlannedProbe::new(format!("{begin},{end}"), Kind::Span, file)
            };
            let probe = self.builder.probe(duty, probe)?;
            let [begin_key, end_key] = span.keys();
            for (found, step, key) in
                [(begins, Step::Begin, begin_key), (&ends, Step::End, end_key)]
            {
                self.note_caveats(&Pattern::new(&found[0].name.path), found);
                found.iter().try_for_each(|found| self.add_span_end(probe, found, step, key))?;
            }
            is_paired = true;
        }
        if is_paired || !has_several { Ok(()) } else { Err(self.no_function(&span.end, scope)) }
    }

    /// Fails if there is none.
    fn functions_named(&mut self, typed: &str, scope: &[usize]) -> Result<Vec<Match<'a>>> {
        let found = self.matching(&Pattern::new(typed), scope)?;
        if found.is_empty() {
            Err(self.no_function(typed, scope))
        } else {
            self.with_implementations(found)
        }
    }

    fn add_span_end(
        &mut self,
        probe: usize,
        found: &Match,
        step: Step,
        key: Option<&Arg>,
    ) -> Result<()> {
        let (name, location) = (&found.name.path, found.location());
        let refusal = |cause| Error::Unsupported(format!("{name} cannot be probed: {cause}"));
        let sites = FunctionSites::of(self.files, location, true).map_err(refusal)?;
        let entry = sites.single_entry(self.files, location).map_err(refusal)?;
        let parameters = Parameters {
            code: &self.files[found.file],
            name,
            address: location.address,
            go_frame: sites.go_frame,
            at_return: false,
        };
        let read = |arg: &_| parameters.read(arg);
        let source = ArgumentSource::of_user(name, &read, Vec::new()).with_paths();
        let pairing = match (key, sites.go_frame) {
            (Some(key), _) => Pairing::Key(source.key(key)?),
            // A goroutine may change its thread at any time.
            (None, Some(GoFrame::Goroutine)) => {
                Pairing::Key(Operand::Number(Number::new(values::goroutine(), 8, Style::Address)))
            }
            (None, _) => Pairing::Thread,
        };
        let action = self.action(probe, step, pairing, &source);
        self.add_action(&entry, action)
    }
}
