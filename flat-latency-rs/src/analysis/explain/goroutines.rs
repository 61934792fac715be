//! Moves the calls of a goroutine from thread to thread, as Go's scheduler moves the goroutine.

use super::{Breakdown, Explainer, OnCpu};
use crate::model::event::Moment;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct GoroutineId {
    pub pid: u32,
    /// The address of the runtime's record of it.
    pub record: u64,
}

/// Where its calls are.
pub(super) enum Goroutine {
    OnThread(u32),
    Parked { since: u64, calls: Vec<OnCpu> },
}

impl Explainer {
    pub(super) fn enter_goroutine(&mut self, id: u64, goroutine: GoroutineId, at: Moment) {
        // A gap may have hidden the switch to it.
        self.resume_goroutine(goroutine, at);
        self.goroutines.insert(goroutine, Goroutine::OnThread(at.task.tid));
        let breakdown = Breakdown::default();
        let call = OnCpu { id, goroutine: Some(goroutine), since: at.time, breakdown };
        self.threads.entry(at.task.tid).or_default().running.push(call);
    }

    pub(super) fn leave_goroutine(&mut self, id: u64, goroutine: GoroutineId) -> Option<Breakdown> {
        let mut gone = Vec::new();
        let calls = match self.goroutines.get_mut(&goroutine)? {
            Goroutine::OnThread(tid) => {
                self.threads.get_mut(tid).map_or(&mut gone, |it| &mut it.running)
            }
            Goroutine::Parked { calls, .. } => calls,
        };
        let call = calls.iter().rposition(|call| call.id == id).map(|index| calls.remove(index));
        if !calls.iter().any(|call| call.goroutine == Some(goroutine)) {
            self.goroutines.remove(&goroutine);
        }
        Some(call?.breakdown)
    }

    /// The thread goes to the scheduler, and leaves whichever goroutine it had.
    pub(super) fn park_goroutine(&mut self, at: Moment) {
        let Some(thread) = self.threads.get_mut(&at.task.tid) else { return };
        for call in thread.running.extract_if(.., |call| call.goroutine.is_some()) {
            let Some(place) = call.goroutine.and_then(|id| self.goroutines.get_mut(&id)) else {
                continue;
            };
            match place {
                Goroutine::Parked { calls, .. } => calls.push(call),
                _ => *place = Goroutine::Parked { since: at.time, calls: vec![call] },
            }
        }
    }

    pub(super) fn resume_goroutine(&mut self, goroutine: GoroutineId, at: Moment) {
        let Some(place) = self.goroutines.get_mut(&goroutine) else { return };
        let Goroutine::Parked { since, calls } = place else { return };
        for call in calls.iter_mut() {
            call.breakdown.suspended += at.time.saturating_sub(*since) as f64;
        }
        self.threads.entry(at.task.tid).or_default().running.append(calls);
        *place = Goroutine::OnThread(at.task.tid);
    }
}
