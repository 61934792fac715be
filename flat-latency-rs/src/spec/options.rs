//! Everything that a measurement was asked for.

use super::pattern::Pattern;
use super::{Arg, By, Filter, Gate, Point, Probe, ProbeKind, ReturnProbe};
use crate::model::error::{Error, Result};
use crate::model::kind::Engine;
use crate::model::purpose::Purpose;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum ViewKind {
    #[default]
    Latency,
    Trace,
    Stat,
    Locks,
}

impl ViewKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Latency => "latency",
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

    pub fn is_excepted(&self, name: &str) -> bool {
        self.excepted.iter().any(|glob| Pattern::new(glob).names_probe(name))
    }

    pub fn has_function_spans(&self) -> bool {
        self.probes.iter().any(|probe| matches!(probe.kind, ProbeKind::Functions(_)))
    }

    pub fn takes_every_annotated(&self) -> bool {
        matches!(self.view, ViewKind::Latency | ViewKind::Trace)
            && self.probes.is_empty()
            && self.events.is_empty()
    }

    /// Whether what happens inside a call of this purpose is put down to it.
    pub fn encloses(&self, purpose: Purpose) -> bool {
        match purpose {
            Purpose::Measured => self.view == ViewKind::Trace || self.explains,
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
        self.grouped_arguments().next().is_some()
            || !self.filters.is_empty()
            || !self.shown.is_empty()
    }

    /// What of this needs each call as an event, rather than the totals of each function.
    pub fn use_of_events(&self) -> Option<String> {
        if self.view != ViewKind::Latency {
            Some(format!("serve `{}`", self.view.name()))
        } else if let Some(by) = self.by_label() {
            Some(format!("group --by {by}"))
        } else if !self.filters.is_empty() {
            Some("filter (--where)".into())
        } else if !self.gate.is_always_open() {
            Some("follow a gate".into())
        } else if self.explains {
            Some("see inside a call (--explain)".into())
        } else {
            None
        }
    }
}
