//! Moves the calls of a goroutine from thread to thread, as Go's scheduler moves the goroutine.

use super::{Explainer, OnCpu};
use crate::analysis::why::Suspension;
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
    Parked { since: u64, calls: Vec<OnCpu>, suspension: Option<Suspension> },
}

impl Explainer {
    pub(super) fn enter_goroutine(&mut self, call: OnCpu, goroutine: GoroutineId, at: Moment) {
        // A gap may have hidden the switch to it.
        self.resume_goroutine(goroutine, at);
        self.goroutines.insert(goroutine, Goroutine::OnThread(at.task.tid));
        self.enter(OnCpu { goroutine: Some(goroutine), ..call }, at);
    }

    pub(super) fn leave_goroutine(&mut self, id: u64, goroutine: GoroutineId) -> Option<OnCpu> {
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
        call
    }

    /// The thread goes to the scheduler, and leaves whichever goroutine it had.
    pub(super) fn park_goroutine(&mut self, at: Moment) {
        let Some(thread) = self.threads.get_mut(&at.task.tid) else { return };
        for call in thread.running.extract_if(.., |call| call.goroutine.is_some()) {
            let Some((id, place)) =
                call.goroutine.and_then(|id| Some((id, self.goroutines.get_mut(&id)?)))
            else {
                continue;
            };
            match place {
                Goroutine::Parked { calls, .. } => calls.push(call),
                _ => {
                    let suspension =
                        self.inquiry.as_mut().map(|it| it.witness.suspend_goroutine(at, id.record));
                    *place = Goroutine::Parked { since: at.time, calls: vec![call], suspension };
                }
            }
        }
    }

    pub(super) fn resume_goroutine(&mut self, goroutine: GoroutineId, at: Moment) {
        let Some(place) = self.goroutines.get_mut(&goroutine) else { return };
        let Goroutine::Parked { since, calls, suspension } = place else { return };
        if let Some((inquiry, suspension)) = self.inquiry.as_mut().zip(suspension.as_ref()) {
            inquiry.resume(calls, suspension, at);
        }
        for call in calls.iter_mut() {
            call.breakdown.suspended += at.time.saturating_sub(*since) as f64;
            call.since = at.time;
        }
        self.threads.entry(at.task.tid).or_default().running.append(calls);
        *place = Goroutine::OnThread(at.task.tid);
    }
}
