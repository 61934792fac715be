//! Draws counts.

use super::table::{MAX_GROUPS, compact, group_label, more};
use super::{Safe, WIDTH, counted, fraction, opening, paragraph, warnings};
use flat::__private::Count;
use flat_latency::stat::{Counts, EventCount};
use std::fmt::Write;

const COLUMN: usize = 15;

pub fn draw(counts: &Counts) -> String {
    let mut out = opening(&counts.coverage);
    if let Some(openings) = counts.openings {
        let _ = writeln!(out, "The gate opened {}.\n", counted(openings, "time"));
    }
    let has_gate = counts.openings.is_some();
    let line = |out: &mut String, name: &str, columns: [String; 3]| {
        let columns = &columns[..if has_gate { 3 } else { 1 }];
        let (mut name, width) = (Safe(name).to_string(), WIDTH - 3 * COLUMN);
        if name.chars().count() > width {
            let _ = writeln!(out, "{}", std::mem::take(&mut name));
        }
        let line = columns
            .iter()
            .fold(format!("{name:width$}"), |line, column| format!("{line}{column:>COLUMN$}"));
        let _ = writeln!(out, "{}", line.trim_end());
    };
    let heading =
        counts.coverage.by.as_ref().map_or("event".into(), |by| format!("event, by {by}"));
    line(
        &mut out,
        &heading,
        [if has_gate { "gate open" } else { "count" }, "total", "per opening"].map(String::from),
    );
    for event in &counts.events {
        let per_opening = event
            .per_opening
            .map(|mean| if event.unit.is_some() { compact(mean as u64) } else { fraction(mean) });
        line(
            &mut out,
            &event.name,
            [
                amount(event, event.count),
                amount(event, event.total),
                per_opening.unwrap_or("-".into()),
            ],
        );
        if let Some(reason) = &event.unavailable {
            paragraph(&mut out, "  not counted: ", reason);
        }
        if let Some(percent) = event.counted_percent {
            let _ =
                writeln!(out, "  an estimate: it had the CPU's counter for {percent}% of the time");
        }
        for group in event.groups.iter().take(MAX_GROUPS) {
            let label = format!("  {}", group_label(&group.key, group.name.as_deref()));
            line(
                &mut out,
                &label,
                [amount(event, Some(group.count)), amount(event, Some(group.total)), String::new()],
            );
        }
        more(&mut out, event.groups.len(), MAX_GROUPS, "group");
    }
    warnings::draw(&mut out, &counts.coverage.warnings);
    out
}

fn amount(event: &EventCount, count: Option<u64>) -> String {
    count.map_or("-".into(), |count| {
        if event.unit.is_some() { compact(count) } else { Count(count).to_string() }
    })
}
