//! What `top` shows, as lines of text: a table, and the selected probe's histogram or slowest calls.

use crate::text::table::{compact, group_label};
use crate::text::{self, Safe};
use flat::__private::{Count, Scale};
use flat_latency::Report;
use flat_latency::report::{Figures, SlowCall};
use std::collections::{HashMap, VecDeque};

const COLUMNS: [&str; 6] = ["probe", "calls/s", "p50", "p99", "max", "total"];
const COLUMN: usize = 9;
/// The intervals that a trend shows.
const TREND: usize = 12;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const KEYS: &str = "↑↓ select   ←→ sort   r reverse   c all so far";

#[derive(Clone, Copy)]
pub enum Key {
    Move(isize),
    Sort(isize),
    Reverse,
    Cumulate,
    SwitchDetail,
    Redraw,
    Quit,
}

pub struct Line {
    pub text: String,
    pub is_marked: bool,
}

/// A probe, or one group of it.
struct Row<'a> {
    name: String,
    figures: &'a Figures,
    near_floor: bool,
    slowest: Vec<&'a SlowCall>,
}

pub struct Board {
    latest: Option<Report>,
    /// Each row's latest p99s; 0 where it had no call.
    trends: HashMap<String, VecDeque<u64>>,
    /// The rows' names, in the order in which they were last drawn.
    order: Vec<String>,
    /// The selected row is kept by name, so that it stays selected as rows move.
    selected: Option<String>,
    column: usize,
    is_reversed: bool,
    is_cumulative: bool,
    /// Where slow calls are kept, they are shown unless this is set.
    prefers_histogram: bool,
    scale: Scale,
}

impl Board {
    pub fn new(scale: Scale) -> Self {
        Self {
            latest: None,
            trends: HashMap::new(),
            order: Vec::new(),
            selected: None,
            column: COLUMNS.len() - 1,
            is_reversed: false,
            is_cumulative: false,
            prefers_histogram: false,
            scale,
        }
    }

    pub fn add(&mut self, report: &Report) {
        self.trends.values_mut().for_each(|trend| trend.push_back(0));
        for Row { name, figures, .. } in rows(report) {
            let trend = self.trends.entry(name).or_insert_with(|| [0].into());
            if let Some(latest) = trend.back_mut() {
                *latest = figures.times.p99_ns;
            }
        }
        self.trends.retain(|_, trend| {
            trend.drain(..trend.len().saturating_sub(TREND));
            trend.iter().any(|p99| *p99 > 0)
        });
        self.latest = Some(report.clone());
    }

    /// Returns whether to go on.
    pub fn press(&mut self, key: Key) -> bool {
        match key {
            Key::Move(rows) => {
                let index = self.index().saturating_add_signed(rows);
                self.selected = self.order.get(index).or(self.order.last()).cloned();
            }
            Key::Sort(step) => {
                self.column =
                    (self.column as isize + step).rem_euclid(COLUMNS.len() as isize) as usize
            }
            Key::Reverse => self.is_reversed ^= true,
            Key::Cumulate => self.is_cumulative ^= true,
            Key::SwitchDetail => self.prefers_histogram ^= true,
            Key::Redraw => {}
            Key::Quit => return false,
        }
        true
    }

    fn index(&self) -> usize {
        self.order.iter().position(|name| Some(name) == self.selected.as_ref()).unwrap_or(0)
    }

    pub fn draw(&mut self, total: Option<&Report>, [width, height]: [usize; 2]) -> Vec<Line> {
        let plain = |text: &str| Line { text: text.into(), is_marked: false };
        let Some((latest, total)) = self.latest.as_ref().zip(total) else {
            return vec![plain("Measuring…")];
        };
        let report = if self.is_cumulative { total } else { latest };
        let mut rows = rows(report);
        rows.sort_by_cached_key(|Row { name, figures: Figures { times, .. }, .. }| {
            let figure = [0, times.count, times.p50_ns, times.p99_ns, times.max_ns, times.total_ns]
                [self.column];
            (std::cmp::Reverse(figure), name.clone())
        });
        if self.is_reversed {
            rows.reverse();
        }
        self.order = rows.iter().map(|row| row.name.clone()).collect();
        let selected = self.index();

        let span = if self.is_cumulative { "All so far" } else { "Latest" };
        let mut lines = vec![plain(&format!("{span}: {}", text::opening(report).trim()))];
        let warning = |warning: &String| plain(&format!("warning: {}", Safe(warning)));
        lines.extend(latest.warnings.iter().take(height / 12).map(warning));
        lines.push(Line { text: self.heading(width), is_marked: true });
        let shows_calls = report.slowest_limit.is_some() && !self.prefers_histogram;
        let detail = rows.get(selected).map_or(Vec::new(), |row| self.detail(row, shows_calls));
        let room = height.saturating_sub(lines.len() + 1);
        let shown = rows.len().min(room.saturating_sub(detail.len()).max(room.div_ceil(3)));
        for (index, row) in
            rows.iter().enumerate().skip((selected + 1).saturating_sub(shown)).take(shown)
        {
            lines.push(Line {
                text: self.row(row, report, index == selected, width),
                is_marked: index == selected,
            });
        }
        // The tail is what a latency is read for, so it is the fast end that gives way.
        let excess = if shows_calls { 0 } else { detail.len().saturating_sub(room - shown) };
        let kept = detail.iter().take(2).chain(detail.iter().skip(2 + excess));
        lines.extend(kept.take(room - shown).map(|text| plain(text)));
        lines.resize_with(height.saturating_sub(1).max(lines.len()), || plain(""));
        let switch = match report.slowest_limit {
            Some(_) if shows_calls => "   d histogram",
            Some(_) => "   d slowest",
            None => "",
        };
        lines.push(plain(&format!("{KEYS}{switch}   q quit")));
        lines
    }

    fn heading(&self, width: usize) -> String {
        let arrow = if self.is_reversed == (self.column == 0) { "↓" } else { "↑" };
        let titles = std::array::from_fn(|index| {
            format!("{}{}", if index == self.column { arrow } else { "" }, COLUMNS[index])
        });
        layout(' ', titles, "p99 trend", width)
    }

    fn row(&self, row: &Row, report: &Report, is_selected: bool, width: usize) -> String {
        let times = &row.figures.times;
        let time = |nanos| if times.count == 0 { "-".into() } else { compact(nanos) };
        let rate = text::fraction(times.count as f64 * 1e9 / report.duration_ns.max(1) as f64);
        let name = Safe(&row.name).to_string() + if row.near_floor { " ~" } else { "" };
        let trend = self.trends.get(&row.name).into_iter().flatten();
        let highest = u128::from(trend.clone().max().copied().unwrap_or(1));
        let bar = |p99: &u64| {
            if *p99 == 0 { ' ' } else { BARS[(u128::from(*p99) * 7 / highest) as usize] }
        };
        let cells = [
            name,
            rate,
            time(times.p50_ns),
            time(times.p99_ns),
            time(times.max_ns),
            time(times.total_ns),
        ];
        layout(
            if is_selected { '>' } else { ' ' },
            cells,
            &trend.map(bar).collect::<String>(),
            width,
        )
    }

    fn detail(&self, Row { name, figures, slowest, .. }: &Row, shows_calls: bool) -> Vec<String> {
        let running = figures.running.map(|running| {
            format!(
                ", {} running (up to {})",
                Count(running.running),
                compact(running.oldest_running_ns)
            )
        });
        let (calls, others) =
            (text::counted(figures.times.count, "call"), text::latency::other_fates(figures));
        let mut text =
            format!("\n{}: {calls}, {others}{}\n", Safe(name), running.unwrap_or_default());
        if shows_calls {
            text::slowest::draw(&mut text, slowest.iter().copied());
        } else {
            text::chart(&mut text, &figures.times, self.scale);
        }
        text.lines().map(str::to_owned).collect()
    }
}

fn rows(report: &Report) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for probe in &report.probes {
        let (name, near_floor) = (report.title(probe), probe.near_floor);
        for group in &probe.groups {
            let is_of_group = |call: &&SlowCall| call.group.as_ref() == Some(&group.key);
            rows.push(Row {
                name: format!("{name} [{}]", group_label(&group.key, group.name.as_deref())),
                figures: &group.figures,
                near_floor,
                slowest: probe.slowest.iter().filter(is_of_group).collect(),
            });
        }
        let slowest = probe.slowest.iter().collect();
        rows.push(Row { name, figures: &probe.figures, near_floor, slowest });
    }
    rows
}

/// A long name loses its start, since its end says most.
fn layout(mark: char, [name, figures @ ..]: [String; 6], trend: &str, width: usize) -> String {
    let room = width.saturating_sub(1 + figures.len() * COLUMN + 2 + TREND).max(12);
    let name = match name.chars().count().checked_sub(room + 1) {
        Some(excess) => std::iter::once('…').chain(name.chars().skip(excess + 2)).collect(),
        None => name,
    };
    format!(
        "{mark}{name:room$}{}  {trend:>TREND$}",
        figures.map(|figure| format!("{figure:>COLUMN$}")).concat()
    )
}
