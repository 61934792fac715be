//! Numbers as people read them.

use std::fmt;

/// A duration to three digits in a fitting unit: `870 ns`, `2.06 ms`, `14.3 s`.
#[derive(Clone, Copy)]
pub struct Nanos(pub u64);

impl Nanos {
    /// With every digit that is not zero, for the edge of a bucket: `1.5 ms`, `2.025 ms`.
    pub fn exact(self) -> String {
        let (size, unit) = unit_of(self.0);
        let fraction = format!("{:09}", self.0 % size * (1_000_000_000 / size));
        let number = format!("{}.{fraction}", self.0 / size);
        format!("{} {unit}", number.trim_end_matches('0').trim_end_matches('.'))
    }
}

fn unit_of(nanos: u64) -> (u64, &'static str) {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "µs")];
    units.into_iter().find(|(size, _)| nanos >= *size).unwrap_or((1, "ns"))
}

impl fmt::Display for Nanos {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rounding comes first, so that 999.7 µs becomes 1.00 ms.
        let step = 10_u64.pow(self.0.max(1).ilog10().saturating_sub(2).min(9));
        let rounded = self.0.saturating_add(step / 2) / step * step;
        let (size, unit) = unit_of(rounded);
        let decimals = if size == 1 { 0 } else { 2_u32.saturating_sub((rounded / size).ilog10()) };
        out.pad(&format!("{:.*} {unit}", decimals as usize, rounded as f64 / size as f64))
    }
}

/// An exact count with thousands separated: `1,234,567`.
#[derive(Clone, Copy)]
pub struct Count(pub u64);

impl fmt::Display for Count {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = self.0.to_string();
        for at in (1..digits.len()).rev().skip(2).step_by(3) {
            digits.insert(at, ',');
        }
        out.pad(&digits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_digits() {
        let shown = [0, 999, 1000, 99_960, 999_700, 2_061_000, 4_000_000_000_000]
            .map(|nanos| Nanos(nanos).to_string());
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 µs", "100 µs", "1.00 ms", "2.06 ms", "4000 s"]);
        assert_eq!(
            [0, 100, 1500, 2_025_000].map(|nanos| Nanos(nanos).exact()),
            ["0 ns", "100 ns", "1.5 µs", "2.025 ms"]
        );
    }

    #[test]
    fn counts_are_grouped() {
        assert_eq!(
            [7, 999, 1000, 1_234_567].map(|count| Count(count).to_string()),
            ["7", "999", "1,000", "1,234,567"]
        );
    }
}
