//! Everything that a measurement was asked for.

use super::{Arg, By, Filter, Gate, Point, Probe, ReturnProbe};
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
    pub by: Option<By>,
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
            _ if !self.gate.starts_on() && self.gate.on.is_empty() => {
                "a gate that starts off needs an --on event to open it"
            }
            _ => return Ok(()),
        };
        Err(Error::Usage(mistake.into()))
    }

    pub fn group_by(&self) -> Option<&Arg> {
        if let Some(By::Arg(argument)) = &self.by { Some(argument) } else { None }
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
        self.group_by().is_some() || !self.filters.is_empty() || !self.shown.is_empty()
    }

    /// What of this needs each call as an event, rather than the totals of each function.
    pub fn use_of_events(&self) -> Option<String> {
        if self.view != ViewKind::Latency {
            Some(format!("serve `{}`", self.view.name()))
        } else if let Some(by) = &self.by {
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
