//! A table of counts and percentiles.

use super::{Safe, WIDTH, counted};
use flat::__private::{Count, Nanos};
use flat_latency::report::{Figures, Group, Times};
use std::fmt::Write;

pub const MAX_GROUPS: usize = 20;
const TIME_COLUMNS: [&str; 6] = ["p50", "p90", "p99", "p99.9", "max", "total"];
const TIME_WIDTH: usize = 8;

pub struct Table<'a> {
    pub out: &'a mut String,
    name_width: usize,
    count_width: usize,
}

impl<'a> Table<'a> {
    /// Writes the heading. `figures` are the largest that it will hold.
    pub fn new<'b>(
        out: &'a mut String,
        heading: &str,
        figures: impl Iterator<Item = &'b Figures>,
    ) -> Self {
        let counts = figures.map(|figures| {
            figures.times.count.max(figures.failed).max(figures.unwound).max(figures.unfinished)
        });
        Self::for_counts(out, heading, counts)
    }

    pub fn for_counts(
        out: &'a mut String,
        heading: &str,
        counts: impl Iterator<Item = u64>,
    ) -> Self {
        let count_width = Count(counts.max().unwrap_or(0)).to_string().len().max("count".len()) + 1;
        let mut table = Self {
            out,
            name_width: WIDTH - count_width - TIME_COLUMNS.len() * TIME_WIDTH,
            count_width,
        };
        table.line(heading, "count", &TIME_COLUMNS.map(String::from));
        table
    }

    pub fn groups(&mut self, groups: &[Group]) {
        for group in groups.iter().take(MAX_GROUPS) {
            self.figures("  ", &group_label(&group.key, group.name.as_deref()), &group.figures);
        }
        more(self.out, groups.len(), MAX_GROUPS, "group");
    }

    /// A name that is too long gets a line of its own, so that no name is ever cut.
    pub fn line(&mut self, name: &str, count: &str, times: &[String]) {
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

    pub fn times(&mut self, name: &str, count: u64, times: Option<&Times>) {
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

    pub fn figures(&mut self, indent: &str, name: &str, figures: &Figures) {
        self.times(&format!("{indent}{name}"), figures.times.count, Some(&figures.times));
        for (fate, count, times) in [
            ("failed", figures.failed, &figures.failed_times),
            ("unwound", figures.unwound, &figures.unwound_times),
        ] {
            if count > 0 {
                self.times(&format!("{indent}  + {fate}"), count, times.as_ref());
            }
        }
        let running =
            figures.running.map_or((0, 0), |running| (running.running, running.oldest_running_ns));
        for (state, (count, age)) in [
            ("unfinished", (figures.unfinished, figures.oldest_unfinished_ns)),
            ("running", running),
        ] {
            if count > 0 {
                // A call that may have ended unseen has no age.
                let note = if age == 0 {
                    "  for an unknown time".into()
                } else {
                    format!("  the oldest for {}", Nanos(age))
                };
                self.line(&format!("{indent}  + {state}"), &Count(count).to_string(), &[note]);
            }
        }
    }
}

pub fn compact(nanos: u64) -> String {
    Nanos(nanos).to_string().replace(' ', "")
}

pub fn group_label(key: &str, name: Option<&str>) -> String {
    let key = if key.is_empty() { "\"\"" } else { key };
    name.map_or_else(|| key.to_owned(), |name| format!("{key} {name}"))
}

/// Says how many of `all` were not shown.
pub fn more(out: &mut String, all: usize, shown: usize, noun: &str) {
    if all > shown {
        let _ = writeln!(
            out,
            "  and {}, which --json lists",
            counted((all - shown) as u64, &format!("more {noun}"))
        );
    }
}
