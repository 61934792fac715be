//! A flame graph of a probe's slow calls, and one of its typical calls.

use super::plot::{Paint, Plot};
use crate::profiles::{Times, stacks_of};
use flat::__private::Nanos;
use flat_latency::causes::Profile;
use std::collections::BTreeMap;

const ROW_HEIGHT: f64 = 18.0;
/// A narrower box would be less than a pixel wide.
const NARROWEST: f64 = 0.001;
const MAX_DEPTH: usize = 200;
const EXTRA: usize = 3;
const USUAL: usize = 0;

#[derive(Default)]
struct Node {
    times: Times,
    callees: BTreeMap<String, Node>,
}

struct Placed<'a> {
    name: &'a str,
    times: Times,
    across: [f64; 2],
    depth: usize,
}

impl Node {
    /// `width_of` gives the share of the whole picture.
    fn place<'a>(
        &'a self,
        mut left: f64,
        depth: usize,
        width_of: &dyn Fn(Times) -> f64,
        all: &mut Vec<Placed<'a>>,
    ) {
        for (name, callee) in &self.callees {
            let width = width_of(callee.times);
            if width >= NARROWEST {
                all.push(Placed { name, times: callee.times, across: [left, left + width], depth });
                callee.place(left, depth + 1, width_of, all);
            }
            left += width;
        }
    }
}

pub fn draw(out: &mut String, probe: &str, profile: &Profile, slow_calls: u64) {
    let mut root = Node::default();
    for (frames, times) in stacks_of(probe, profile) {
        root.times.add(times);
        let mut node = &mut root;
        // Of the frames of libraries, only those that the program calls are drawn.
        let is_shown = |index: &usize| {
            !frames[*index].is_library || *index == 0 || !frames[index - 1].is_library
        };
        for index in (0..frames.len()).filter(is_shown).take(MAX_DEPTH) {
            node = node.callees.entry(frames[index].function.clone()).or_default();
            node.times.add(times);
        }
    }
    let legend = [(EXTRA, "mostly in slow calls".into()), (USUAL, "in typical calls too".into())];
    let slow = |times: Times| times.slow as f64 / root.times.slow.max(1) as f64;
    graph(out, &root, &slow, slow_calls, "Flame graph of the slow calls", &legend);
    let typical = |times: Times| times.typical as f64 / root.times.typical.max(1) as f64;
    graph(out, &root, &typical, slow_calls, "Flame graph of the typical calls", &[]);
}

fn graph(
    out: &mut String,
    root: &Node,
    width_of: &dyn Fn(Times) -> f64,
    slow_calls: u64,
    caption: &str,
    legend: &[(usize, String)],
) {
    let mut boxes = Vec::new();
    root.place(0.0, 0, width_of, &mut boxes);
    let Some(rows) = boxes.iter().map(|placed| placed.depth + 1).max() else { return };
    let mut plot = Plot::new(rows as f64 * ROW_HEIGHT, &Vec::new(), &Vec::new());
    for Placed { name, times, across, depth } in boxes {
        let extra = 1.0 - times.typical as f64 / times.slow.max(1) as f64;
        let paint = if extra > 0.5 && !legend.is_empty() {
            Paint { colour: EXTRA, strength: 0.6 * extra }
        } else {
            Paint { colour: USUAL, strength: 0.4 }
        };
        let [slow, typical] =
            [times.slow, times.typical].map(|nanos| Nanos(nanos / slow_calls.max(1)));
        let tip = format!("{name}: {slow} of a slow call, {typical} of a typical one");
        plot.labelled_block(
            across,
            [depth, depth + 1].map(|edge| edge as f64 / rows as f64),
            paint,
            name,
            &tip,
        );
    }
    plot.finish(out, caption, legend);
}
