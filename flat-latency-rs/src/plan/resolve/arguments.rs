//! Which site gives each argument that `--by`, `--where` and `--show` name.
//!
//! An argument is read where a call begins. A name that is not there, such as `ret`, is read where
//! it ends.

use super::Resolver;
use crate::model::error::{Error, Result};
use crate::model::event::Style;
use crate::model::purpose::Purpose;
use crate::model::step::Step;
use crate::model::warning::WarningCode;
use crate::plan::{Action, Fetch, Number, Operand, Pairing};
use crate::spec::{Arg, ArgName, Cast, Filter, ViewKind};
use std::collections::{BTreeMap, HashSet};

/// A site's arguments.
pub(super) struct ArgumentSource<'a> {
    /// The function, marker or tracepoint, for a message.
    pub label: &'a str,
    /// Errors continue a sentence that starts with the label.
    pub read: &'a dyn Fn(&Arg) -> Result<Operand, String>,
    /// What a trace shows unless it is told otherwise.
    pub usual: Vec<Arg>,
    is_in_user_code: bool,
}

impl<'a> ArgumentSource<'a> {
    pub fn of_kernel(
        label: &'a str,
        read: &'a dyn Fn(&Arg) -> Result<Operand, String>,
        usual: Vec<Arg>,
    ) -> Self {
        Self { label, read, usual, is_in_user_code: false }
    }

    pub fn of_user(
        label: &'a str,
        read: &'a dyn Fn(&Arg) -> Result<Operand, String>,
        usual: Vec<Arg>,
    ) -> Self {
        Self { is_in_user_code: true, ..Self::of_kernel(label, read, usual) }
    }

    pub fn value(&self, arg: &Arg) -> Result<Operand, String> {
        let mut value = (self.read)(arg).map_err(|cause| format!("{} {cause}", self.label))?;
        if let Some(offset) = arg.offset {
            let member = |pointer: Fetch| Fetch::Load(Box::new(pointer), offset.into());
            value = match value {
                _ if !self.is_in_user_code => {
                    return Err(format!(
                        "{} is the kernel's, where {} cannot be followed",
                        self.label, arg.which
                    ));
                }
                Operand::Text { pointer, .. } => {
                    Operand::Text { pointer: member(pointer), length: None }
                }
                Operand::Number(Number { word, index: None, size: 8, .. }) => {
                    Operand::Number(Number::new(member(word), 8, Style::Signed))
                }
                _ => return Err(format!("{} has no pointer in {}", self.label, arg.which)),
            };
        }
        match (&mut value, arg.cast) {
            (Operand::Number(number), Some(Cast::Int)) => {
                (number.size, number.style) = (number.size.min(4), Style::Signed)
            }
            (Operand::Number(number), Some(Cast::Hex)) => number.style = Style::Address,
            _ => {}
        }
        Ok(value)
    }
}

#[derive(Clone, Copy)]
enum Use<'a> {
    Group(&'a Arg),
    Filter(&'a Filter),
    Show(&'a Arg),
}

impl<'a> Use<'a> {
    fn arg(self) -> &'a Arg {
        match self {
            Self::Group(arg) | Self::Show(arg) => arg,
            Self::Filter(filter) => &filter.arg,
        }
    }
}

#[derive(Default)]
pub(super) struct Findings {
    /// The arguments that were found where a call begins, and where it ends.
    at_beginning: HashSet<UseInProbe>,
    at_end: HashSet<UseInProbe>,
    /// Why an argument was not found.
    lacking: BTreeMap<UseInProbe, String>,
}

/// One use of an argument, in one probe. Both are indices.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct UseInProbe {
    index: usize,
    probe: usize,
}

impl<'a> Resolver<'a> {
    fn uses(&self) -> impl Iterator<Item = Use<'a>> + use<'a> {
        let options = self.request.options;
        let groups = options.group_by().into_iter().map(Use::Group);
        groups
            .chain(options.filters.iter().map(Use::Filter))
            .chain(options.shown.iter().map(Use::Show))
    }

    /// An action with the arguments and stacks that were asked for. A probe's beginnings come first.
    pub(super) fn action(
        &mut self,
        probe: usize,
        step: Step,
        pairing: Pairing,
        source: &ArgumentSource,
    ) -> Action {
        let (mut action, options) = (Action::new(probe, step, pairing), self.request.options);
        if self.builder.plan.probes[probe].purpose != Purpose::Measured
            || !matches!(step, Step::Point | Step::Begin | Step::End)
        {
            return action;
        }
        let is_end = step == Step::End;
        action.stacks.user = options.stack > 0 && !is_end;
        for (index, wanted) in self.uses().enumerate() {
            let (arg, key) = (wanted.arg(), UseInProbe { index, probe });
            if is_end
                && (matches!(arg.which, ArgName::Index(_))
                    || self.findings.at_beginning.contains(&key))
            {
                continue;
            }
            let value = source.value(arg).and_then(|value| match (&value, wanted) {
                (Operand::Number(number), Use::Filter(filter)) if !filter.suits(number.style) => Err(format!(
                    "{} has a number in {arg}, and `{}` is not one. Compare a string with {}:str",
                    source.label, filter.value, arg.which
                )),
                _ => Ok(value),
            });
            match (value, wanted) {
                (Err(cause), _) if is_end => {
                    self.findings.lacking.entry(key).or_insert(cause);
                }
                (Err(cause), _) => {
                    self.findings.lacking.insert(key, cause);
                }
                (Ok(value), wanted) => {
                    if is_end {
                        self.findings.at_end.insert(key);
                    } else {
                        self.findings.at_beginning.insert(key);
                    }
                    match wanted {
                        Use::Group(_) => action.arguments.group = Some(value),
                        Use::Filter(filter) => {
                            action.arguments.filters.push((value, filter.clone()))
                        }
                        Use::Show(_) => action.arguments.shown.push((arg.label(), value)),
                    }
                }
            }
        }
        if options.view == ViewKind::Trace && options.shown.is_empty() {
            let usual =
                source.usual.iter().filter_map(|arg| Some((arg.label(), source.value(arg).ok()?)));
            // An indexed operand costs a copy of its array.
            action.arguments.shown = usual
                .filter(
                    |(_, value)| !matches!(value, Operand::Number(number) if number.index.is_some()),
                )
                .collect();
        }
        action
    }

    /// Fails if no probe has an argument, and warns if only some do.
    pub(super) fn check_arguments(&mut self) -> Result<()> {
        for (index, wanted) in self.uses().enumerate() {
            let (option, consequence) = match wanted {
                Use::Group(_) => ("--by", Some("such calls are in the group (none)")),
                Use::Filter(_) => ("--where", Some("such calls are not filtered")),
                Use::Show(_) => ("--show", None),
            };
            let Findings { at_beginning, at_end, lacking } = &self.findings;
            let mut causes =
                lacking.iter().filter(|(key, _)| key.index == index && !at_end.contains(key));
            let cause = causes.next().map(|(_, cause)| cause.clone());
            if !at_beginning.iter().chain(at_end).any(|key| key.index == index) {
                let cause = cause.unwrap_or_else(|| format!("nothing here has {}", wanted.arg()));
                return Err(Error::NotFound(format!("{option}: {cause}")));
            }
            if let Some((cause, consequence)) = cause.zip(consequence) {
                self.builder.warn(
                    WarningCode::MissingArgument,
                    format!("{option}: {cause}; {consequence}"),
                );
            }
        }
        Ok(())
    }
}
