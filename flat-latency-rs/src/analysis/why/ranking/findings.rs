//! Sums each activity over the slow calls, beside what it takes of so many typical ones.
//!
//! A call with one sample in it may be slow only because of that sample, or of a hiccup of the machine
//! that the sample ran into. Those fall where typical calls run. So such a sample counts only in a
//! function that has far more than its usual share of them.

use super::Case;
use super::sources::Sources;
use crate::analysis::why::activity::{Activity, ActivityId, Doing};
use crate::analysis::why::evidence::{CallRecord, Hearing};
use crate::analysis::why::log::Amount;
use crate::results::causes::Frame;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// How many times its usual share of the samples such a function must have.
const UNUSUAL: f64 = 4.0;
/// With fewer samples, it is not known which functions typical calls are in.
const TELLING_SAMPLES: u32 = 10;
const OWN_THREADS: [&str; 2] = ["flat-reader", "flat-probe"];

pub(super) struct Finding {
    pub activity: Activity,
    /// Each has the innermost frame first.
    pub frames: Vec<Rc<Frame>>,
    pub waker: Vec<Rc<Frame>>,
    /// How many of the frames are the timed function's or inside it, if that is among them.
    pub timed: Option<usize>,
    /// Its time in each slow call that has it, by the call's index.
    pub by_call: Vec<(usize, f64)>,
    pub slow: f64,
    pub samples: u32,
    pub typical: f64,
}

impl Finding {
    /// Who has called the timed function makes no difference.
    pub fn frames_inside(&self) -> &[Rc<Frame>] {
        &self.frames[..self.timed.unwrap_or(self.frames.len())]
    }

    /// Whether flat itself has taken the CPU, as it does where the target uses them all.
    pub fn is_own_doing(&self) -> bool {
        self.activity.doing == Doing::Preempted
            && self.activity.wait.as_deref().is_some_and(|task| OWN_THREADS.contains(&task))
    }

    fn add(&mut self, call: usize, amount: Amount) {
        self.by_call.push((call, amount.nanos));
        self.slow += amount.nanos;
        self.samples += amount.samples;
    }

    /// The innermost function that is the program's own, and what the kernel does for it.
    fn spot(&self) -> (&str, Option<&str>) {
        let own = self.frames.iter().find(|frame| !frame.is_library).or(self.frames.first());
        (own.map_or("", |frame| &frame.function), self.activity.wait.as_deref())
    }
}

pub(super) struct Findings {
    pub all: Vec<Finding>,
    /// The functions that typical calls were seen in, if they were seen enough.
    pub usual_functions: Option<FxHashSet<String>>,
    /// How many samples did not count, and the function that has the most of those.
    pub doubted: u32,
    pub doubted_function: Option<String>,
}

impl Findings {
    pub fn of(case: &Case, hearing: &Hearing, sources: &Sources) -> Self {
        let (mut all, mut indices) = (Vec::new(), FxHashMap::default());
        let of_calls = case.calls.iter().flat_map(|call| &call.amounts);
        for (id, _) in case.baseline.amounts.iter().chain(of_calls) {
            indices.entry(*id).or_insert_with(|| {
                all.push(new_finding(*id, case, hearing, sources));
                all.len() - 1
            });
        }
        let mut findings = Self { all, usual_functions: None, doubted: 0, doubted_function: None };
        findings.add_typical(case, &indices);

        let (mut lone_samples, mut accounted) = (Vec::new(), 0.0);
        for (number, call) in case.calls.iter().enumerate() {
            let (is_lone, scale) = (call.samples() == 1, scale_of_samples(call, hearing));
            for &(id, Amount { nanos, samples }) in &call.amounts {
                if samples == 0 || !is_lone {
                    let nanos = call.weight * if samples > 0 { scale * nanos } else { nanos };
                    accounted += if samples > 0 { nanos } else { 0.0 };
                    findings.all[indices[&id]].add(number, Amount { nanos, samples });
                } else if call.unsampled_length(hearing.timer) >= case.baseline.limit {
                    lone_samples.push((indices[&id], number, call.weight * nanos));
                }
            }
        }
        findings.add_lone_samples(&lone_samples, case.running - accounted);
        findings
    }

    /// How much more of the slow calls flat's own threads have taken than of typical ones.
    pub fn own_time(&self) -> f64 {
        let own = self.all.iter().filter(|finding| finding.is_own_doing());
        own.map(|finding| finding.slow - finding.typical).sum::<f64>().max(0.0)
    }

    fn add_typical(&mut self, case: &Case, indices: &FxHashMap<ActivityId, usize>) {
        let (mut functions, mut samples) = (FxHashSet::default(), 0);
        for (id, amount) in &case.baseline.amounts {
            let finding = &mut self.all[indices[id]];
            finding.typical = amount.nanos * case.count;
            samples += amount.samples;
            if !finding.activity.is_turn {
                functions
                    .extend(finding.frames.iter().map(|frame| frame.function.as_str().to_owned()));
            }
        }
        self.usual_functions = (samples >= TELLING_SAMPLES).then_some(functions);
    }

    /// Each is a finding, a call and a time. Together they stand for no more than `room`.
    fn add_lone_samples(&mut self, samples: &[(usize, usize, f64)], room: f64) {
        let is_running =
            |it: &&Finding| it.activity.doing == Doing::Running && !it.activity.is_turn;
        let (mut usual, mut seen) =
            (FxHashMap::<_, f64>::default(), FxHashMap::<_, f64>::default());
        for finding in self.all.iter().filter(is_running) {
            *usual.entry(finding.spot()).or_default() += finding.typical;
        }
        for (finding, _, nanos) in samples {
            *seen.entry(self.all[*finding].spot()).or_default() += nanos;
        }
        let [all_usual, all_seen] = [&usual, &seen].map(|times| times.values().sum::<f64>());
        let is_doubtful = |spot: &(&str, Option<&str>)| {
            usual.get(spot).is_some_and(|usual| seen[spot] * all_usual < UNUSUAL * usual * all_seen)
        };
        let doubtful = seen.iter().filter(|(spot, _)| is_doubtful(spot));
        let likeliest = doubtful.max_by(|one, other| one.1.total_cmp(other.1));
        let doubted_function = likeliest.map(|((function, _), _)| function.to_string());
        let counted =
            Vec::from_iter(samples.iter().filter(|it| !is_doubtful(&self.all[it.0].spot())));

        let scale = (room.max(0.0) / all_seen).min(1.0);
        (self.doubted, self.doubted_function) =
            ((samples.len() - counted.len()) as u32, doubted_function);
        for &(finding, call, nanos) in counted {
            self.all[finding].add(call, Amount { nanos: scale * nanos, samples: 1 });
        }
    }
}

fn new_finding(id: ActivityId, case: &Case, hearing: &Hearing, sources: &Sources) -> Finding {
    let activity = hearing.catalog.activity(id).clone();
    let [frames, waker] =
        [activity.stack, activity.waker].map(|it| sources.stack(&hearing.catalog, it));
    let is_timed = |frame: &Rc<Frame>| is_frame_of(frame, case.name);
    let timed =
        frames.iter().rposition(is_timed).map(|index| index + 1).filter(|_| !activity.is_turn);
    Finding {
        activity,
        frames,
        waker,
        timed,
        by_call: Vec::new(),
        slow: 0.0,
        samples: 0,
        typical: 0.0,
    }
}

fn is_frame_of(frame: &Frame, path: &str) -> bool {
    // The body of an async function is a closure in it.
    if let Some(rest) = frame.function.strip_prefix(path) {
        return rest.is_empty() || rest.starts_with("::{");
    }
    // Line tables alone give an inlined function no path.
    let bare_name = frame.function.split('<').next();
    frame.is_inlined && !frame.is_library && path.rsplit("::").next() == bare_name
}

/// What makes the samples of a call add up to the time for which it ran. If many are missing, the
/// rest is left unexplained.
fn scale_of_samples(call: &CallRecord, hearing: &Hearing) -> f64 {
    let (mut sampled, mut running) = (0.0, call.running as f64);
    for (id, amount) in &call.amounts {
        let activity = hearing.catalog.activity(*id);
        if amount.samples > 0 {
            sampled += amount.nanos;
        } else if activity.doing == Doing::Stalled && !activity.is_turn {
            running -= amount.nanos;
        }
    }
    (running / f64::max(sampled, 1.0)).clamp(0.0, 1.5)
}
