//! Arguments, and grouping and filtering by them.

use super::usage;
use crate::model::error::{Error, Result};
use crate::model::event::{Reading, Style, Undecided};
use flat::__private::{is_glob, matches};
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

/// An argument: `arg0`, `arg1` ..., an annotated function's parameter, a tracepoint's field, or
/// `ret`. `arg0+8` is the word 8 bytes past where it points. `:str` reads the string that it points to, `:int` takes it as a C `int`, and `:hex` as an
/// address. Made with [`str::parse`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arg {
    pub(crate) which: ArgName,
    pub(crate) offset: Option<u16>,
    pub(crate) cast: Option<Cast>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ArgName {
    Index(usize),
    Name(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cast {
    Text,
    Int,
    Hex,
}

const CASTS: [(Cast, &str); 3] = [(Cast::Text, ":str"), (Cast::Int, ":int"), (Cast::Hex, ":hex")];

impl Arg {
    pub(crate) fn named(name: &str) -> Self {
        Self::plain(ArgName::Name(name.into()))
    }

    pub(crate) fn plain(which: ArgName) -> Self {
        Self { which, offset: None, cast: None }
    }

    /// What a trace calls it.
    pub(crate) fn label(&self) -> String {
        Self { cast: None, ..self.clone() }.to_string()
    }

    pub(crate) fn is_text(&self) -> bool {
        self.cast == Some(Cast::Text)
    }

    /// Whether it is what a function returns.
    pub(crate) fn is_result(&self) -> bool {
        matches!(&self.which, ArgName::Name(name) if name == "ret")
    }
}

impl FromStr for Arg {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let cast =
            CASTS.iter().find_map(|(cast, suffix)| Some((text.strip_suffix(suffix)?, Some(*cast))));
        let (name, cast) = cast.unwrap_or((text, None));
        let member = name
            .split_once('+')
            .and_then(|(name, offset)| Some((name, Some(offset.parse().ok()?))));
        let (name, offset) = member.unwrap_or((name, None));
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        let which = match name.strip_prefix("arg").and_then(|digits| digits.parse().ok()) {
            _ if !is_name => {
                return Err(usage(
                    text,
                    "an argument: write arg0, arg1:str, ret, or the name of a parameter or field",
                ));
            }
            Some(index) => ArgName::Index(index),
            None => ArgName::Name(name.to_owned()),
        };
        Ok(Self { which, offset, cast })
    }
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
        let cast = CASTS.iter().find(|(cast, _)| Some(*cast) == self.cast);
        let offset = self.offset.map(|offset| format!("+{offset}")).unwrap_or_default();
        write!(out, "{}{offset}{}", self.which, cast.map_or("", |(_, suffix)| suffix))
    }
}

/// A condition on an argument: `ARG=VALUE`, or with `!=`, `<`, `<=`, `>` or `>=`. A string is
/// compared with a glob. Made with [`str::parse`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    pub(crate) arg: Arg,
    /// The outcomes of comparing the argument with the value that pass.
    passing: &'static [Ordering],
    pub(crate) value: String,
    integer: Option<i128>,
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        use Ordering::*;
        const OPERATORS: [(&str, &[Ordering]); 7] = [
            ("!=", &[Less, Greater]),
            ("<=", &[Less, Equal]),
            (">=", &[Greater, Equal]),
            ("==", &[Equal]),
            ("=", &[Equal]),
            ("<", &[Less]),
            (">", &[Greater]),
        ];
        let wrong = || usage(text, "ARG=VALUE, as in arg0=3, 'ret<0' or 'arg0:str=select*'");
        let (arg, rest) = text.split_at(text.find(['!', '<', '>', '=']).ok_or_else(wrong)?);
        let (value, passing) = OPERATORS
            .iter()
            .find_map(|(operator, passing)| Some((rest.strip_prefix(operator)?, *passing)))
            .ok_or_else(wrong)?;
        let integer = match value.trim() {
            "true" => Some(1),
            "false" => Some(0),
            number => number
                .strip_prefix("0x")
                .map_or(number.parse().ok(), |digits| i128::from_str_radix(digits, 16).ok()),
        };
        Ok(Self { arg: arg.trim().parse()?, passing, value: value.into(), integer })
    }
}

impl Filter {
    /// Whether the value can be compared with a number of this style.
    pub(crate) fn suits(&self, style: Style) -> bool {
        self.compare(0, style).is_some()
    }

    /// Fails if too little of the argument was read to tell.
    pub(crate) fn accepts(&self, reading: Reading) -> Result<bool, Undecided> {
        let order = match reading {
            Reading::Number(bits, style) => self.compare(bits, style),
            Reading::Text { bytes, is_cut } => {
                Some(self.compare_text(&String::from_utf8_lossy(bytes), is_cut)?)
            }
            Reading::Bytes(_) => None,
            Reading::Unreadable => return Err(Undecided::Unreadable),
        };
        Ok(order.is_some_and(|order| self.passing.contains(&order)))
    }

    fn compare_text(&self, text: &str, is_cut: bool) -> Result<Ordering, Undecided> {
        if matches(&self.value, text) && (!is_cut || self.value.ends_with('*')) {
            return Ok(Ordering::Equal);
        }
        // The cut may have split a character.
        let start = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        let literal = self.value.split(['*', '?', '[']).next().unwrap_or_default();
        let may_yet_match =
            literal.starts_with(start) || is_glob(&self.value) && start.starts_with(literal);
        if is_cut && may_yet_match { Err(Undecided::Cut) } else { Ok(text.cmp(&self.value)) }
    }

    fn compare(&self, bits: u64, style: Style) -> Option<Ordering> {
        let text = self.value.trim();
        match style {
            Style::Float32 => f32::from_bits(bits as u32).partial_cmp(&text.parse().ok()?),
            Style::Float64 => f64::from_bits(bits).partial_cmp(&text.parse().ok()?),
            Style::Char => Some(bits.cmp(&self.value.parse::<char>().ok()?.into())),
            // A register is read as signed, and may hold a kernel address.
            Style::Signed if self.integer? <= i64::MAX.into() => {
                Some(i128::from(bits as i64).cmp(&self.integer?))
            }
            _ => Some(i128::from(bits).cmp(&self.integer?)),
        }
    }
}

/// How to split each probe's calls into groups. A call belongs to where it began.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum By {
    /// By process id.
    Process,
    /// By thread id.
    Thread,
    /// By CPU number.
    Cpu,
    /// By an argument's value.
    Arg(Arg),
}

impl FromStr for By {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "process" => Self::Process,
            "thread" => Self::Thread,
            "cpu" => Self::Cpu,
            _ => Self::Arg(
                text.parse()
                    .map_err(|_| usage(text, "process, thread, cpu or an argument such as arg0"))?,
            ),
        })
    }
}

impl fmt::Display for By {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process => out.write_str("process"),
            Self::Thread => out.write_str("thread"),
            Self::Cpu => out.write_str("cpu"),
            Self::Arg(argument) => argument.fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_compare_as_the_argument_is_typed() {
        let passes =
            |filter: &str, reading| filter.parse::<Filter>().unwrap().accepts(reading) == Ok(true);
        let [signed, unsigned] =
            [Style::Signed, Style::Unsigned].map(|style| Reading::Number(u64::MAX, style));
        assert!(
            passes("ret<0", signed) && passes("ret = -1", signed) && !passes("ret<0", unsigned)
        );
        assert!(passes("arg0=0xffffffffffffffff", signed) && passes("arg0!=7", unsigned));
        let text = Reading::Text { bytes: b"select a=1", is_cut: false };
        assert!(passes("sql=select*=1", text) && !passes("sql!=select*", text));
        assert!(!passes("sql!=x", Reading::Unreadable));
        assert!(["arg0", "=1", "a!1"].iter().all(|text| text.parse::<Filter>().is_err()));
    }

    #[test]
    fn a_cut_string_decides_only_what_its_start_does() {
        let cut = Reading::Text { bytes: b"select a", is_cut: true };
        let answer = |filter: &str| filter.parse::<Filter>().unwrap().accepts(cut).ok();
        assert_eq!(["s=sel*", "s=*ct*", "s!=select", "s!=up*x"].map(answer), [Some(true); 4]);
        assert_eq!(["s=*a", "s!=*b*", "s=select a", "s=select a from b"].map(answer), [None; 4]);
    }
}
