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
use crate::plan::{Action, Arguments, Number, Operand, Pairing};
use crate::spec::pattern::Pattern;
use crate::spec::{Arg, ArgName, Cast, Filter, MAX_LOADS, WantedArguments};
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
    has_paths: bool,
}

impl<'a> ArgumentSource<'a> {
    pub fn of_kernel(
        label: &'a str,
        read: &'a dyn Fn(&Arg) -> Result<Operand, String>,
        usual: Vec<Arg>,
    ) -> Self {
        Self { label, read, usual, is_in_user_code: false, has_paths: false }
    }

    pub fn of_user(
        label: &'a str,
        read: &'a dyn Fn(&Arg) -> Result<Operand, String>,
        usual: Vec<Arg>,
    ) -> Self {
        Self { is_in_user_code: true, ..Self::of_kernel(label, read, usual) }
    }

    /// Lets it take paths through fields, which only a function's debug information has.
    pub fn with_paths(self) -> Self {
        Self { has_paths: true, ..self }
    }

    pub fn value(&self, arg: &Arg) -> Result<Operand, String> {
        self.unlabelled_value(arg).map_err(|cause| format!("{} {cause}", self.label))
    }

    /// How the ends of a span are paired by this argument.
    pub fn key(&self, arg: &Arg) -> Result<Operand> {
        self.value(arg).map_err(|cause| Error::NotFound(format!("--key: {cause}")))
    }

    fn unlabelled_value(&self, arg: &Arg) -> Result<Operand, String> {
        if !arg.path.is_empty() && !self.has_paths {
            return Err(format!(
                "has no {}: only the parameters of --uprobe and --span have fields",
                arg.label()
            ));
        }
        let mut value = (self.read)(arg)?;
        if !arg.offsets.is_empty() {
            value = self.at_offsets(value, arg)?;
        }
        if let Some(given) = &arg.length {
            let Operand::Number(number) = self.unlabelled_value(given)? else {
                return Err(format!("has no length in {given}"));
            };
            value = with_length(value, number);
        }
        if value.loads() > MAX_LOADS {
            return Err(format!(
                "has {} behind more than {MAX_LOADS} pointers, which is the limit",
                arg.label()
            ));
        }
        let as_int = |number: Number| match (number.width, number.style) {
            (32.., _) => Number { width: 32, style: Style::Signed, ..number },
            (_, Style::Signed) => number,
            _ => Number { style: Style::Unsigned, ..number },
        };
        Ok(match (value, arg.cast) {
            (Operand::Number(number) | Operand::Enum(number, _), Some(cast)) if !arg.is_text() => {
                match cast {
                    Cast::Hex => Operand::Number(Number { style: Style::Address, ..number }),
                    Cast::Descriptor => Operand::Descriptor(as_int(number)),
                    _ => Operand::Number(as_int(number)),
                }
            }
            (_, Some(Cast::Descriptor)) => {
                return Err(format!("has no descriptor in {}", arg.label()));
            }
            (text, Some(Cast::Statement)) => Operand::Statement(Box::new(text)),
            (value, _) => value,
        })
    }

    fn at_offsets(&self, value: Operand, arg: &Arg) -> Result<Operand, String> {
        let (pointer, is_text) = match value {
            _ if !self.is_in_user_code => {
                return Err(format!("is the kernel's, where {} cannot be followed", arg.which));
            }
            Operand::Text { pointer, .. } => (pointer, true),
            Operand::Number(Number { word, index: None, width: 64, .. }) => (word, arg.is_text()),
            _ => return Err(format!("has no pointer in {}", arg.which)),
        };
        let word =
            arg.offsets.iter().fold(pointer, |pointer, offset| pointer.follow((*offset).into()));
        Ok(if is_text {
            Operand::Text { pointer: word, length: None }
        } else {
            Operand::Number(Number::new(word, 8, Style::Signed))
        })
    }
}

fn with_length(text: Operand, length: Number) -> Operand {
    match text {
        Operand::Text { pointer, .. } => Operand::Text { pointer, length: Some(length) },
        Operand::UntilNul(text) => with_length(*text, length),
        other => other,
    }
}

/// The filter as it applies to this value. An error continues a sentence that starts with the source.
fn fitted(filter: &Filter, value: &Operand) -> Result<Filter, String> {
    let Filter { arg, value: typed, .. } = filter;
    match value {
        Operand::Number(number) if !filter.suits(number.style) => Err(format!(
            "has a number in {arg}, and `{typed}` is not one. Compare a string with {}:str",
            arg.label()
        )),
        Operand::Enum(number, names) if !filter.suits(number.style) => {
            let Some((&bits, _)) = names.iter().find(|(_, name)| *name == typed.trim()) else {
                let names = Vec::from_iter(names.values().map(String::as_str));
                return Err(format!(
                    "has no value `{typed}` in {arg}, which is one of {}",
                    names.join(", ")
                ));
            };
            Ok(filter.with_integer(if number.style == Style::Signed {
                (bits as i64).into()
            } else {
                bits.into()
            }))
        }
        _ => Ok(filter.clone()),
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

    fn is_in(self, wanted: &WantedArguments) -> bool {
        match self {
            Self::Group(arg) => wanted.group.as_ref() == Some(arg),
            Self::Filter(filter) => wanted.filters.contains(filter),
            Self::Show(arg) => wanted.shown.contains(arg),
        }
    }

    fn add_to(self, arguments: &mut Arguments, source: &ArgumentSource) -> Result<(), String> {
        let value = source.value(self.arg())?;
        match self {
            Self::Group(_) => arguments.group = Some(value),
            Self::Filter(filter) => {
                let filter =
                    fitted(filter, &value).map_err(|cause| format!("{} {cause}", source.label))?;
                arguments.filters.push((value, filter));
            }
            Self::Show(arg) => arguments.shown.push((arg.label(), value)),
        }
        Ok(())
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
        let groups = options.grouped_arguments().map(Use::Group);
        groups
            .chain(options.filters.iter().map(Use::Filter))
            .chain(options.shown.iter().map(Use::Show))
    }

    /// What is asked of a probe or site with one of these names.
    pub(super) fn arguments_for(&self, names: [&str; 2]) -> WantedArguments {
        // It has none, and nobody has named it.
        if names.contains(&crate::plan::SPAWNED_TASK) {
            return WantedArguments::default();
        }
        let is_named = |probe: &str| names.iter().any(|name| Pattern::new(probe).names_probe(name));
        self.request.options.arguments_for(is_named)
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
        let asked = self.arguments_for([&self.builder.plan.probes[probe].name, source.label]);
        for (index, wanted) in self.uses().enumerate() {
            let (arg, key) = (wanted.arg(), UseInProbe { index, probe });
            let is_read_at_beginning =
                matches!(arg.which, ArgName::Index(_)) || self.findings.at_beginning.contains(&key);
            if is_end && is_read_at_beginning || !wanted.is_in(&asked) {
                continue;
            }
            let Findings { at_beginning, at_end, lacking } = &mut self.findings;
            match wanted.add_to(&mut action.arguments, source) {
                Ok(()) => {
                    if is_end { at_end } else { at_beginning }.insert(key);
                }
                // Only the end knows why a result is missing, and the beginning why anything else is.
                Err(_) if is_end && !arg.is_result() && lacking.contains_key(&key) => {}
                Err(cause) => {
                    lacking.insert(key, cause);
                }
            }
        }
        if options.shows_usual_arguments() {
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
            let is_found = at_beginning.iter().chain(at_end).any(|key| key.index == index);
            if !is_found && !self.builder.plan.awaits_probes() {
                let cause = cause.unwrap_or_else(|| match &wanted.arg().probe {
                    Some(probe) => format!("no probe of this run is named `{probe}`"),
                    None => format!("nothing here has {}", wanted.arg()),
                });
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
