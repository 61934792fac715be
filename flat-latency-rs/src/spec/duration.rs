//! Durations with their units.

use super::usage;
use crate::model::error::{Error, Result};
use std::time::Duration;

/// Parses `250ns`, `10us`, `10µs`, `1.5 ms`, `2s`, `1m` or `1h`, in any letter case.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let wrong =
        || usage(text, "a duration: write a number and one of ns, us, ms, s, m, h, as in 1.5ms");
    let text = text.trim();
    let (number, unit) = text.split_at(
        text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').ok_or_else(wrong)?,
    );
    let unit_nanos: u128 = match unit.trim_start().to_lowercase().as_str() {
        "ns" => 1,
        // The micro sign and the Greek letter look alike.
        "us" | "\u{b5}s" | "\u{3bc}s" => 1000,
        "ms" => 1_000_000,
        "s" | "sec" => 1_000_000_000,
        "m" | "min" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return Err(wrong()),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| wrong())?;
    let scale = 10_u128.checked_pow(fraction.len() as u32).ok_or_else(wrong)?;
    let nanos =
        digits.checked_mul(unit_nanos).and_then(|scaled| i64::try_from(scaled / scale).ok());
    let too_long = || Error::Usage(format!("`{text}` is too long: the limit is 292 years"));
    Ok(Duration::from_nanos(nanos.ok_or_else(too_long)? as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        let written = ["250ns", "10us", "10µs", "10 ΜS", "1.5 ms", ".5S", "1m"];
        let nanos = [250, 10_000, 10_000, 10_000, 1_500_000, 500_000_000, 60_000_000_000];
        assert_eq!(
            written.map(|text| parse_duration(text).unwrap()),
            nanos.map(Duration::from_nanos)
        );
        for text in ["10", "ms", "-1s", "1.2.3s", "1,5ms", "1e3s", "999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
