//! Puts the events of several engines in one order of time.
//!
//! The kernel's events are read in place, so their engine goes no further than [`Timeline::horizon`].
//! Each other engine has a *lane*, in which its events wait until no earlier one can come.

use crate::model::queued::{QueuedEvent, QueuedKind};
use std::collections::VecDeque;

#[derive(Default)]
struct Lane {
    events: VecDeque<QueuedEvent>,
    /// It has been given every event up to this time.
    horizon: u64,
}

#[derive(Default)]
pub(super) struct Timeline {
    lanes: Vec<Lane>,
    /// The same for the kernel's events, if the run has any.
    kernel_horizon: Option<u64>,
}

impl Timeline {
    pub fn open_lane(&mut self) -> usize {
        self.lanes.push(Lane::default());
        self.lanes.len() - 1
    }

    pub fn queue(&mut self, lane: usize, mut events: Vec<QueuedEvent>, horizon: u64) {
        if self.kernel_horizon.is_some() {
            // The kernel knows better when a task starts, ends or changes its name.
            events.retain(|event| matches!(event.kind, QueuedKind::Hit(_) | QueuedKind::Gap));
        }
        self.lanes[lane].events.extend(events);
        self.lanes[lane].horizon = horizon;
    }

    pub fn waiting(&self, lane: usize) -> usize {
        self.lanes[lane].events.len()
    }

    /// Up to when every lane is complete, if there are any.
    pub fn horizon(&self) -> Option<u64> {
        self.lanes.iter().map(|lane| lane.horizon).min()
    }

    pub fn advance_kernel(&mut self, horizon: u64) {
        self.kernel_horizon = self.kernel_horizon.max(Some(horizon));
    }

    /// Up to when every engine has given its events.
    pub fn settled(&self) -> u64 {
        self.horizon().into_iter().chain(self.kernel_horizon).min().unwrap_or(0)
    }

    /// Takes out the events up to this time, in order.
    #[inline]
    pub fn release(&mut self, until: u64, mut take: impl FnMut(&QueuedEvent)) {
        loop {
            let next = |lane: &Lane| lane.events.front().map_or(u64::MAX, |event| event.at.time);
            let Some(lane) = self.lanes.iter_mut().min_by_key(|lane| next(lane)) else { return };
            let Some(event) = lane.events.front().filter(|event| event.at.time <= until) else {
                return;
            };
            take(event);
            lane.events.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::Moment;

    #[test]
    fn an_event_waits_until_no_engine_can_have_an_earlier_one() {
        let gaps = |times: &[u64]| {
            let at = |time: &u64| Moment { time: *time, ..Moment::default() };
            times.iter().map(|time| QueuedEvent { at: at(time), kind: QueuedKind::Gap }).collect()
        };
        let released = |timeline: &mut Timeline| {
            let mut times = Vec::new();
            timeline.release(timeline.settled(), |event| times.push(event.at.time));
            times
        };
        let mut timeline = Timeline::default();
        let [one, other] = [timeline.open_lane(), timeline.open_lane()];
        timeline.advance_kernel(4);
        timeline.queue(one, gaps(&[1, 5, 8]), 9);
        assert!(released(&mut timeline).is_empty());
        timeline.queue(other, gaps(&[2, 6]), 7);
        assert_eq!(released(&mut timeline), [1, 2]);
        timeline.advance_kernel(100);
        assert_eq!(released(&mut timeline), [5, 6]);
    }
}
