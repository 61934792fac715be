//! Turns a filter into ranges of ranks, so that the target needs one comparison for any number.

use crate::model::event::Style;
use crate::spec::{Comparand, Filter};
use flat_recorder::script::layout::kind;
use flat_recorder::script::value::rank;
use std::cmp::Ordering::{Equal, Greater, Less};

/// The styles, in the order of their [`kind`]s.
pub(in crate::engine) const STYLES: [Style; kind::STYLES] = [
    Style::Unsigned,
    Style::Signed,
    Style::Address,
    Style::Bool,
    Style::Char,
    Style::Float32,
    Style::Float64,
];

pub(in crate::engine) fn kind_of(style: Style) -> u8 {
    STYLES.iter().position(|known| *known == style).unwrap_or(0) as u8
}

/// The first rank that passes, and how many follow it. `None` if no number of this style does.
pub(super) fn passing_ranks(filter: &Filter, style: Style) -> Option<[u64; 2]> {
    const LAST: i128 = u64::MAX as i128;
    // The filter's order starts at the rank `origin`, and its value is at the place `pivot`.
    let (origin, pivot) = match filter.comparand(style)? {
        Comparand::Unsigned(value) => (rank(0, kind_of(style))?, value),
        Comparand::Signed(value) => (0, value.saturating_sub(i64::MIN.into())),
        Comparand::Float32(value) => (0, rank(value.to_bits().into(), kind::FLOAT32)?.into()),
        Comparand::Float64(value) => (0, rank(value.to_bits(), kind::FLOAT64)?.into()),
    };
    let pivot = pivot.clamp(-1, LAST + 1);
    let [less, equal, greater] = [Less, Equal, Greater].map(|order| filter.passes(order));
    if less && greater && (0..=LAST).contains(&pivot) {
        return Some([origin.wrapping_add(pivot as u64).wrapping_add(1), u64::MAX - 1]);
    }
    let first = if less { 0 } else { (pivot + i128::from(!equal)).max(0) };
    let last = if greater { LAST } else { (pivot - i128::from(!equal)).min(LAST) };
    (first <= last).then(|| [origin.wrapping_add(first as u64), (last - first) as u64])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::Reading;

    #[test]
    fn the_target_judges_every_number_as_the_tool_does() {
        let values = "0 1 -1 7 -9223372036854775808 9223372036854775807 0xffffffffffffffff 0x8000000000000000 18446744073709551616 -9223372036854775809 2.5 -0.0 inf NaN true x";
        let integers = [0, 1, 6, 7, 8, 120, u64::MAX, 1 << 63, (1 << 63) - 1, (1 << 63) + 1];
        let floats = [0.0, -0.0, 1.0, -1.0, 2.5, 7.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        for (value, operator) in values
            .split(' ')
            .flat_map(|it| ["=", "!=", "<", "<=", ">", ">="].map(|operator| (it, operator)))
        {
            let filter: Filter = format!("a{operator}{value}").parse().unwrap();
            for style in STYLES {
                let numbers = match style {
                    Style::Float32 => floats.map(|it| (it as f32).to_bits().into()).to_vec(),
                    Style::Float64 => floats.map(f64::to_bits).to_vec(),
                    _ => integers.to_vec(),
                };
                for bits in numbers {
                    let range = passing_ranks(&filter, style).zip(rank(bits, kind_of(style)));
                    let passes =
                        range.is_some_and(|([first, more], rank)| rank.wrapping_sub(first) <= more);
                    let expected = filter.accepts(Reading::Number(bits, style));
                    assert_eq!(Ok(passes), expected, "{bits:#x} as {style:?} {operator} {value}");
                }
            }
        }
    }
}
