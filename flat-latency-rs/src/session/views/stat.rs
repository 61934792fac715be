//! The `stat` view: events that are sampled, beside counters that are only read.

use super::too_many_keys;
use crate::analysis::{EventCounter as Samples, Grouping};
use crate::model::error::Result;
use crate::model::phrases::some_of;
use crate::model::purpose::Purpose;
use crate::os::counters::TargetCounter;
use crate::os::sys;
use crate::os::sys::perf::Counted;
use crate::plan::{Counting, PlannedProbe};
use crate::results::report::Coverage;
use crate::results::stat::{Counts, EventCount, GroupCount};
use crate::session::perf_run::PerfRun;
use crate::session::period::Period;
use crate::session::reader::LONGEST_SLEEP;
use crate::session::start::Parts;
use crate::session::{Ending, Run};
use std::time::Duration;

struct Line {
    probe: usize,
    /// With nothing counted.
    blank: EventCount,
    source: Source,
}

enum Source {
    Samples,
    /// With what it read at the start and the end of the period.
    Total(TargetCounter, Counted, Counted),
    None,
}

struct Counter {
    perf: Option<PerfRun<Samples>>,
    lines: Vec<Line>,
    period: Period,
    has_gate: bool,
    reported_openings: u64,
}

pub(in crate::session) fn build(mut parts: Parts) -> Result<Box<dyn Run<Counts>>> {
    let (period, scope, options) = (Period::new(&mut parts), parts.scope, parts.options);
    let measured = parts
        .plan
        .probes
        .iter()
        .enumerate()
        .filter(|(_, probe)| probe.purpose == Purpose::Measured);
    let lines = measured
        .map(|(index, probe)| Line::open(index, probe, &parts))
        .collect::<Result<Vec<_>>>()?;
    let perf = parts.plan.needs_perf().then(|| {
        PerfRun::attach(parts, |start| {
            let read =
                start.plan.counted.iter().filter(|(.., counting)| *counting == Counting::AtSamples);
            Samples::new(
                start.rules.len(),
                read.map(|(probe, ..)| *probe).collect(),
                Grouping::new(options.by.clone()),
            )
        })
    });
    let perf = perf.transpose()?;
    let period = period.starting(perf.as_ref().map_or_else(sys::now, |perf| perf.start));
    for line in lines.iter().filter(|_| !scope.is_before_exec()) {
        if let Source::Total(total, ..) = &line.source {
            total.enable()?;
        }
    }
    Ok(Box::new(Counter {
        perf,
        lines,
        period,
        has_gate: !options.gate.is_always_open(),
        reported_openings: 0,
    }))
}

impl Line {
    fn open(index: usize, probe: &PlannedProbe, parts: &Parts) -> Result<Self> {
        let counted = parts.plan.counted.iter().find(|(known, ..)| *known == index);
        let total = |counter| {
            TargetCounter::open(counter, parts.scope, parts.waker.tid)
                .map(|total| Source::Total(total, Counted::default(), Counted::default()))
        };
        let (source, unavailable) = match counted {
            None | Some((.., Counting::AtSamples)) => (Source::Samples, None),
            Some((_, counter, Counting::Total)) => (total(*counter)?, None),
            Some((_, counter, Counting::Unsplit(reason))) => {
                (total(*counter)?, Some(reason.to_string()))
            }
            Some((.., Counting::Unavailable(reason))) => (Source::None, Some(reason.clone())),
        };
        let blank = EventCount {
            name: probe.name.clone(),
            kind: probe.kind,
            count: None,
            total: None,
            per_opening: None,
            unit: counted.is_some_and(|(_, counter, _)| counter.is_clock()).then(|| "ns".into()),
            unavailable,
            counted_percent: None,
            groups: Vec::new(),
        };
        Ok(Self { probe: index, blank, source })
    }

    fn end_period(&mut self) {
        if let Source::Total(total, start, end) = &mut self.source {
            *start = std::mem::replace(end, total.read());
        }
    }

    fn count(
        &self,
        samples: Option<&mut Samples>,
        has_gate: bool,
        coverage: &mut Coverage,
    ) -> EventCount {
        let mut event = self.blank.clone();
        match (&self.source, samples) {
            (Source::Total(total, start, end), _) => {
                let Counted { value, enabled, running } = end.since(*start);
                if running == 0 && enabled > 0 {
                    event.unavailable =
                        Some("the CPU never had a counter free for it: name fewer".into());
                    return event;
                }
                let share = if running < enabled { running as f64 / enabled as f64 } else { 1.0 };
                event.counted_percent = (share < 0.9995).then(|| (share * 1000.0).round() / 10.0);
                event.total = Some(if event.counted_percent.is_some() {
                    (value as f64 / share) as u64
                } else {
                    value
                });
                event.count = event.total.filter(|_| !has_gate);
                if total.has_children {
                    coverage.warnings.push(format!(
                        "{} includes child processes, which this kernel cannot leave out of a count: use Linux 5.13 or later, or -t",
                        event.name
                    ));
                }
                coverage.warnings.extend(total.may_lack_threads().then(|| {
                    format!(
                        "{} may lack threads that started while it was being attached",
                        event.name
                    )
                }));
            }
            (Source::Samples, Some(samples)) => {
                let groups = &mut samples.probes[self.probe];
                let active = groups.all.iter().filter(|group| group.figures.total > 0);
                event.groups.extend(active.map(|group| GroupCount {
                    key: group.key.clone(),
                    name: group.name.text(),
                    count: group.figures.gated,
                    total: group.figures.total,
                }));
                event.groups.sort_by_key(|group| std::cmp::Reverse((group.count, group.total)));
                event.count = Some(event.groups.iter().map(|group| group.count).sum());
                event.total = Some(event.groups.iter().map(|group| group.total).sum());
                event.groups.retain(|_| coverage.by.is_some());
                coverage.warnings.extend(groups.has_overflowed.then(|| too_many_keys(&event.name)));
                groups.clear();
            }
            _ => {}
        }
        event
    }
}

impl Run<Counts> for Counter {
    fn summary(&self) -> String {
        some_of(&Vec::from_iter(self.lines.iter().map(|line| &line.blank.name))) + " (perf engine)"
    }

    fn poll(&mut self) -> Duration {
        self.perf.as_mut().map_or(LONGEST_SLEEP, PerfRun::poll)
    }

    fn report(&mut self, ending: Ending) -> Counts {
        self.lines.iter_mut().for_each(Line::end_period);
        let now = sys::now();
        let mut coverage = self.period.next(now);
        let mut openings = 0;
        if let Some(perf) = &mut self.perf {
            perf.cover(now, ending, &mut coverage);
            self.lines.retain(|line| perf.measured().any(|(probe, _)| probe == line.probe));
            let all = perf.calls.analysis.openings;
            openings = all - std::mem::replace(&mut self.reported_openings, all);
        }
        let count = |line: &Line| {
            let mut event =
                line.count(self.perf.as_mut().map(PerfRun::analysis), self.has_gate, &mut coverage);
            event.per_opening = event
                .count
                .filter(|_| self.has_gate && openings > 0)
                .map(|count| count as f64 / openings as f64);
            event
        };
        let events = self.lines.iter().map(count).collect();
        Counts { coverage, openings: self.has_gate.then_some(openings), events }
    }
}
