//! The data of flame graphs and of timelines.

use super::findings::Findings;
use super::sources::Sources;
use crate::analysis::why::activity::{Activity, Catalog, Doing};
use crate::analysis::why::evidence::CallRecord;
use crate::results::causes::{Frame, Profile, ProfiledStack, Stretch};
use rustc_hash::FxHashMap;

/// A profile has so many of the longest stacks of the slow calls, and as many of the typical ones.
const MAX_STACKS: usize = 1000;
/// A stretch names so many of the innermost functions that are the program's own.
const MAX_FUNCTIONS: usize = 12;

pub(super) fn wait_of(activity: &Activity) -> Option<String> {
    match (activity.doing, &activity.wait, &activity.object) {
        _ if activity.is_turn => Some("its turn".into()),
        (Doing::Stalled, ..) => Some("a stalled CPU".into()),
        (Doing::Queued, ..) => Some("a CPU".into()),
        (_, Some(wait), Some(object)) => Some(format!("{wait} of {object}")),
        (_, wait, _) => wait.as_deref().map(String::from),
    }
}

pub(super) fn profile(findings: &Findings) -> Profile {
    let mut sums = FxHashMap::<_, [f64; 2]>::default();
    for finding in findings.all.iter().filter(|it| it.slow + it.typical >= 1.0) {
        let key = (finding.frames_inside(), finding.activity.state(), wait_of(&finding.activity));
        let [slow, typical] = sums.entry(key).or_default();
        (*slow, *typical) = (*slow + finding.slow, *typical + finding.typical);
    }
    let mut stacks = Vec::from_iter(sums);
    stacks.sort_by(|one, other| other.1[0].total_cmp(&one.1[0]));
    if let Some(rest) = stacks.get_mut(MAX_STACKS..) {
        rest.sort_by(|one, other| other.1[1].total_cmp(&one.1[1]));
    }

    let (mut profile, mut indices) = (Profile::default(), FxHashMap::<&Frame, usize>::default());
    for ((frames, state, wait), [slow, typical]) in stacks.into_iter().take(2 * MAX_STACKS) {
        let mut stack = ProfiledStack {
            frames: Vec::new(),
            state,
            wait,
            slow_ns: slow as u64,
            typical_ns: typical as u64,
        };
        for frame in frames {
            stack.frames.push(*indices.entry(frame).or_insert_with(|| {
                profile.frames.push(Frame::clone(frame));
                profile.frames.len() - 1
            }));
        }
        profile.stacks.push(stack);
    }
    profile
}

pub(super) fn timeline(call: &CallRecord, catalog: &Catalog, sources: &Sources) -> Vec<Stretch> {
    let mut stretches = Vec::<Stretch>::new();
    for span in &call.spans {
        let activity = catalog.activity(span.activity);
        let frames = sources.stack(catalog, activity.stack);
        let own = frames.iter().filter(|frame| !frame.is_library).take(MAX_FUNCTIONS);
        let next = Stretch {
            offset_ns: span.start.saturating_sub(call.began.time),
            duration_ns: span.end - span.start,
            state: activity.state(),
            wait: wait_of(activity),
            functions: own.map(|frame| frame.function.clone()).collect(),
        };
        // Samples come at slightly uneven times.
        let joins = |last: &&mut Stretch| {
            (last.state, &last.wait, &last.functions) == (next.state, &next.wait, &next.functions)
                && next.offset_ns <= last.offset_ns + last.duration_ns + next.duration_ns / 4
        };
        match stretches.last_mut().filter(joins) {
            Some(last) => last.duration_ns = next.offset_ns + next.duration_ns - last.offset_ns,
            None => stretches.push(next),
        }
    }
    stretches
}
