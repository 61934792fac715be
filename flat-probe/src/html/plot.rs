//! Charts in SVG. Marks are placed by their share of each axis, from 0 to 1.

use super::Text;
use flat::__private::{Count, Nanos};
use flat_latency::report::Times;
use std::collections::BTreeMap;
use std::fmt::Write;

/// The plotting area, in a picture 900 wide.
const LEFT: f64 = 64.0;
const WIDTH: f64 = 810.0;
const TOP: f64 = 10.0;
pub const COLOURS: usize = 8;

pub type Ticks = Vec<(f64, String)>;

/// A logarithmic axis, from one round number to another.
#[derive(Clone, Copy)]
pub struct Decades(f64, f64);

impl Decades {
    pub fn around(least: u64, most: u64) -> Self {
        let low = libm::log10(least.max(1) as f64).floor();
        Self(low, libm::log10(most.max(1) as f64 * 1.001).ceil().max(low + 1.0))
    }

    pub fn place(self, value: u64) -> f64 {
        self.place_ratio(value.max(1) as f64)
    }

    pub fn place_ratio(self, value: f64) -> f64 {
        ((libm::log10(value) - self.0) / (self.1 - self.0)).clamp(0.0, 1.0)
    }

    fn value(self, place: f64) -> u64 {
        libm::pow(10.0, self.0 + place * (self.1 - self.0)).round() as u64
    }

    pub fn ticks(self, label: fn(u64) -> String) -> Ticks {
        let steps: &[u64] = if self.1 - self.0 > 3.0 { &[1] } else { &[1, 2, 5] };
        let values = (self.0 as u32..=self.1 as u32).flat_map(|power| {
            steps.iter().filter_map(move |step| 10_u64.checked_pow(power)?.checked_mul(*step))
        });
        values
            .filter(|value| *value <= self.value(1.0))
            .map(|value| (self.place(value), label(value)))
            .collect()
    }

    pub fn durations(self) -> Ticks {
        self.ticks(|nanos| Nanos(nanos).exact())
    }

    /// The calls in each of this many equal parts of the axis.
    pub fn bins(self, times: &Times, parts: usize) -> BTreeMap<usize, u64> {
        let mut bins = BTreeMap::<_, u64>::new();
        for &[low, high, count] in &times.buckets {
            let bin = bins
                .entry(((self.place(low.midpoint(high)) * parts as f64) as usize).min(parts - 1))
                .or_default();
            *bin = bin.saturating_add(count);
        }
        bins
    }

    /// Where one of those parts lies, and its durations in words.
    pub fn bin(self, index: usize, parts: usize) -> ([f64; 2], String) {
        let edges = [index, index + 1].map(|edge| edge as f64 / parts as f64);
        (edges, format!("{} to {}", Nanos(self.value(edges[0])), Nanos(self.value(edges[1]))))
    }
}

/// Round times from 0 to `length`.
pub fn time_ticks(length: u64) -> Ticks {
    let steps = (0..18).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)));
    let step = steps.into_iter().find(|step| length / step <= 10).unwrap_or(u64::MAX);
    let label = |time| if time == 0 { "0".into() } else { Nanos(time).exact() };
    (0..=length / step)
        .map(|index| ((index * step) as f64 / length.max(1) as f64, label(index * step)))
        .collect()
}

/// `colour` is below [`COLOURS`], and `strength` is from 0 to 1.
#[derive(Clone, Copy)]
pub struct Paint {
    pub colour: usize,
    pub strength: f64,
}

pub struct Plot {
    marks: String,
    height: f64,
}

impl Plot {
    pub fn new(height: f64, across: &Ticks, up: &Ticks) -> Self {
        let mut plot = Self { marks: String::new(), height };
        for (place, label) in across {
            let ((x, bottom), top) = (plot.at(*place, 0.0), TOP);
            let _ = writeln!(
                plot.marks,
                r#"<line x1="{x:.1}" x2="{x:.1}" y1="{top}" y2="{bottom}"/><text x="{x:.1}" y="{}" text-anchor="middle">{}</text>"#,
                bottom + 16.0,
                Text(label)
            );
        }
        for (place, label) in up {
            let (right, y) = plot.at(1.0, *place);
            let _ = writeln!(
                plot.marks,
                r#"<line x1="{LEFT}" x2="{right}" y1="{y:.1}" y2="{y:.1}"/><text x="{}" y="{:.1}" text-anchor="end">{}</text>"#,
                LEFT - 6.0,
                y + 4.0,
                Text(label)
            );
        }
        plot
    }

    fn at(&self, across: f64, up: f64) -> (f64, f64) {
        (LEFT + across.clamp(0.0, 1.0) * WIDTH, TOP + (1.0 - up) * self.height)
    }

    pub fn block(&mut self, across: [f64; 2], up: [f64; 2], strength: f64, tip: &str) {
        let ((x, y), (right, bottom)) = (self.at(across[0], up[1]), self.at(across[1], up[0]));
        let (width, height) = ((right - x).max(0.5), bottom - y);
        let _ = writeln!(
            self.marks,
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" opacity="{strength:.2}"><title>{}</title></rect>"#,
            Text(tip)
        );
    }

    /// A coloured box, with as much of its label as fits.
    pub fn labelled_block(
        &mut self,
        across: [f64; 2],
        up: [f64; 2],
        paint: Paint,
        label: &str,
        tip: &str,
    ) {
        const LETTER_WIDTH: f64 = 7.0;
        let ((x, y), (right, bottom)) = (self.at(across[0], up[1]), self.at(across[1], up[0]));
        let (width, height) = ((right - x - 0.5).max(0.5), bottom - y - 1.0);
        let _ = write!(
            self.marks,
            r#"<g><title>{}</title><rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" opacity="{:.2}" style="--c:var(--c{})"/>"#,
            Text(tip),
            paint.strength,
            paint.colour
        );
        let room = ((width - 4.0) / LETTER_WIDTH) as usize;
        if room >= 3 {
            // The end of a path says more than its start.
            let excess = label.chars().count().saturating_sub(room);
            let shown = if excess == 0 {
                label.into()
            } else {
                format!("…{}", String::from_iter(label.chars().skip(excess + 1)))
            };
            let _ = write!(
                self.marks,
                r#"<text class="in" x="{:.1}" y="{:.1}">{}</text>"#,
                x + 3.0,
                y + height / 2.0 + 4.0,
                Text(&shown)
            );
        }
        self.marks.push_str("</g>\n");
    }

    pub fn dot(&mut self, across: f64, up: f64, colour: usize, tip: &str) {
        let (x, y) = self.at(across, up);
        let _ = writeln!(
            self.marks,
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.5" opacity=".7" style="--c:var(--c{colour})"><title>{}</title></circle>"#,
            Text(tip)
        );
    }

    pub fn curve(&mut self, points: impl Iterator<Item = (f64, f64)>, colour: usize, tip: &str) {
        let points: String = points
            .map(|(across, up)| self.at(across, up))
            .map(|(x, y)| format!("{x:.1},{y:.1} "))
            .collect();
        let _ = writeln!(
            self.marks,
            r#"<polyline points="{points}" style="--c:var(--c{colour})"><title>{}</title></polyline>"#,
            Text(tip)
        );
    }

    /// `legend` has each colour's meaning.
    pub fn finish(self, out: &mut String, caption: &str, legend: &[(usize, String)]) {
        let keys: String = legend
            .iter()
            .map(|(colour, label)| {
                format!(r#" <span style="--c:var(--c{colour})">{}</span>"#, Text(label))
            })
            .collect();
        let (caption, height) = (Text(caption), self.height + TOP + 22.0);
        let _ = writeln!(
            out,
            "<figure><figcaption>{caption}{keys}</figcaption>\n<svg viewBox=\"0 0 900 {height}\" role=\"img\" aria-label=\"{caption}\">\n{}</svg></figure>",
            self.marks
        );
    }
}

/// Both axes are logarithmic, so that a tail of a few calls shows beside a peak of millions.
pub fn histogram(out: &mut String, times: &Times, noun: &str) {
    const BARS: usize = 120;
    let lengths = Decades::around(times.min_ns, times.max_ns);
    let bins = lengths.bins(times, BARS);
    let counts = Decades(-0.3, Decades::around(1, bins.values().copied().max().unwrap_or(1)).1);
    let mut plot = Plot::new(
        130.0,
        &lengths.durations(),
        &counts
            .ticks(|count| Count(count).to_string())
            .into_iter()
            .filter(|(_, label)| label.starts_with('1'))
            .collect(),
    );
    for (index, count) in bins {
        let (edges, range) = lengths.bin(index, BARS);
        plot.block(edges, [0.0, counts.place(count)], 1.0, &format!("{range}: {}", Count(count)));
    }
    plot.finish(out, &format!("Histogram: {noun} by duration"), &[]);
}
