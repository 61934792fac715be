//! A histogram as rows of bars, in 80 columns.

use super::{Bucket, Count, Nanos};
use std::fmt;

const WIDTH: usize = 79;
/// The most rows that an automatic scale uses, unless even 1-2-5 needs more.
const COMFORTABLE_ROWS: usize = 16;
/// The most rows of a linear scale that has no upper end.
const OPEN_ENDED_ROWS: u64 = 40;

/// How to divide durations into rows. The default suits the data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scale {
    /// Rows of this width, in place of logarithmic ones.
    pub step: Option<u64>,
    /// One row holds everything below this.
    pub min: Option<u64>,
    /// One row holds everything from this on.
    pub max: Option<u64>,
    pub hide_empty: bool,
}

pub struct Chart<'a> {
    pub buckets: &'a [Bucket],
    pub scale: Scale,
}

struct Row {
    low: Option<u64>,
    high: Option<u64>,
    count: u64,
}

impl Chart<'_> {
    /// The rows' edges, ascending, for values from `least` to `most`.
    fn edges(&self, least: u64, most: u64) -> Vec<u64> {
        let Scale { step, min, max, .. } = self.scale;
        if let Some(step) = step.filter(|step| *step > 0) {
            // Without a lower end, start at 0 if the data is then in sight.
            let start = min.unwrap_or(if max.is_some() || least / step < OPEN_ENDED_ROWS / 2 {
                0
            } else {
                least / step * step
            });
            let rows = (most.saturating_sub(start) / step + 1).min(OPEN_ENDED_ROWS);
            let end = max.unwrap_or(start.saturating_add(rows.saturating_mul(step)));
            return (start..end).step_by(step as usize).chain([end]).collect();
        }
        let clamp = |value: u64| {
            value.max(min.unwrap_or(0)).min(max.map_or(u64::MAX, |max| max.saturating_sub(1)))
        };
        let series: [&[u64]; 3] =
            [&[10, 12, 15, 20, 25, 30, 40, 50, 60, 80], &[10, 15, 20, 30, 50, 70], &[10, 20, 50]];
        let mut edges = Vec::new();
        for tenths in series {
            edges = round_edges(tenths, clamp(least), clamp(most));
            if edges.len() <= COMFORTABLE_ROWS + 1 {
                break;
            }
        }
        edges.retain(|edge| min.is_none_or(|min| *edge > min) && max.is_none_or(|max| *edge < max));
        min.into_iter().chain(edges).chain(max).collect()
    }

    fn rows(&self) -> Vec<Row> {
        let (Some(first), Some(last)) = (self.buckets.first(), self.buckets.last()) else {
            return Vec::new();
        };
        let edges = self.edges(first.middle(), last.middle());
        let bounds = || edges.iter().copied().map(Some);
        let spans = [None].into_iter().chain(bounds()).zip(bounds().chain([None]));
        let mut rows: Vec<_> = spans.map(|(low, high)| Row { low, high, count: 0 }).collect();
        for bucket in self.buckets {
            let row = &mut rows[edges.partition_point(|edge| *edge <= bucket.middle())];
            row.count = row.count.saturating_add(bucket.count);
        }
        rows.retain(|row| {
            row.count > 0 || (!self.scale.hide_empty && row.low.and(row.high).is_some())
        });
        rows
    }

    /// The widest bucket that was put into one row although it spans more than a row's width.
    fn coarser_than_rows(&self) -> Option<u64> {
        let Scale { step, min, max, .. } = self.scale;
        let in_sight = |bucket: &&Bucket| {
            bucket.high > min.unwrap_or(0) && bucket.low < max.unwrap_or(u64::MAX)
        };
        let widest = self
            .buckets
            .iter()
            .filter(in_sight)
            .map(|bucket| bucket.high.saturating_sub(bucket.low))
            .max()?;
        (widest > step?).then_some(widest)
    }
}

/// The round numbers of a series from the last at or below `least` to the first above `most`.
fn round_edges(tenths: &[u64], least: u64, most: u64) -> Vec<u64> {
    let decades =
        (0..18).flat_map(|power| tenths.iter().map(move |tenth| tenth * 10_u64.pow(power) / 10));
    let mut edges: Vec<u64> = [0].into_iter().chain(decades).collect();
    edges.dedup();
    edges.truncate(edges.partition_point(|edge| *edge <= most) + 1);
    edges.split_off(edges.partition_point(|edge| *edge <= least).saturating_sub(1))
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows();
        let edge = |edge: Option<u64>| edge.map_or_else(String::new, |nanos| Nanos(nanos).exact());
        let edges = rows.iter().flat_map(|row| [row.low, row.high]);
        let edge_width = edges.map(|nanos| edge(nanos).chars().count()).max().unwrap_or(0);
        let tallest = rows.iter().map(|row| row.count).max().unwrap_or(0);
        let count_width = Count(tallest).to_string().len();
        let bar_width = WIDTH.saturating_sub(2 * edge_width + count_width + 17).max(10);
        let total: f64 = rows.iter().map(|row| row.count as f64).sum();

        for row in &rows {
            let (low, sign, high) = match (row.low, row.high) {
                (None, high) => (None, " <", high),
                (low, None) => (None, ">=", low),
                (low, high) => (low, "..", high),
            };
            let share = match 100.0 * row.count as f64 / total {
                0.0 => String::new(),
                ..0.05 => "<0.1%".to_owned(),
                percent => format!("{percent:.1}%"),
            };
            // Rounding up keeps the rare slow call visible.
            let eighths = (u128::from(row.count) * 8 * bar_width as u128)
                .div_ceil(tallest.max(1).into()) as usize;
            let bar =
                "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
            let (low, high, count) = (edge(low), edge(high), Count(row.count));
            let line = format!(
                "  {low:>edge_width$} {sign} {high:>edge_width$}  {count:>count_width$} {share:>6} {bar}"
            );
            writeln!(out, "{}", line.trim_end())?;
        }
        match self.coarser_than_rows() {
            Some(width) => writeln!(
                out,
                "  (these rows are finer than the data, whose buckets are up to {} wide)",
                Nanos(width)
            ),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figures::Histogram;

    /// Each row without its share and bar.
    fn drawn(values: &[u64], scale: Scale) -> Vec<String> {
        let mut histogram = Histogram::default();
        for value in values.iter() {
            histogram.record(*value);
        }
        let text = Chart { buckets: &Vec::from_iter(histogram.buckets()), scale }.to_string();
        assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
        let words = |line: &str| {
            line.split_whitespace()
                .take_while(|word| !word.ends_with('%'))
                .collect::<Vec<_>>()
                .join(" ")
        };
        text.lines().map(words).collect()
    }

    #[test]
    fn a_narrow_distribution_gets_fine_rows_and_a_wide_one_few() {
        assert_eq!(
            drawn(&[2100, 2200, 3500], Scale::default()),
            ["2 µs .. 2.5 µs 2", "2.5 µs .. 3 µs 0", "3 µs .. 4 µs 1"]
        );
        assert_eq!(drawn(&[0, 30, 9_000_000_000], Scale::default()).len(), 31);
        assert_eq!(drawn(&[u64::MAX], Scale::default()).len(), 1);
    }

    #[test]
    fn linear_rows_account_for_every_value() {
        let scale = Scale { step: Some(100), min: Some(100), max: Some(350), hide_empty: false };
        let all = [
            "< 100 ns 1",
            "100 ns .. 200 ns 2",
            "200 ns .. 300 ns 0",
            "300 ns .. 350 ns 1",
            ">= 350 ns 1",
        ];
        assert_eq!(drawn(&[5, 100, 199, 310, 9000], scale), all);
        assert_eq!(drawn(&[5, 100, 199, 310, 9000], Scale { hide_empty: true, ..scale }).len(), 4);
    }

    #[test]
    fn rows_finer_than_the_grid_say_so() {
        let rows = drawn(&[2_000_000], Scale { step: Some(1000), ..Scale::default() });
        assert!(rows.last().is_some_and(|note| note.contains("8.19 µs wide")), "{rows:?}");
    }
}
