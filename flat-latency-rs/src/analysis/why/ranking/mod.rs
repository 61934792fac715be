//! From the logs of slow calls to a short list of causes.
//!
//! [`findings`] sums each activity over the slow calls. Waits that are alike are one cause, and
//! [`clusters`] splits the running stacks into causes. [`wording`] describes each.

mod clusters;
mod findings;
mod pictures;
mod sources;
mod wording;

use super::activity::Doing;
use super::evidence::{Baseline, CallRecord, Evidence, Hearing};
use crate::results::causes::{CallExplanation, Causes, Why};
use crate::results::explain::Explanation;
use clusters::Cluster;
use findings::{Finding, Findings};
use flat::__private::Nanos;
use flat_recorder::grid::{bucket_index, bucket_start};
use rustc_hash::FxHashMap;
use sources::{Sources, is_collector};

const MAX_CAUSES: usize = 8;
/// A cause explains at least this much of the excess.
const LEAST_SHARE: f64 = 0.03;
/// The slowest 1% are a tail if they take this many times as long as typical calls.
const TAIL_FACTOR: u64 = 2;
/// How many of the typical calls' activities a probe's slow calls are set against, and a single call.
const BASELINE_ACTIVITIES: usize = 5000;
const BASELINE_ACTIVITIES_FOR_ONE: usize = 300;

/// Which calls are slow.
#[derive(Clone, Copy)]
pub(crate) enum Cutoff {
    From(u64),
    /// They are this share of the calls in one bucket of the grid, and all in later ones.
    Bucket {
        index: usize,
        share: f64,
    },
}

impl Cutoff {
    fn share_of(self, length: u64) -> f64 {
        match self {
            Self::From(threshold) => f64::from(length >= threshold),
            Self::Bucket { index, share } if bucket_index(length) == index => share,
            Self::Bucket { index, .. } => f64::from(bucket_index(length) > index),
        }
    }

    fn shortest(self) -> u64 {
        match self {
            Self::From(threshold) => threshold,
            Self::Bucket { index, .. } => bucket_start(index),
        }
    }
}

/// Some slow calls of one probe.
struct Case<'a> {
    /// The name of the probe.
    name: &'a str,
    calls: &'a [CallRecord],
    /// These include the slow calls of which nothing was seen.
    count: f64,
    running: f64,
    excess: f64,
    baseline: &'a Baseline,
    /// A running stack needs so many samples.
    least_samples: u32,
}

/// A probe whose causes are yet to be ranked.
pub(crate) struct PendingProbe {
    pub name: String,
    pub evidence: Evidence,
    pub cutoff: Cutoff,
    /// One for each of the explanation's slowest calls.
    pub slowest: Vec<CallRecord>,
}

/// Gives each explanation its causes.
pub(crate) fn complete<'a>(
    hearing: &Hearing,
    probes: impl Iterator<Item = (PendingProbe, &'a mut Explanation)>,
) {
    let mut prepared = Vec::new();
    for (mut pending, explanation) in probes {
        let baseline = pending.evidence.baseline(pending.cutoff.shortest(), BASELINE_ACTIVITIES);
        let calls = pending.evidence.slow_calls(|length| pending.cutoff.share_of(length));
        prepared.push((pending, explanation, baseline, calls));
    }
    let activities = prepared.iter().flat_map(|(pending, _, baseline, calls)| {
        let of_calls = calls.iter().chain(&pending.slowest).flat_map(activities_of);
        of_calls.chain(baseline.amounts.iter().map(|(id, _)| *id))
    });
    let sources = Sources::look_up(&hearing.catalog, activities);
    for (pending, explanation, baseline, calls) in prepared {
        complete_probe(hearing, &sources, &pending, &baseline, &calls, explanation);
    }
}

fn activities_of(call: &CallRecord) -> impl Iterator<Item = super::activity::ActivityId> {
    call.amounts.iter().map(|(id, _)| *id).chain(call.spans.iter().map(|span| span.activity))
}

fn complete_probe(
    hearing: &Hearing,
    sources: &Sources,
    pending: &PendingProbe,
    baseline: &Baseline,
    calls: &[CallRecord],
    explanation: &mut Explanation,
) {
    let Explanation { typical, slow, .. } = &*explanation;
    let (count, typical_ns) = (slow.calls as f64, typical.mean_ns);
    let case = Case {
        name: &pending.name,
        calls,
        count,
        running: count * slow.running_ns as f64,
        excess: count * slow.mean_ns.saturating_sub(typical_ns) as f64,
        baseline,
        least_samples: 4,
    };
    let slower_than_ns =
        if let Cutoff::From(threshold) = pending.cutoff { Some(threshold) } else { None };
    let findings = Findings::of(&case, hearing, sources);
    let no_tail = match slower_than_ns {
        Some(threshold) if slow.calls == 0 => Some(format!("No call took {} or longer.", Nanos(threshold))),
        None if slow.mean_ns.saturating_sub((findings.own_time() / count) as u64) < TAIL_FACTOR * typical_ns => Some(
            "That is no tail: left to themselves, they take less than twice as long. To explain them \
             anyway, give a threshold with --slower-than."
                .into(),
        ),
        _ => None,
    };
    let causes = match no_tail {
        Some(remark) => Causes { remark: Some(remark), ..unexplained(&case, &findings) },
        None => rank(&case, &findings, hearing),
    };

    explanation.verdict = wording::verdict(explanation, slower_than_ns, &causes);
    if let Some(first) = causes.causes.first() {
        explanation.reason = first.state;
    }
    for (shown, call) in explanation.slowest.iter_mut().zip(&pending.slowest) {
        let own = explain_call(hearing, sources, &pending.name, call, typical_ns, baseline);
        if let Some(first) = own.causes.causes.into_iter().next() {
            (shown.reason, shown.cause) = (first.state, first.summary);
        }
        shown.timeline = own.timeline;
    }
    explanation.why = Some(Why {
        causes,
        slower_than_ns,
        sample_period_ns: hearing.timer.period,
        profile: pictures::profile(&findings),
        heat_map: pending.evidence.heat_map.finish(hearing.origin),
    });
}

/// A single call whose causes are yet to be ranked.
pub(crate) struct PendingCall {
    pub name: String,
    pub call: CallRecord,
    /// How long a typical call takes.
    pub typical: u64,
    pub baseline: std::sync::Arc<Baseline>,
}

impl PendingCall {
    pub fn baseline_of(evidence: &Evidence) -> Baseline {
        evidence.baseline(evidence.slow_from().unwrap_or(u64::MAX), BASELINE_ACTIVITIES_FOR_ONE)
    }
}

pub(crate) fn explain_calls(hearing: &Hearing, calls: &[PendingCall]) -> Vec<CallExplanation> {
    let activities = calls.iter().flat_map(|it| {
        activities_of(&it.call).chain(it.baseline.amounts.iter().map(|(id, _)| *id))
    });
    let sources = Sources::look_up(&hearing.catalog, activities);
    let explain = |it: &PendingCall| {
        explain_call(hearing, &sources, &it.name, &it.call, it.typical, &it.baseline)
    };
    calls.iter().map(explain).collect()
}

fn explain_call(
    hearing: &Hearing,
    sources: &Sources,
    name: &str,
    call: &CallRecord,
    typical: u64,
    baseline: &Baseline,
) -> CallExplanation {
    let case = Case {
        name,
        calls: std::slice::from_ref(call),
        count: 1.0,
        running: call.running as f64,
        excess: call.length.saturating_sub(typical) as f64,
        baseline,
        least_samples: 2,
    };
    let causes = rank(&case, &Findings::of(&case, hearing, sources), hearing);
    CallExplanation { causes, timeline: pictures::timeline(call, &hearing.catalog, sources) }
}

fn unexplained(case: &Case, findings: &Findings) -> Causes {
    let samples = case.calls.iter().map(|call| u64::from(call.samples())).sum();
    let (excess_ns, own_ns) = (case.excess as u64, findings.own_time().min(case.excess) as u64);
    Causes { excess_ns, own_ns, unexplained_ns: excess_ns - own_ns, samples, ..Causes::default() }
}

fn rank(case: &Case, findings: &Findings, hearing: &Hearing) -> Causes {
    let least = (LEAST_SHARE * case.excess).max(1.0);
    let (mut own_running, mut others_running) = (Vec::new(), Vec::new());
    let mut collecting = [Vec::new(), Vec::new()];
    let mut waits = FxHashMap::<_, Vec<&Finding>>::default();
    for finding in &findings.all {
        match (finding.activity.doing, finding.activity.is_turn) {
            // Where in the collector a sample falls is nothing that a program can mend.
            (Doing::Running, is_turn) if finding.frames.iter().any(|frame| is_collector(frame)) => {
                collecting[usize::from(is_turn)].push(finding);
            }
            (Doing::Running, false) => own_running.push(finding),
            (Doing::Running, true) => others_running.push(finding),
            _ if finding.is_own_doing() => {}
            // A limit on CPU time hands the CPU to whoever happens to be there.
            (Doing::Preempted | Doing::Queued, is_turn) if hearing.is_throttled => {
                waits.entry((Doing::Preempted, is_turn, &None, &[][..])).or_default().push(finding);
            }
            (doing, is_turn) => {
                let key = (doing, is_turn, &finding.activity.wait, finding.frames_inside());
                waits.entry(key).or_default().push(finding);
            }
        }
    }
    let mut all = Vec::from_iter(waits.into_values().map(Cluster::whole));
    all.extend(collecting.map(Cluster::mixed));
    all.extend(clusters::split(own_running, least, case.least_samples));
    all.extend(clusters::split(others_running, least, 0));
    all.retain(|cluster| cluster.excess() >= least);
    all.sort_by(|one, other| other.excess().total_cmp(&one.excess()));
    all.truncate(MAX_CAUSES);

    // Slow calls may also be quicker in some things, so that the causes add up to more.
    let explained: f64 = all.iter().map(Cluster::excess).sum();
    let whole = explained.max(case.excess);
    let describe = |cluster| wording::cause(cluster, whole, case, findings, hearing);
    let mut causes =
        Causes { causes: all.iter().filter_map(describe).collect(), ..unexplained(case, findings) };
    causes.unexplained_ns = causes.unexplained_ns.saturating_sub(explained as u64);
    if causes.causes.is_empty() || 2 * causes.unexplained_ns > causes.excess_ns {
        causes.remark = Some(wording::remark(&causes, case, findings, hearing));
    }
    causes
}
