//! Who had a sampling thread's CPU at each moment, and so who made each gap.
//!
//! A handler's tracepoints lie inside it: entering the kernel comes before the first, and returning
//! after the last. So a moment next to a handler is charged to it, but only up to an allowance.
//! Whatever is left of a gap is unattributed.

use super::{Cause, Share};
use crate::model::event::{Event, EventKind, Hit, InterruptLevel};
use crate::model::purpose::Purpose;
use crate::model::step::Step;
use crate::plan::PlannedProbe;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
struct Taker {
    cause: Cause,
    name: Option<Arc<str>>,
}

impl Taker {
    fn new(cause: Cause, name: &str) -> Self {
        Self { cause, name: Some(name.into()) }
    }

    fn nameless(cause: Cause) -> Self {
        Self { cause, name: None }
    }
}

#[derive(Default)]
pub(super) struct Timeline {
    /// The innermost is last.
    holders: Vec<Taker>,
    since: u64,
    /// Who took the CPU and when. The ranges are in order, and do not overlap.
    taken: VecDeque<(Range<u64>, Taker)>,
    /// The task that is about to get the CPU.
    successor: Option<Taker>,
}

impl Timeline {
    /// `softirqs` are their names, by number.
    pub fn accept(&mut self, event: &Event, probes: &[PlannedProbe], softirqs: &[String]) {
        let time = event.at.time;
        match event.kind {
            EventKind::Hit(ref hit) => self.hit(time, hit, &probes[hit.probe], softirqs),
            EventKind::SwitchedOut { .. } => {
                let successor = self.successor.take().unwrap_or(Taker::nameless(Cause::Thread));
                self.change(time, |holders| *holders = vec![successor]);
            }
            EventKind::SwitchedIn => self.change(time, Vec::clear),
            // Nothing is known until the thread is next switched in, at the start of a window.
            EventKind::Gap => {
                self.change(time, |holders| *holders = vec![Taker::nameless(Cause::Unknown)])
            }
            _ => {}
        }
    }

    fn hit(&mut self, time: u64, hit: &Hit, probe: &PlannedProbe, softirqs: &[String]) {
        let text = |field| hit.text(field).map(String::from_utf8_lossy);
        match (probe.purpose, hit.step) {
            (Purpose::Interrupt(InterruptLevel::Nmi), _) => {
                let start = time.saturating_sub(hit.number("delta_ns").unwrap_or(0));
                self.change(start, |holders| holders.push(Taker::new(Cause::Nmi, "nmi")));
                self.change(time, |holders| drop(holders.pop()));
            }
            (Purpose::Interrupt(level), Step::Begin) => {
                let taker = match level {
                    InterruptLevel::Softirq => Taker::new(
                        Cause::Softirq,
                        hit.number("vec")
                            .and_then(|number| softirqs.get(number as usize))
                            .unwrap_or(&probe.name),
                    ),
                    _ => Taker::new(Cause::Irq, text("name").as_deref().unwrap_or(&probe.name)),
                };
                self.change(time, |holders| holders.push(taker));
            }
            (Purpose::Interrupt(_), _) => self.change(time, |holders| {
                drop(holders.pop_if(|holder| matches!(holder.cause, Cause::Irq | Cause::Softirq)))
            }),
            // A thread that can run gives way to the idle task only when a limit holds it back.
            _ if hit.number("next_pid") == Some(0) => {
                self.successor = Some(Taker::new(Cause::Thread, "idle (throttled)"))
            }
            _ => self.successor = text("next_comm").map(|name| Taker::new(Cause::Thread, &name)),
        }
    }

    fn change(&mut self, time: u64, change: impl FnOnce(&mut Vec<Taker>)) {
        let time = time.max(self.since);
        self.taken.extend(
            self.holders
                .last()
                .filter(|_| time > self.since)
                .map(|holder| (self.since..time, holder.clone())),
        );
        self.since = time;
        change(&mut self.holders);
    }

    /// Splits a gap among its causes, the greatest first. Gaps come in order, after their events.
    pub fn split(&mut self, gap: Range<u64>, allowance: u64) -> Vec<Share> {
        self.change(gap.end, |_| {});
        while self.taken.front().is_some_and(|(time, _)| time.end <= gap.start) {
            self.taken.pop_front();
        }
        let mut shares = Vec::<Share>::new();
        let mut charge = |taker: &Taker, nanos: u64| match shares.iter_mut().find(|share| {
            share.cause == taker.cause && share.name.as_deref() == taker.name.as_deref()
        }) {
            Some(share) => share.duration_ns += nanos,
            None => shares.extend((nanos > 0).then(|| Share {
                cause: taker.cause,
                name: taker.name.as_deref().map(str::to_owned),
                duration_ns: nanos,
            })),
        };
        let (mut reached, mut last, mut unexplained) = (gap.start, None, 0);
        for (time, taker) in self.taken.iter().take_while(|(time, _)| time.start < gap.end) {
            let (start, end) = (time.start.max(gap.start), time.end.min(gap.end));
            let before = start - reached;
            // The way from one handler to the next is the first one's return.
            charge(last.unwrap_or(taker), before.min(allowance));
            charge(taker, end - start);
            (reached, last, unexplained) =
                (end, Some(taker), unexplained + before.saturating_sub(allowance));
        }
        let after = gap.end - reached;
        let returning = last.map_or(0, |_| after.min(allowance));
        // The way back to user code is the cost of whatever left it.
        let first = self.taken.front().map(|(_, taker)| taker);
        if let Some(first) = first {
            charge(first, returning);
        }
        charge(&Taker::nameless(Cause::Unattributed), unexplained + after - returning);
        shares.sort_by_key(|share| std::cmp::Reverse(share.duration_ns));
        shares
    }

    /// Forgets what no later gap can reach.
    pub fn forget_before(&mut self, time: u64) {
        self.taken.retain(|(taken, _)| taken.end > time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::Style;
    use crate::model::event::{CallId, Moment, Reading};
    use crate::model::kind::Kind;
    use proptest::prelude::*;

    const TIMER: usize = 0;
    const SOFTIRQ: usize = 1;
    const NMI: usize = 2;
    const SWITCH: usize = 3;
    const FIELDS: [(&str, Reading); 3] = [
        ("vec", Reading::Number(1, Style::Unsigned)),
        ("delta_ns", Reading::Number(4, Style::Signed)),
        ("next_comm", Reading::Text { bytes: b"rival", is_cut: false }),
    ];

    fn hit(probe: usize, step: Step) -> EventKind<'static> {
        EventKind::Hit(Hit { shown: &FIELDS, ..Hit::new(probe, step, CallId::Thread) })
    }

    fn timeline(events: &[(u64, EventKind)]) -> Timeline {
        let purposes = [InterruptLevel::Irq, InterruptLevel::Softirq, InterruptLevel::Nmi]
            .map(Purpose::Interrupt)
            .into_iter()
            .chain([Purpose::Cause(crate::model::purpose::SlowCause::Switch)]);
        let probes = Vec::from_iter(purposes.map(|purpose| PlannedProbe {
            purpose,
            ..PlannedProbe::without_file("timer".into(), Kind::Tracepoint)
        }));
        let mut timeline = Timeline::default();
        for &(time, kind) in events {
            timeline.accept(
                &Event { at: Moment { time, ..Moment::default() }, kind },
                &probes,
                &["HI".into(), "NET".into()],
            );
        }
        timeline
    }

    fn shares(timeline: &mut Timeline, gap: Range<u64>, allowance: u64) -> Vec<String> {
        let share = |share: Share| {
            format!("{} {} {}", share.cause, share.name.unwrap_or_default(), share.duration_ns)
        };
        timeline.split(gap, allowance).into_iter().map(share).collect()
    }

    #[test]
    fn a_short_tick_explains_a_short_gap_and_not_a_long_one() {
        let ticks = [103, 1400]
            .map(|start| [(start, hit(TIMER, Step::Begin)), (start + 5, hit(TIMER, Step::End))]);
        let mut timeline = timeline(ticks.as_flattened());
        assert_eq!(shares(&mut timeline, 100..111, 4), ["irq timer 11"]);
        assert_eq!(shares(&mut timeline, 500..520, 4), ["unattributed  20"]);
        assert_eq!(shares(&mut timeline, 1000..1500, 4), ["unattributed  487", "irq timer 13"]);
    }

    #[test]
    fn nested_causes_each_have_their_own_time() {
        let mut timeline = timeline(&[
            (10, hit(SOFTIRQ, Step::Begin)),
            (20, hit(TIMER, Step::Begin)),
            (26, hit(NMI, Step::Point)),
            (30, hit(TIMER, Step::End)),
            (40, hit(SOFTIRQ, Step::End)),
            (40, hit(SWITCH, Step::Point)),
            (40, EventKind::SwitchedOut { is_preempted: true }),
            (140, EventKind::SwitchedIn),
        ]);
        assert_eq!(
            shares(&mut timeline, 10..140, 0),
            ["thread rival 100", "softirq NET 20", "irq timer 6", "nmi nmi 4"]
        );
    }

    #[test]
    fn after_a_loss_nothing_is_called_unattributed() {
        let mut timeline = timeline(&[(5, EventKind::Gap), (10, hit(TIMER, Step::End))]);
        assert_eq!(shares(&mut timeline, 20..60, 3), ["unknown  40"]);
    }

    proptest! {
        #[test]
        fn the_shares_add_up_to_the_gap(steps in prop::collection::vec((0..30_u64, 0..8_usize), 0..40), mut edges in prop::collection::vec(0..900_u64, 0..20), allowance in 0..9_u64) {
            let kinds = [TIMER, SOFTIRQ].map(|probe| [hit(probe, Step::Begin), hit(probe, Step::End)]).concat();
            let others = [hit(NMI, Step::Point), EventKind::SwitchedOut { is_preempted: true }, EventKind::SwitchedIn, EventKind::Gap];
            let kinds = [&kinds[..], &others].concat();
            let mut timeline = timeline(&Vec::from_iter(steps.iter().scan(0, |time, (step, kind)| { *time += step; Some((*time, kinds[*kind])) })));
            edges.sort_unstable();
            for &[start, end] in edges.as_chunks().0 {
                prop_assert_eq!(timeline.split(start..end, allowance).iter().map(|share| share.duration_ns).sum::<u64>(), end - start);
            }
        }
    }
}
