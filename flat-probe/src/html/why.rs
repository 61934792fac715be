//! The pictures of `why`: flame graphs, a heat map, and a timeline of each slowest call.

use super::flame;
use super::plot::{Decades, Paint, Plot, time_ticks};
use flat::__private::{Count, Nanos};
use flat_latency::causes::HeatMap;
use flat_latency::explain::{Explanation, Reason, SlowCall};
use flat_latency::report::ProbeReport;

/// The place of each is its colour.
const STATES: [Reason; 4] =
    [Reason::Running, Reason::Preempted, Reason::Suspended, Reason::Blocked];

pub fn draw(out: &mut String, probe: &ProbeReport, explanation: &Explanation) {
    let Some(why) = &explanation.why else { return };
    flame::draw(out, &probe.name, &why.profile, explanation.slow.calls);
    heat_map(out, &why.heat_map);
    for call in explanation.slowest.iter().filter(|call| !call.timeline.is_empty()) {
        timeline(out, call);
    }
}

fn heat_map(out: &mut String, map: &HeatMap) {
    let cells = || map.steps.iter().flatten();
    let Some(most) = cells().map(|[.., count]| *count as f64).reduce(f64::max) else { return };
    let [least, longest] = [cells().map(|it| it[0]).min(), cells().map(|it| it[1]).max()]
        .map(Option::unwrap_or_default);
    let (lengths, steps) = (Decades::around(least, longest), map.steps.len());
    let mut plot = Plot::new(
        160.0,
        &time_ticks(map.step_ns.saturating_mul(steps as u64)),
        &lengths.durations(),
    );
    for (index, step) in map.steps.iter().enumerate() {
        let start = Nanos(map.step_ns.saturating_mul(index as u64).saturating_add(map.at_ns));
        for &[low, high, count] in step {
            plot.block(
                [index, index + 1].map(|edge| edge as f64 / steps as f64),
                [low, high].map(|edge| lengths.place(edge)),
                0.3 + 0.7 * libm::log(count.max(1) as f64) / libm::log(most).max(1.0),
                &format!(
                    "{start} into the run, {} to {}: {}",
                    Nanos(low),
                    Nanos(high),
                    Count(count)
                ),
            );
        }
    }
    plot.finish(
        out,
        "Heat map: durations over time, from the first call; a stronger colour is more calls",
        &[],
    );
}

/// The upper row has the states, and the lower one the innermost functions.
fn timeline(out: &mut String, call: &SlowCall) {
    let length = call.split.mean_ns.max(1);
    let mut plot = Plot::new(40.0, &time_ticks(length), &Vec::new());
    for stretch in &call.timeline {
        let end = stretch.offset_ns.saturating_add(stretch.duration_ns);
        let across = [stretch.offset_ns, end].map(|time| time as f64 / length as f64);
        let colour = STATES.iter().position(|state| *state == stretch.state).unwrap_or(0);
        let wait = stretch.wait.as_ref().map(|wait| format!(": {wait}")).unwrap_or_default();
        let state = format!("{}{wait}", stretch.state);
        let tip = format!(
            "{state}, for {}: {}",
            Nanos(stretch.duration_ns),
            stretch.functions.join(" ← ")
        );
        plot.labelled_block(across, [0.5, 1.0], Paint { colour, strength: 0.6 }, &state, &tip);
        if let Some(function) = stretch.functions.first() {
            plot.labelled_block(
                across,
                [0.0, 0.5],
                Paint { colour, strength: 0.3 },
                function,
                &tip,
            );
        }
    }
    let caption = format!(
        "Timeline of a call of {}, {} into the run, on thread {}",
        Nanos(length),
        Nanos(call.at_ns),
        call.tid
    );
    let is_seen =
        |(_, state): &(usize, &Reason)| call.timeline.iter().any(|it| it.state == **state);
    let legend = STATES
        .iter()
        .enumerate()
        .filter(is_seen)
        .map(|(colour, state)| (colour, state.to_string()));
    plot.finish(out, &caption, &Vec::from_iter(legend));
}
