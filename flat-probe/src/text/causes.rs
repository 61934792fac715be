//! Draws the ranked causes of slow calls, each with its stacks.

use super::table::compact;
use super::{Safe, WIDTH, counted, paragraph};
use flat::__private::Nanos;
use flat_latency::causes::{Cause, Causes, Frame, Why};
use flat_latency::explain::Explanation;
use std::fmt::Write;

const MAX_FRAMES: usize = 10;
/// Later causes are shown without their stacks.
const CAUSES_WITH_STACKS: usize = 4;

pub fn draw(out: &mut String, explanation: &Explanation, why: &Why) {
    let Causes { causes, excess_ns, unexplained_ns, own_ns, samples, remark, .. } = &why.causes;
    out.push('\n');
    paragraph(out, "  ", &explanation.verdict);
    if causes.is_empty() {
        return;
    }
    for (index, cause) in causes.iter().enumerate() {
        out.push('\n');
        paragraph(out, &format!("  {}. {:3.0}%  ", index + 1, cause.share_percent), &cause.summary);
        let (calls, example) = (counted(cause.calls, "call"), cause.example);
        let facts = format!(
            "{} in {calls}, such as one of {} on thread {}, {} into the run",
            Nanos(cause.total_ns),
            Nanos(example.duration_ns),
            example.tid,
            Nanos(example.at_ns)
        );
        paragraph(out, &" ".repeat(11), &facts);
        if index < CAUSES_WITH_STACKS {
            stacks(out, 11, cause);
        }
    }
    out.push('\n');
    let percent = |nanos: u64| 100.0 * nanos as f64 / (*excess_ns).max(1) as f64;
    let mut closing = format!(
        "The {} had {}, and took {} more than typical ones. Of that, {:.0}% is unexplained",
        counted(explanation.slow.calls, "slow call"),
        counted(*samples, "sample"),
        Nanos(*excess_ns),
        percent(*unexplained_ns)
    );
    if percent(*own_ns) >= 1.0 {
        let _ = write!(closing, ", and for {:.0}% flat itself had their CPU", percent(*own_ns));
    }
    paragraph(
        out,
        "  ",
        format!("{closing}. {}", remark.as_deref().unwrap_or_default()).trim_end(),
    );
    if let Some(function) = &causes[0].function {
        paragraph(out, "  ", &format!("To look closer, time {function} next."));
    }
}

/// The causes of one call of a trace.
pub fn of_call(out: &mut String, indent: usize, causes: &Causes, has_stacks: bool) {
    for cause in &causes.causes {
        let (share, time) = (cause.share_percent, compact(cause.total_ns));
        let _ = writeln!(out, "{:indent$}why: {share:3.0}% ({time}) {}", "", Safe(&cause.summary));
        if has_stacks {
            stacks(out, indent + 5, cause);
        }
    }
    if let Some(remark) = &causes.remark {
        let _ = writeln!(out, "{:indent$}why: {}", "", Safe(remark));
    }
}

fn stacks(out: &mut String, indent: usize, cause: &Cause) {
    stack(out, indent, &cause.stack);
    if !cause.waker_stack.is_empty() {
        let _ = writeln!(out, "{:indent$}woken by a thread", "");
        stack(out, indent, &cause.waker_stack);
    }
}

/// Of the frames of libraries, only the one that the program has called is shown.
fn stack(out: &mut String, indent: usize, frames: &[Frame]) {
    let first_own = frames.iter().position(|frame| !frame.is_library).unwrap_or(0);
    let is_shown =
        |(index, frame): &(usize, &Frame)| !frame.is_library || index + 1 == first_own.max(1);
    let shown = Vec::from_iter(frames.iter().enumerate().filter(is_shown).map(|(_, frame)| frame));
    for (index, frame) in shown.iter().take(MAX_FRAMES).enumerate() {
        let word = if index == 0 { "at" } else { "from" };
        let mut line = format!("{:indent$}{word:>6} {}", "", Safe(&frame.function));
        let place = frame.short_place().filter(|_| !frame.is_library);
        let inlined = if frame.is_inlined { ", inlined" } else { "" };
        if let Some(place) = place.map(|place| format!(" ({}{inlined})", Safe(&place))) {
            if line.chars().count() + place.chars().count() > WIDTH {
                let _ = write!(line, "\n{:indent$}{:8}", "", "");
            }
            line += &place;
        }
        let _ = writeln!(out, "{line}");
    }
    if shown.len() > MAX_FRAMES {
        let _ = writeln!(
            out,
            "{:indent$}   and {}",
            "",
            counted((shown.len() - MAX_FRAMES) as u64, "more caller")
        );
    }
}
