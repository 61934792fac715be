//! Compares a figure between two sets of runs, by how much it varies from run to run.
//!
//! The calls of one run share its machine, its neighbours and its layout in memory. So two runs differ
//! by far more than their calls' own scatter predicts, and only further runs can show by how much.

use super::Finding;

/// Student's t for 95% on both sides, by degrees of freedom from 1.
const T_VALUES: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];
/// Runs that agree exactly still differ by the width of a bucket.
const LEAST_DEVIATION: f64 = 0.004;

/// The middle one of some figures, which must be sorted.
pub(super) fn median(figures: &[u64]) -> u64 {
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

/// A t test on the logarithms, since noise in a latency is a factor. Each side has at least one figure.
pub(super) fn finding(old: &[u64], new: &[u64]) -> Finding {
    let Some(freedom) = (old.len() + new.len()).checked_sub(2).filter(|freedom| *freedom > 0)
    else {
        return Finding::TooFewSamples;
    };
    let [before, after] = [old, new].map(Sample::of);
    let deviation = ((before.squares + after.squares) / freedom as f64).sqrt().max(LEAST_DEVIATION);
    let error = deviation * (1.0 / old.len() as f64 + 1.0 / new.len() as f64).sqrt();
    let t = T_VALUES.get(freedom - 1).copied().unwrap_or(1.96 + 2.6 / freedom as f64);
    match after.mean - before.mean {
        change if change > t * error => Finding::Slower,
        change if change < -t * error => Finding::Faster,
        _ => Finding::WithinNoise,
    }
}

struct Sample {
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Sample {
    fn of(figures: &[u64]) -> Self {
        let logarithms = || figures.iter().map(|nanos| libm::log(*nanos.max(&1) as f64));
        let mean = logarithms().sum::<f64>() / figures.len() as f64;
        Self { mean, squares: logarithms().map(|it| (it - mean).powi(2)).sum() }
    }
}
