//! When to measure.

use super::{Point, Probe};

/// Limits a measurement to the times when it is open. Each thread has its own state, and the gate
/// is open when every kind of condition given allows it. A call belongs to where it began.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Gate {
    pub(crate) on: Vec<Point>,
    pub(crate) off: Vec<Point>,
    start: Option<bool>,
    pub(crate) within: Vec<Probe>,
    pub(crate) outside: Vec<Probe>,
    pub(crate) excluded: Vec<Interrupt>,
}

/// A kind of interrupt context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interrupt {
    /// The handlers of devices, timers and calls from other CPUs.
    Irq,
    /// The work that those defer.
    Softirq,
}

impl Gate {
    /// A gate that is always open.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens at this event.
    pub fn on(mut self, event: Point) -> Self {
        self.on.push(event);
        self
    }

    /// Closes at this event.
    pub fn off(mut self, event: Point) -> Self {
        self.off.push(event);
        self
    }

    /// Sets each thread's state before its first [`on`](Self::on) or [`off`](Self::off) event. By
    /// default it is closed if there is an event to open it.
    pub fn start_open(self, is_open: bool) -> Self {
        Self { start: Some(is_open), ..self }
    }

    /// Is open only inside these functions or spans; for a future, during its polls.
    pub fn within(mut self, probe: Probe) -> Self {
        self.within.push(probe);
        self
    }

    /// Is closed inside these functions or spans.
    pub fn outside(mut self, probe: Probe) -> Self {
        self.outside.push(probe);
        self
    }

    /// Is closed in this context, and takes the time spent there out of durations.
    pub fn exclude(mut self, context: Interrupt) -> Self {
        self.excluded.push(context);
        self
    }

    pub(crate) fn starts_on(&self) -> bool {
        self.start.unwrap_or(self.on.is_empty())
    }

    pub(crate) fn is_always_open(&self) -> bool {
        self.starts_on()
            && self.off.is_empty()
            && self.within.is_empty()
            && self.outside.is_empty()
            && self.excluded.is_empty()
    }
}
