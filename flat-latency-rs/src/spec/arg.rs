//! Arguments, as they are typed.

use super::usage;
use crate::model::error::{Error, Result};
use std::fmt;
use std::str::FromStr;

/// The most words that the kernel is asked to load for one argument.
pub(crate) const MAX_LOADS: usize = 6;

/// An argument: `[PROBE@]NAME[PATH][+OFFSET...][:FORM]`. Made with [`str::parse`].
///
/// | Part | Meaning |
/// |---|---|
/// | `PROBE@` | Only the probes of this name have it |
/// | `NAME` | `arg0`, `arg1` ..., `ret`, a parameter, or a tracepoint's field |
/// | `->field`, `.field`, `[2]` | A part of it, by the debug information |
/// | `+8` | The word 8 bytes past where it points |
/// | `:str` | The string that it points to. `:str(ARG)` takes the length from another argument |
/// | `:sql` | The same, as a statement without its literals |
/// | `:int`, `:hex` | A C `int`, or an address |
/// | `:fd` | A descriptor's path or socket |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arg {
    pub(crate) probe: Option<String>,
    pub(crate) which: ArgName,
    pub(crate) path: Vec<PathStep>,
    pub(crate) offsets: Vec<u16>,
    pub(crate) cast: Option<Cast>,
    /// How long the string is, if no NUL ends it.
    pub(crate) length: Option<Box<Arg>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ArgName {
    Index(usize),
    Name(String),
}

/// An arrow and a dot mean the same, and are kept as they were typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PathStep {
    Arrow(String),
    Dot(String),
    Element(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cast {
    Text,
    Statement,
    Int,
    Hex,
    Descriptor,
}

const CASTS: [(Cast, &str); 5] = [
    (Cast::Text, "str"),
    (Cast::Statement, "sql"),
    (Cast::Int, "int"),
    (Cast::Hex, "hex"),
    (Cast::Descriptor, "fd"),
];

impl Arg {
    pub(crate) fn named(name: &str) -> Self {
        Self::plain(ArgName::Name(name.into()))
    }

    pub(crate) fn plain(which: ArgName) -> Self {
        Self { probe: None, which, path: Vec::new(), offsets: Vec::new(), cast: None, length: None }
    }

    /// What a trace calls it.
    pub(crate) fn label(&self) -> String {
        Self { probe: None, cast: None, length: None, ..self.clone() }.to_string()
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self.cast, Some(Cast::Text | Cast::Statement))
    }

    /// Whether it is what a function returns.
    pub(crate) fn is_result(&self) -> bool {
        matches!(&self.which, ArgName::Name(name) if name == "ret")
    }

    /// Parses all but the probe.
    fn parse_with_form(text: &str) -> Option<Self> {
        let Some((place, form)) = text.split_once(':') else { return Self::parse_place(text) };
        let (form, length) = match form.strip_suffix(')') {
            Some(form) => form.split_once('(').map(|(form, length)| (form, Some(length)))?,
            None => (form, None),
        };
        let (cast, _) = CASTS.into_iter().find(|(_, name)| *name == form)?;
        let mut arg = Self { cast: Some(cast), ..Self::parse_place(place)? };
        if let Some(length) = length {
            if !arg.is_text() || length.contains('(') {
                return None;
            }
            let is_number = |length: &Self| matches!(length.cast, None | Some(Cast::Int));
            arg.length = Some(Box::new(Self::parse_with_form(length).filter(is_number)?));
        }
        Some(arg)
    }

    fn parse_place(text: &str) -> Option<Self> {
        let mut terms = text.split('+');
        let (name, mut rest) = split_word(terms.next()?)?;
        if name.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        let index = name.strip_prefix("arg").and_then(|digits| digits.parse().ok());
        let mut arg = Self::plain(index.map_or_else(|| ArgName::Name(name.into()), ArgName::Index));
        while !rest.is_empty() {
            let step;
            (step, rest) = split_step(rest)?;
            arg.path.push(step);
        }
        for term in terms {
            let hex = term.strip_prefix("0x").map(|digits| u16::from_str_radix(digits, 16));
            arg.offsets.push(hex.unwrap_or_else(|| term.parse()).ok()?);
        }
        Some(arg)
    }
}

/// The identifier or number that `text` starts with, and the rest.
fn split_word(text: &str) -> Option<(&str, &str)> {
    let rest = text.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
    (rest.len() < text.len()).then(|| text.split_at(text.len() - rest.len()))
}

fn split_step(text: &str) -> Option<(PathStep, &str)> {
    if let Some(rest) = text.strip_prefix("->") {
        split_word(rest).map(|(field, rest)| (PathStep::Arrow(field.into()), rest))
    } else if let Some(rest) = text.strip_prefix('.') {
        split_word(rest).map(|(field, rest)| (PathStep::Dot(field.into()), rest))
    } else {
        let (index, rest) = text.strip_prefix('[')?.split_once(']')?;
        Some((PathStep::Element(index.parse().ok()?), rest))
    }
}

impl FromStr for Arg {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (probe, rest) = match text.rsplit_once('@') {
            Some((probe, rest)) => (Some(probe.trim()), rest),
            None => (None, text),
        };
        let arg = Self::parse_with_form(&rest.replace(' ', ""))
            .filter(|_| probe != Some("") && !has_two_words(rest));
        let form = "an argument: write arg0, arg1:str, arg0+8, ret, or the name of a parameter or field, as in 'c->name'";
        let arg = arg.ok_or_else(|| usage(text, form))?;
        if arg.offsets.len() > MAX_LOADS {
            return Err(Error::Limit(format!(
                "`{text}` has more than {MAX_LOADS} offsets, which is the limit"
            )));
        }
        Ok(Self { probe: probe.map(String::from), ..arg })
    }
}

/// Whether a space parts two words, which must not be taken for one.
fn has_two_words(text: &str) -> bool {
    let words = Vec::from_iter(text.split_whitespace());
    words
        .windows(2)
        .any(|pair| pair[0].ends_with(char::is_alphanumeric) && split_word(pair[1]).is_some())
}

impl fmt::Display for ArgName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(out, "arg{index}"),
            Self::Name(name) => out.write_str(name),
        }
    }
}

impl fmt::Display for Arg {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(probe) = &self.probe {
            write!(out, "{probe}@")?;
        }
        self.which.fmt(out)?;
        for step in &self.path {
            match step {
                PathStep::Arrow(field) => write!(out, "->{field}")?,
                PathStep::Dot(field) => write!(out, ".{field}")?,
                PathStep::Element(index) => write!(out, "[{index}]")?,
            }
        }
        for offset in &self.offsets {
            write!(out, "+{offset}")?;
        }
        if let Some((_, form)) = CASTS.iter().find(|(cast, _)| Some(*cast) == self.cast) {
            write!(out, ":{form}")?;
        }
        self.length.as_ref().map_or(Ok(()), |length| write!(out, "({length})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_typed_is_shown_in_one_spelling() {
        for (typed, shown) in [
            ("c->argv[0]->ptr:str", "c->argv[0]->ptr:str"),
            ("step@V1@pair.0", "step@V1@pair.0"),
            ("ns::f @ arg0 + 0x50 + 8:sql(arg1+4:int)", "ns::f@arg0+80+8:sql(arg1+4:int)"),
        ] {
            assert_eq!(typed.parse::<Arg>().unwrap().to_string(), shown);
        }
        let wrong = [
            "",
            "@a",
            "a b",
            "a->",
            "a[x]",
            "a+8->b",
            "a+70000",
            "a:int(b)",
            "a:str(b:str)",
            "a:text",
            "1",
        ];
        for typed in wrong {
            assert!(matches!(typed.parse::<Arg>(), Err(Error::Usage(_))), "{typed}");
        }
        assert!(matches!("a+0+0+0+0+0+0+0".parse::<Arg>(), Err(Error::Limit(_))));
    }
}
