//! Filtering by an argument.

use super::{Arg, usage};
use crate::model::error::{Error, Result};
use crate::model::event::{Reading, Style, Undecided};
use flat::__private::{is_glob, matches};
use std::cmp::Ordering;
use std::str::FromStr;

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

/// A filter's value, for comparing with numbers of one style.
#[derive(Clone, Copy)]
pub(crate) enum Comparand {
    Unsigned(i128),
    Signed(i128),
    Float32(f32),
    Float64(f64),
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
        let mut operators = text.match_indices(['!', '<', '>', '=']).map(|(at, _)| at);
        let is_arrow = |at: usize| text[..=at].ends_with("->");
        let (arg, rest) = text.split_at(operators.find(|at| !is_arrow(*at)).ok_or_else(wrong)?);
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

    /// The same condition, for a value that is the name of this number.
    pub(crate) fn with_integer(&self, integer: i128) -> Self {
        Self { integer: Some(integer), ..self.clone() }
    }

    /// Fails if too little of the argument was read to tell.
    pub(crate) fn accepts(&self, reading: Reading) -> Result<bool, Undecided> {
        let order = match reading {
            Reading::Number(bits, style) | Reading::Named(bits, style, _) => {
                self.compare(bits, style)
            }
            Reading::Text { bytes, is_cut } => {
                Some(self.compare_text(&String::from_utf8_lossy(bytes), is_cut)?)
            }
            Reading::Bytes(_) => None,
            Reading::Unreadable => return Err(Undecided::Unreadable),
        };
        Ok(order.is_some_and(|order| self.passes(order)))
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

    /// Whether an argument passes that compares with the value in this way.
    pub(crate) fn passes(&self, order: Ordering) -> bool {
        self.passing.contains(&order)
    }

    pub(crate) fn comparand(&self, style: Style) -> Option<Comparand> {
        let text = self.value.trim();
        Some(match style {
            Style::Float32 => Comparand::Float32(text.parse().ok()?),
            Style::Float64 => Comparand::Float64(text.parse().ok()?),
            Style::Char => Comparand::Unsigned(u32::from(self.value.parse::<char>().ok()?).into()),
            // A register is read as signed, and may hold a kernel address.
            Style::Signed if self.integer? <= i64::MAX.into() => Comparand::Signed(self.integer?),
            _ => Comparand::Unsigned(self.integer?),
        })
    }

    fn compare(&self, bits: u64, style: Style) -> Option<Ordering> {
        match self.comparand(style)? {
            Comparand::Unsigned(value) => Some(i128::from(bits).cmp(&value)),
            Comparand::Signed(value) => Some(i128::from(bits as i64).cmp(&value)),
            Comparand::Float32(value) => f32::from_bits(bits as u32).partial_cmp(&value),
            Comparand::Float64(value) => f64::from_bits(bits).partial_cmp(&value),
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
        assert!(passes("c->db->id>-2", signed) && passes("f@c->name=select*", text));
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
