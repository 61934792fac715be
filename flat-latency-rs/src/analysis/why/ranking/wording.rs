//! Describes causes, and says why there are none.

use super::Case;
use super::clusters::{Cluster, Spot};
use super::findings::Findings;
use super::pictures::wait_of;
use super::sources::is_collector;
use crate::analysis::why::activity::{Activity, Doing};
use crate::analysis::why::evidence::Hearing;
use crate::results::causes::{Cause, Causes, Example, Frame};
use crate::results::explain::Explanation;
use flat::__private::{Count, Nanos};
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::rc::Rc;

const CPU_LIMIT: &str = "the CPU limit of its cgroup";
/// With fewer samples than this, their number is why little is explained.
const FEW_SAMPLES: u64 = 20;
const TRIFLE: f64 = 0.02;

/// `whole` is the time of which it has a share.
pub(super) fn cause(
    cluster: &Cluster,
    whole: f64,
    case: &Case,
    findings: &Findings,
    hearing: &Hearing,
) -> Option<Cause> {
    let Spot { finding, skipped, has_kernel } = cluster.spot()?;
    let mut activity = finding.activity.clone();
    activity.object = heaviest(
        cluster.findings.iter().filter_map(|it| Some((it.activity.object.clone()?, it.slow))),
    );
    if !has_kernel {
        (activity.wait, activity.kernel) = Default::default();
    }
    if hearing.is_throttled && matches!(activity.doing, Doing::Preempted | Doing::Queued) {
        (activity.doing, activity.wait) = (Doing::Preempted, Some(CPU_LIMIT.into()));
    }
    let wakers = cluster.findings.iter().filter(|it| !it.waker.is_empty());
    let waker = heaviest(wakers.map(|it| (&it.waker[..], it.slow))).unwrap_or_default();
    let owned =
        |frames: &[Rc<Frame>]| Vec::from_iter(frames.iter().map(|frame| Frame::clone(frame)));
    let stack = owned(&finding.frames[skipped..]);
    let is_collecting = finding.frames.iter().any(|frame| is_collector(frame));
    let inside = finding.timed.map(|timed| timed.saturating_sub(skipped + 1));
    let function = function_to_time(&stack, inside, findings)
        .filter(|_| activity.doing != Doing::Suspended && !is_collecting);

    // A call counts if this is more of it than of a typical one, and is no trifle beside its length.
    let (by_call, typical) = (cluster.by_call(), cluster.typical() / case.count);
    let above = by_call.iter().filter(|(call, nanos)| {
        let call = &case.calls[**call];
        **nanos / call.weight - typical > TRIFLE * call.length as f64
    });
    let calls: f64 = above.map(|(call, _)| case.calls[*call].weight).sum();
    let own_times = by_call.iter().map(|(call, nanos)| (*call, nanos / case.calls[*call].weight));
    let example = &case.calls[heaviest(own_times)?];
    Some(Cause {
        state: activity.state(),
        summary: summary(&activity, &stack, function)
            + if is_collecting { ", for Go's garbage collector" } else { "" },
        calls: (calls.round() as u64).clamp(1, case.count.max(1.0) as u64),
        total_ns: cluster.excess() as u64,
        share_percent: (1000.0 * cluster.excess() / whole).round() / 10.0,
        wait: wait_of(&activity),
        waker_stack: owned(waker),
        kernel_stack: hearing
            .catalog
            .frames(activity.kernel)
            .map(|(_, it)| it.label.to_string())
            .collect(),
        function: function.map(|frame| frame.function.clone()),
        stack,
        example: Example {
            at_ns: example.began.time.saturating_sub(hearing.origin),
            duration_ns: example.length,
            pid: example.began.task.shown_pid(),
            tid: example.began.task.shown_tid(),
        },
    })
}

fn heaviest<T: Eq + Hash>(items: impl Iterator<Item = (T, f64)>) -> Option<T> {
    let mut sums = FxHashMap::<T, f64>::default();
    for (item, weight) in items {
        *sums.entry(item).or_default() += weight;
    }
    sums.into_iter().max_by(|one, other| one.1.total_cmp(&other.1)).map(|(item, _)| item)
}

/// The first `inside` frames are inside the timed function, if that is on the stack.
fn function_to_time<'a>(
    stack: &'a [Frame],
    inside: Option<usize>,
    findings: &Findings,
) -> Option<&'a Frame> {
    // No probe can be put on a closure by name, on code that has none, or on code that has no file.
    let has_name = |frame: &&Frame| {
        let name = &frame.function;
        !name.ends_with('}')
            && !name.contains("+0x")
            && !name.starts_with('(')
            && (!name.contains(' ') || name.contains("::"))
    };
    let frames = stack[..inside.unwrap_or(stack.len())].iter();
    let mut candidates =
        frames.filter(|frame| !frame.is_library && !frame.is_inlined).filter(has_name);
    let innermost = candidates.clone().next();
    match &findings.usual_functions {
        // A library such as an async runtime may call by more than one way.
        Some(usual) => {
            candidates.take_while(|frame| !usual.contains(&frame.function)).last().or(innermost)
        }
        None if inside.is_some() => candidates.next_back(),
        None => innermost,
    }
}

fn summary(activity: &Activity, stack: &[Frame], function: Option<&Frame>) -> String {
    let own = stack.iter().find(|frame| !frame.is_library).or(stack.first());
    let mut place = String::new();
    if let Some(frame) = own {
        place = format!(" in {}", frame.function);
        place.extend(frame.short_place().map(|line| format!(" ({line})")));
        let mut inner = &frame.function;
        let mut outwards = stack.iter().skip_while(|other| !std::ptr::eq(*other, frame));
        if let Some(host) = outwards
            .find(|host| !host.is_inlined)
            .filter(|host| frame.is_inlined && !host.is_library)
        {
            place += &format!(", inlined into {}", host.function);
            inner = &host.function;
        }
        let outer = function.filter(|outer| outer.function != *inner);
        place.extend(outer.map(|outer| format!(", under {}", outer.function)));
    }
    let wait = wait_of(&Activity { is_turn: false, ..activity.clone() });
    let doing = match (activity.doing, wait) {
        (Doing::Running, None) => format!("running{place}"),
        (Doing::Running, Some(work)) => format!("running{place}, in {work}"),
        (Doing::Stalled, _) => {
            "stalled: a hypervisor has the CPU, or its interrupts are off".into()
        }
        (Doing::Blocked, Some(wait)) => format!("blocked on {wait}{place}"),
        (Doing::Blocked, None) if own.is_none() => {
            "blocked, too briefly and too often to see where".into()
        }
        (Doing::Blocked, None) => format!("blocked{place}"),
        (Doing::Preempted, Some(wait)) if wait == CPU_LIMIT => format!("throttled by {wait}"),
        (Doing::Preempted, Some(task)) => format!("preempted by {task}"),
        (Doing::Preempted, None) => "taken off its CPU, which then went idle".into(),
        (Doing::Queued, _) => "waiting for a CPU after being woken".into(),
        (Doing::Suspended, _) if activity.is_turn => {
            return "woken, and waiting for its turn on a thread".into();
        }
        (Doing::Suspended, Some(child)) => format!("suspended, awaiting {child}"),
        (Doing::Suspended, None) if own.is_none() => "suspended, too briefly to see where".into(),
        (Doing::Suspended, None) => format!("suspended{place}"),
    };
    if activity.is_turn {
        format!("woken, and waiting for its turn while the thread is {doing}")
    } else {
        doing
    }
}

/// Why most of the excess has no cause.
pub(super) fn remark(
    causes: &Causes,
    case: &Case,
    findings: &Findings,
    hearing: &Hearing,
) -> String {
    let (samples, timer) = (Count(causes.samples), hearing.timer);
    let excess_of_one = (case.excess / case.count.max(1.0)) as u64;
    match &findings.doubted_function {
        _ if causes.own_ns > causes.unexplained_ns => {
            "Most of the difference is flat's own doing: no other CPU was free for it.".into()
        }
        _ if excess_of_one < 4 * timer.cost => format!(
            "Slow calls take only {} longer, and a sample itself takes {}: that is too little to tell apart.",
            Nanos(excess_of_one),
            Nanos(timer.cost)
        ),
        Some(function)
            if 2 * u64::from(findings.doubted) > causes.samples
                && findings.doubted >= case.least_samples =>
        {
            format!(
                "The slow calls were seen in the same code as typical ones, mostly in {function}. They do more of \
             the same work, or the machine stalled them: `flat-probe hwlat` finds stalls."
            )
        }
        _ if causes.samples < FEW_SAMPLES && case.count <= 1.0 => {
            format!("Too few samples fell into the call ({samples}) to say where it ran.")
        }
        _ if causes.samples < FEW_SAMPLES => format!(
            "Too few samples fell into the slow calls ({samples}) to say where they ran. Measure for \
             longer, or allow more with --max-overhead."
        ),
        _ => "The rest is spread over many places, none of which has much of it.".into(),
    }
}

pub(super) fn verdict(
    explanation: &Explanation,
    threshold: Option<u64>,
    causes: &Causes,
) -> String {
    let Explanation { typical, slow, .. } = explanation;
    let remark = causes.remark.clone().unwrap_or_default();
    let which = match threshold {
        _ if slow.calls == 0 => return remark,
        Some(threshold) => format!("The calls from {}", Nanos(threshold)),
        None => "The slowest 1%".into(),
    };
    let mut verdict = format!("{which} take {}", Nanos(slow.mean_ns));
    if typical.calls > 0 {
        verdict += &format!(" where typical calls take {}", Nanos(typical.mean_ns));
    }
    match causes.causes.first() {
        Some(first) => format!(
            "{verdict}, and spend {:.0}% of the difference {}.",
            first.share_percent, first.summary
        ),
        None => format!("{verdict}. {remark}"),
    }
}
