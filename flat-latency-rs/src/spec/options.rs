//! Everything that a measurement was asked for.

use super::pattern::Pattern;
use super::{Arg, By, Filter, Gate, Point, Probe, ReturnProbe};
use crate::model::error::{Error, Result};
use crate::model::kind::Engine;
use crate::model::purpose::Purpose;
use std::time::Duration;

const SLOWEST_WITHOUT_CAUSES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum ViewKind {
    #[default]
    Latency,
    Count,
    Trace,
    Stat,
    Locks,
}

impl ViewKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Latency => "latency",
            Self::Count => "count",
            Self::Trace => "trace",
            Self::Stat => "stat",
            Self::Locks => "locks",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub view: ViewKind,
    pub probes: Vec<Probe>,
    pub events: Vec<Point>,
    pub gate: Gate,
    /// The globs of the names to leave out.
    pub excepted: Vec<String>,
    /// One of these at most is for every probe. The others are arguments that name theirs.
    pub groupings: Vec<By>,
    pub filters: Vec<Filter>,
    pub shown: Vec<Arg>,
    pub engine: Option<Engine>,
    pub return_probe: ReturnProbe,
    pub buffer_size: Option<usize>,
    pub max_overhead: Option<f64>,
    pub slower_than: Option<Duration>,
    /// How many callers to show.
    pub stack: usize,
    pub explains: bool,
    /// Whether calls are explained by their stacks, rather than by every system call in them.
    pub finds_causes: bool,
    /// How many of each probe's slowest calls to keep.
    pub slowest: usize,
}

/// The arguments that are asked of one probe.
#[derive(Clone, Debug, Default)]
pub(crate) struct WantedArguments {
    pub group: Option<Arg>,
    pub filters: Vec<Filter>,
    pub shown: Vec<Arg>,
}

impl WantedArguments {
    pub fn all(&self) -> impl Iterator<Item = &Arg> {
        self.group.iter().chain(self.filters.iter().map(|filter| &filter.arg)).chain(&self.shown)
    }
}

impl Options {
    /// Refuses what could never give a result.
    pub fn check(&self) -> Result<()> {
        let mistake = match self.view {
            ViewKind::Stat if self.events.is_empty() => {
                "there is nothing to count: name events with -e"
            }
            ViewKind::Locks if self.reads_arguments() => {
                "a wait has no arguments: group --by process, thread or cpu"
            }
            ViewKind::Count if self.arguments().any(Arg::is_result) => {
                "--count sees only the beginning of a call, which has no ret"
            }
            ViewKind::Latency if self.slowest == 0 && !self.shown.is_empty() => {
                "--show names the arguments of the slowest calls: add --slowest N, or use `trace`"
            }
            _ if self.groupings.len() > self.grouped_arguments().count().max(1) => {
                "a run is split either by process, thread or cpu, or by arguments"
            }
            _ if !self.gate.starts_on() && self.gate.on.is_empty() => {
                "a gate that starts off needs an --on event to open it"
            }
            _ => return Ok(()),
        };
        Err(Error::Usage(mistake.into()))
    }

    /// The most that can be had without the kernel's help.
    pub fn without_causes(&self) -> Self {
        let mut options = Self { explains: false, finds_causes: false, ..self.clone() };
        if self.view == ViewKind::Latency {
            options.slower_than = None;
            options.slowest = if self.slowest > 0 { self.slowest } else { SLOWEST_WITHOUT_CAUSES };
        }
        options
    }

    /// The overhead above which probes are detached. A search for causes samples less instead.
    pub fn detaches_above(&self) -> Option<f64> {
        self.max_overhead.filter(|_| !self.finds_causes)
    }

    /// It replaces any other for the same probes.
    pub fn add_grouping(&mut self, by: By) {
        let probe_of = |by: &By| if let By::Arg(arg) = by { arg.probe.clone() } else { None };
        self.groupings.retain(|known| probe_of(known) != probe_of(&by));
        self.groupings.push(by);
    }

    /// Where there are several, each is an argument, and the plan says which a probe has.
    pub fn by(&self) -> Option<By> {
        self.groupings.first().cloned()
    }

    /// What a result says that it is split by.
    pub fn by_label(&self) -> Option<String> {
        let labels = Vec::from_iter(self.groupings.iter().map(By::to_string));
        (!labels.is_empty()).then(|| labels.join(", "))
    }

    pub fn grouped_arguments(&self) -> impl Iterator<Item = &Arg> {
        self.groupings.iter().filter_map(|by| if let By::Arg(arg) = by { Some(arg) } else { None })
    }

    /// Every argument that is named.
    pub fn arguments(&self) -> impl Iterator<Item = &Arg> {
        let filtered = self.filters.iter().map(|filter| &filter.arg);
        self.grouped_arguments().chain(filtered).chain(&self.shown)
    }

    /// What is asked of a probe for which `is_named` accepts the `PROBE` of `PROBE@ARG`. It is grouped by
    /// the first argument that names it, or else by the one that names none.
    pub fn arguments_for(&self, is_named: impl Fn(&str) -> bool) -> WantedArguments {
        let names_it = |arg: &&Arg| arg.probe.as_deref().is_some_and(&is_named);
        let applies = |arg: &&Arg| arg.probe.is_none() || names_it(arg);
        let own_group = self.grouped_arguments().find(names_it);
        WantedArguments {
            group: own_group.or_else(|| self.grouped_arguments().find(applies)).cloned(),
            filters: self.filters.iter().filter(|filter| applies(&&filter.arg)).cloned().collect(),
            shown: self.shown.iter().filter(applies).cloned().collect(),
        }
    }

    /// Whether markers and tracepoints show all their arguments, since none is named.
    pub fn shows_usual_arguments(&self) -> bool {
        (self.view == ViewKind::Trace || self.slowest > 0) && self.shown.is_empty()
    }

    pub fn is_excepted(&self, name: &str) -> bool {
        self.excepted.iter().any(|glob| Pattern::new(glob).names_probe(name))
    }

    pub fn takes_every_annotated(&self) -> bool {
        matches!(self.view, ViewKind::Latency | ViewKind::Count | ViewKind::Trace)
            && self.probes.is_empty()
            && self.events.is_empty()
    }

    /// Whether what happens inside a call of this purpose is put down to it.
    pub fn encloses(&self, purpose: Purpose) -> bool {
        match purpose {
            Purpose::Measured => self.view == ViewKind::Trace || self.explains || self.slowest > 0,
            Purpose::Within => !self.gate.within.is_empty(),
            Purpose::Outside => !self.gate.outside.is_empty(),
            _ => false,
        }
    }

    pub fn nests(&self) -> bool {
        [Purpose::Measured, Purpose::Within, Purpose::Outside]
            .into_iter()
            .any(|purpose| self.encloses(purpose))
    }

    pub fn reads_arguments(&self) -> bool {
        self.arguments().next().is_some()
    }
}
