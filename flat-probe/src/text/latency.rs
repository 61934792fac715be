//! Draws a latency report: a table, then a histogram for each of the busiest probes.

use super::{Safe, WIDTH, counted, paragraph};
use flat::__private::{Bucket, Chart, Count, Nanos, Scale};
use flat_latency::report::{Figures, Group, Kind, ProbeReport, Report, Times};
use std::fmt::Write;

const MAX_HISTOGRAMS: usize = 10;
const MAX_GROUPS: usize = 20;
/// Up to this many probes without a call keep their line of the table.
const MAX_IDLE_LINES: usize = 5;
const TIME_COLUMNS: [&str; 6] = ["p50", "p90", "p99", "p99.9", "max", "total"];
const TIME_WIDTH: usize = 8;

pub fn draw(report: &Report, scale: Scale) -> String {
    let mut out = String::new();
    let overhead = match report.overhead_percent {
        ..0.1 => "under 0.1%".into(),
        percent => format!("about {percent:.1}%"),
    };
    let (duration, lost) = (Nanos(report.duration_ns), counted(report.lost_events, "event"));
    let _ = writeln!(
        out,
        "Measured for {duration}; {lost} lost; probing cost the target {overhead}.\n"
    );

    let mut probes: Vec<_> = report.probes.iter().collect();
    probes.sort_by_key(|probe| {
        (is_idle(&probe.figures), std::cmp::Reverse(probe.figures.times.total_ns))
    });
    let active = probes.iter().filter(|probe| !is_idle(&probe.figures)).count();
    let idle = probes.len() - active;
    table(&mut out, report, &probes[..if idle > MAX_IDLE_LINES { active } else { probes.len() }]);
    if idle > MAX_IDLE_LINES {
        let _ = writeln!(
            out,
            "{} had no calls.",
            counted(idle as u64, if active > 0 { "more probe" } else { "probe" })
        );
    }

    for probe in probes.iter().take(active.min(MAX_HISTOGRAMS)) {
        detail(&mut out, report, probe, scale);
    }
    if active > MAX_HISTOGRAMS {
        let _ = writeln!(
            out,
            "\nHistograms are drawn for the {MAX_HISTOGRAMS} greatest totals; --json has them all."
        );
    }
    for (index, warning) in report.warnings.iter().enumerate() {
        out.push_str(if index == 0 { "\n" } else { "" });
        paragraph(&mut out, "warning: ", warning);
    }
    out
}

fn is_idle(figures: &Figures) -> bool {
    figures.times.count + figures.unwound + figures.unfinished == 0 && figures.running.is_none()
}

/// The name, and the file too if another probe has the same name.
fn title(report: &Report, probe: &ProbeReport) -> String {
    let namesakes = || report.probes.iter().filter(|other| other.name == probe.name);
    let file = probe.file.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    match namesakes().count() {
        1 => probe.name.clone(),
        _ if namesakes().any(|other| other.kind != probe.kind) => {
            format!("{} ({})", probe.name, probe.kind)
        }
        _ if probe.kind == Kind::Sdt => {
            format!("{} by {}", probe.name, probe.paired_by.as_deref().unwrap_or("thread"))
        }
        _ => format!("{file}:{}", probe.name),
    }
}

struct Table<'a> {
    out: &'a mut String,
    name_width: usize,
    count_width: usize,
}

impl Table<'_> {
    /// A name that is too long gets a line of its own, so that no name is ever cut.
    fn line(&mut self, name: &str, count: &str, times: &[String]) {
        let Self { name_width, count_width, .. } = *self;
        let mut name = Safe(name).to_string();
        if name.chars().count() + count.len() >= name_width + count_width {
            let _ = writeln!(self.out, "{}", std::mem::take(&mut name));
        }
        let _ = write!(
            self.out,
            "{name}{count:>width$}",
            width = name_width + count_width - name.chars().count()
        );
        self.out.extend(times.iter().map(|time| format!("{time:>TIME_WIDTH$}")));
        self.out.push('\n');
    }

    fn times(&mut self, name: &str, count: u64, times: Option<&Times>) {
        let columns = match times.filter(|times| times.count > 0) {
            Some(times) => [
                times.p50_ns,
                times.p90_ns,
                times.p99_ns,
                times.p999_ns,
                times.max_ns,
                times.total_ns,
            ]
            .map(compact),
            None => TIME_COLUMNS.map(|_| "-".into()),
        };
        self.line(name, &Count(count).to_string(), &columns);
    }

    fn figures(&mut self, indent: &str, name: &str, figures: &Figures) {
        self.times(&format!("{indent}{name}"), figures.times.count, Some(&figures.times));
        if figures.unwound > 0 {
            self.times(
                &format!("{indent}  + unwound"),
                figures.unwound,
                figures.unwound_times.as_ref(),
            );
        }
        let running =
            figures.running.map_or((0, 0), |running| (running.running, running.oldest_running_ns));
        for (state, (count, age)) in [
            ("unfinished", (figures.unfinished, figures.oldest_unfinished_ns)),
            ("running", running),
        ] {
            if count > 0 {
                self.line(
                    &format!("{indent}  + {state}"),
                    &Count(count).to_string(),
                    &[format!("  the oldest for {}", Nanos(age))],
                );
            }
        }
    }
}

fn compact(nanos: u64) -> String {
    Nanos(nanos).to_string().replace(' ', "")
}

fn group_label(group: &Group) -> String {
    let key = if group.key.is_empty() { "\"\"" } else { &group.key };
    group.name.as_ref().map_or_else(|| key.to_owned(), |name| format!("{key} {name}"))
}

fn table(out: &mut String, report: &Report, probes: &[&ProbeReport]) {
    let counts = probes.iter().map(|probe| {
        probe.figures.times.count.max(probe.figures.unwound).max(probe.figures.unfinished)
    });
    let count_width = Count(counts.max().unwrap_or(0)).to_string().len().max("count".len()) + 1;
    let mut table = Table {
        out,
        name_width: WIDTH - count_width - TIME_COLUMNS.len() * TIME_WIDTH,
        count_width,
    };
    let heading = report.by.as_ref().map_or("probe".into(), |by| format!("probe, by {by}"));
    table.line(&heading, "count", &TIME_COLUMNS.map(String::from));
    for probe in probes {
        let mark = if probe.near_floor { " ~" } else { "" };
        table.figures("", &(title(report, probe) + mark), &probe.figures);
        probe
            .groups
            .iter()
            .take(MAX_GROUPS)
            .for_each(|group| table.figures("  ", &group_label(group), &group.figures));
        if let Some(more @ 1..) = probe.groups.len().checked_sub(MAX_GROUPS) {
            let _ = writeln!(
                table.out,
                "  and {}, which --json lists",
                counted(more as u64, "more group")
            );
        }
    }
    if probes.iter().any(|probe| probe.near_floor) {
        out.push_str(
            "~ near the floor: much of this time is the probe's own, which is not subtracted\n",
        );
    }
}

fn detail(out: &mut String, report: &Report, probe: &ProbeReport, scale: Scale) {
    let ProbeReport { kind, engine, figures, .. } = probe;
    out.push('\n');
    paragraph(
        out,
        "",
        &format!(
            "{} ({kind}, {engine} engine, floor {})",
            title(report, probe),
            Nanos(probe.floor_ns)
        ),
    );
    let mut facts = counted(figures.times.count, "call");
    if figures.times.count > 0 {
        let _ = write!(
            facts,
            ", min {}, mean {}",
            Nanos(figures.times.min_ns),
            Nanos(figures.times.mean_ns)
        );
    }
    let _ = write!(
        facts,
        "; {} unwound, {} unfinished",
        Count(figures.unwound),
        Count(figures.unfinished)
    );
    paragraph(out, "  ", &facts);
    if let Some(reason) = &probe.engine_reason {
        paragraph(out, "  ", &format!("on the perf engine because {reason}"));
    }
    if let Some(polls) = figures.polls.filter(|polls| polls.polls > 0) {
        let (busy, longest) = (Nanos(polls.busy_ns), Nanos(polls.longest_poll_ns));
        paragraph(
            out,
            "  ",
            &format!(
                "a future: busy for {busy} in {}, the longest {longest}",
                counted(polls.polls, "poll")
            ),
        );
    }
    let buckets: Vec<_> = figures
        .times
        .buckets
        .iter()
        .map(|&[low, high, count]| Bucket { low, high, count })
        .collect();
    let _ = write!(out, "{}", Chart { buckets: &buckets, scale });
}
