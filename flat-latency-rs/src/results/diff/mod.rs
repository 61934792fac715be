//! Two latency reports, or two sets of runs, side by side.

mod runs;

use crate::model::error::{Error, Result};
use crate::model::kind::Engine;
use crate::model::warning::{Warning, WarningCode};
use crate::results::budget::{ProbeSelector, Statistic, Verdict, both, tally, unended};
use crate::results::merge::{Series, distinct};
use crate::results::report::{Coverage, Header, Identity, ProbeReport, Report, Times};
use flat::__private::Nanos;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::str::FromStr;
use std::time::SystemTime;

const STATISTICS: [Statistic; 6] = [
    Statistic::Percentile(50.0),
    Statistic::Percentile(90.0),
    Statistic::Percentile(99.0),
    Statistic::Percentile(99.9),
    Statistic::Max,
    Statistic::Mean,
];

/// The result of [`compare`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// When and where it was made.
    #[serde(flatten)]
    pub header: Header,
    /// What the earlier report covers.
    pub old: Coverage,
    /// What the later one does.
    pub new: Coverage,
    /// What makes the two hard to compare.
    pub warnings: Vec<String>,
    /// The kind of each warning, in the same order. The first release saved none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warning_codes: Vec<WarningCode>,
    /// Each probe that fired in either.
    pub probes: Vec<Pair>,
    /// One for each tolerance and probe.
    pub verdicts: Vec<Verdict>,
}

/// One probe in both reports.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pair {
    /// The probe's name, as [`Report::title`] gives it.
    pub name: String,
    /// `None` if that report lacks it.
    pub old: Option<Side>,
    /// `None` if the new report lacks it.
    pub new: Option<Side>,
    /// Empty unless calls completed in both.
    pub changes: Vec<Change>,
}

/// What became of one report's calls.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are as in a report")]
pub struct Side {
    pub engine: Engine,
    pub count: u64,
    #[serde(default)]
    pub failed: u64,
    pub unwound: u64,
    pub unfinished: u64,
}

/// One figure, before and after.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// Such as `p99`.
    pub statistic: String,
    /// Before. Of several runs, it is the median.
    pub old_ns: u64,
    /// After.
    pub new_ns: u64,
    /// If there are several runs, the figure of each earlier one, the least first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub old_runs_ns: Vec<u64>,
    /// The same of the later ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_runs_ns: Vec<u64>,
    /// The growth; negative if it shrank.
    pub percent: f64,
    /// Whether chance can explain it.
    pub finding: Finding,
}

/// How two figures compare. With several runs, the noise is how much those differ. With one on each
/// side it is that of the calls, which knows nothing of what else differed between the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Finding {
    /// With 95% confidence, the new one is above.
    Slower,
    /// With 95% confidence, the new one is below.
    Faster,
    /// Noise can explain the difference.
    WithinNoise,
    /// There are too few calls to tell. The maximum of one run always is one call.
    TooFewSamples,
}

/// A limit on growth such as `p99:10%` or `parse:mean:5%`. Made with [`str::parse`].
#[derive(Clone, Debug, PartialEq)]
pub struct Tolerance {
    text: String,
    subject: ProbeSelector,
    percent: f64,
}

impl FromStr for Tolerance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = text.rsplit_once(':').and_then(|(subject, percent)| {
            let percent = percent
                .trim()
                .trim_end_matches('%')
                .trim()
                .parse()
                .ok()
                .filter(|percent| (0.0..1e9).contains(percent))?;
            Some(Self { text: text.into(), subject: ProbeSelector::parse(subject)?, percent })
        });
        parsed.ok_or_else(|| Error::Usage(format!("`{text}` is not a tolerance: write p99:10% or NAME:p99:10%, with any percentile, max or mean")))
    }
}

/// Sets two reports side by side. A tolerance is broken as a [`Budget`](crate::budget::Budget) is,
/// by any probe that fired in `old`.
pub fn compare(old: &Report, new: &Report, tolerances: &[Tolerance]) -> Comparison {
    compare_totals(old, new, &Runs::default(), tolerances)
}

/// As [`compare`], for several runs on each side. Growth breaks a tolerance only if it is beyond the
/// noise between the runs. A run that is given twice counts once.
///
/// # Errors
/// If a side has no run.
pub fn compare_runs(
    old: &[Report],
    new: &[Report],
    tolerances: &[Tolerance],
) -> Result<Comparison> {
    let sides = [old, new].map(|runs| distinct(runs.to_vec()));
    let [old, new] = sides.each_ref().map(|runs| {
        let mut series = Series::new();
        series.add_all(runs.iter().cloned());
        series
    });
    let Some((old, new)) = old.total().zip(new.total()) else {
        return Err(Error::Usage("a comparison needs at least one run on each side".into()));
    };
    let mut runs = Runs::default();
    if sides.iter().any(|side| side.len() > 1) {
        for (side, reports) in sides.iter().enumerate() {
            for probe in reports.iter().flat_map(|report| &report.probes) {
                let times = Some(&probe.figures.times).filter(|times| times.count > 0);
                runs.0.entry(probe.identity()).or_default()[side].extend(times);
            }
        }
    }
    Ok(compare_totals(old, new, &runs, tolerances))
}

/// Each probe's times in each of the old and the new runs. It is empty if there is one run on each side.
#[derive(Default)]
struct Runs<'a>(HashMap<Identity, [Vec<&'a Times>; 2]>);

fn compare_totals(old: &Report, new: &Report, runs: &Runs, tolerances: &[Tolerance]) -> Comparison {
    let [before, after] = [old, new].map(|report| {
        HashMap::<_, _>::from_iter(report.probes.iter().map(|probe| (probe.identity(), probe)))
    });
    let fresh = new
        .probes
        .iter()
        .filter(|probe| !before.contains_key(&probe.identity()))
        .map(|probe| (new.title(probe), None, Some(probe)));
    let all = old
        .probes
        .iter()
        .map(|probe| (old.title(probe), Some(probe), after.get(&probe.identity()).copied()))
        .chain(fresh);
    let fired =
        all.filter(|(_, old, new)| old.iter().chain(new).any(|probe| !tally(probe).is_empty()));
    let probes = Vec::from_iter(fired.map(|(name, old, new)| Pair::of(name, old, new, runs)));

    let (mut warnings, mut warning_codes) = (Vec::new(), Vec::new());
    let mut warn =
        |code, text: String| Warning::new(code, text).add_to(&mut warnings, &mut warning_codes);
    let mixed = probes
        .iter()
        .filter(|pair| pair.old.zip(pair.new).is_some_and(|(old, new)| old.engine != new.engine));
    let mixed = Vec::from_iter(mixed.map(|pair| &pair.name));
    if !mixed.is_empty() {
        warn(
            WarningCode::MixedEngines,
            format!(
                "the engines differ for {}. The perf engine adds microseconds to each call, and the in-process one nanoseconds: measure both with the same --engine",
                crate::model::phrases::some_of(&mixed)
            ),
        );
    }
    for (what, old, new) in [
        ("hosts", &old.header.host, &new.header.host),
        ("kernels", &old.header.kernel, &new.header.kernel),
    ] {
        if old != new {
            warn(
                WarningCode::MixedMachines,
                format!(
                    "the {what} differ: {old}, and then {new}. That alone can change the times"
                ),
            );
        }
    }
    for (which, report) in [("old", old), ("new", new)] {
        for Warning { code, text, .. } in Warning::all_of(&report.warnings, &report.warning_codes) {
            warn(code, format!("in the {which} run, {text}"));
        }
    }

    let verdicts = tolerances.iter().flat_map(|tolerance| {
        let verdict = |probe: &ProbeReport| {
            let shortfall = [("new", new), ("old", old)].into_iter().find_map(|(which, report)| {
                Some(format!("in the {which} run, {}", report.shortfall(&probe.name)?))
            });
            let counterpart = after.get(&probe.identity()).copied();
            tolerance.check(old.title(probe), probe, counterpart, runs, shortfall)
        };
        Verdict::or_unmatched(
            tolerance.subject.probes(old).map(verdict).collect(),
            &tolerance.text,
            &tolerance.subject,
        )
    });
    let header = Header::new("diff", SystemTime::now());
    Comparison {
        header,
        old: old.coverage.clone(),
        new: new.coverage.clone(),
        warnings,
        warning_codes,
        verdicts: verdicts.collect(),
        probes,
    }
}

impl Pair {
    fn of(name: String, old: Option<&ProbeReport>, new: Option<&ProbeReport>, runs: &Runs) -> Self {
        let side = |probe @ ProbeReport { engine, figures, .. }: &ProbeReport| Side {
            engine: *engine,
            count: figures.times.count,
            failed: figures.failed,
            unwound: figures.unwound,
            unfinished: tally(probe).unfinished,
        };
        let changes = old.zip(new).into_iter().flat_map(|(old, new)| {
            STATISTICS
                .into_iter()
                .filter_map(move |statistic| Change::of(statistic, old, new, runs))
        });
        Self { name, old: old.map(side), new: new.map(side), changes: changes.collect() }
    }
}

impl Change {
    fn of(statistic: Statistic, old: &ProbeReport, new: &ProbeReport, runs: &Runs) -> Option<Self> {
        let times = Some([old, new].map(|probe| &probe.figures.times))
            .filter(|both| both.iter().all(|times| times.count > 0))?;
        let [old_runs_ns, new_runs_ns] = [0, 1].map(|side| {
            let of_runs = runs.0.get(&old.identity()).into_iter().flat_map(|sides| &sides[side]);
            let mut figures = Vec::from_iter(of_runs.map(|times| statistic.of(times)));
            figures.sort_unstable();
            figures
        });
        let ([old_ns, new_ns], finding) = if old_runs_ns.is_empty() || new_runs_ns.is_empty() {
            let finding = match times.map(|times| statistic.bounds(times)) {
                [Some(old), Some(new)] if new[0] > old[1] => Finding::Slower,
                [Some(old), Some(new)] if new[1] < old[0] => Finding::Faster,
                [Some(_), Some(_)] => Finding::WithinNoise,
                _ => Finding::TooFewSamples,
            };
            (times.map(|times| statistic.of(times)), finding)
        } else {
            let medians = [runs::median(&old_runs_ns), runs::median(&new_runs_ns)];
            (medians, runs::finding(&old_runs_ns, &new_runs_ns))
        };
        let percent =
            (1e4 * (new_ns as f64 - old_ns as f64) / old_ns.max(1) as f64).round() / 100.0;
        let statistic = statistic.to_string();
        Some(Self { statistic, old_ns, new_ns, old_runs_ns, new_runs_ns, percent, finding })
    }
}

impl Tolerance {
    /// `shortfall` says why either run lacks calls.
    fn check(
        &self,
        name: String,
        old: &ProbeReport,
        new: Option<&ProbeReport>,
        runs: &Runs,
        shortfall: Option<String>,
    ) -> Verdict {
        let statistic = self.subject.statistic;
        let mut verdict = Verdict {
            limit: self.text.clone(),
            probe: Some(name),
            passed: false,
            detail: String::new(),
            warning: None,
        };
        let Some((new, change)) =
            new.and_then(|new| Some((new, Change::of(statistic, old, new, runs)?)))
        else {
            // There is no figure to grow from.
            let is_old = old.figures.times.count == 0;
            verdict.passed = is_old && shortfall.is_none();
            let which = if is_old { "old" } else { "new" };
            verdict.detail = shortfall.unwrap_or(format!("no call completed in the {which} run"));
            return verdict;
        };
        let figure = format!(
            "{statistic} went from {} to {} ({:+.1}%)",
            Nanos(change.old_ns),
            Nanos(change.new_ns),
            change.percent
        );
        // Calls that never completed are held to those of the old run too, such as an idle thread's.
        let before = tally(old);
        let incomplete =
            [before.failed.max(), before.unwound_times.max(), before.oldest_unfinished];
        let longest = incomplete.into_iter().fold(change.old_ns, u64::max);
        let overrun =
            || tally(new).overrun((longest as f64 * (1.0 + self.percent / 100.0)) as u64 + 1);
        let has_grown = change.percent > self.percent;
        let is_chance = has_grown && change.finding == Finding::WithinNoise;
        let is_noise_of_runs = is_chance && !change.old_runs_ns.is_empty();
        let breach = if has_grown && !is_noise_of_runs {
            Some(figure.clone())
        } else {
            overrun().or(shortfall)
        };
        let doubt = statistic.doubt(old.figures.times.count.min(new.figures.times.count));
        let chance = if is_noise_of_runs {
            Some("the runs differ too much among themselves to call that growth a regression: make more runs".into())
        } else {
            is_chance.then(|| "chance can explain that change: measure more calls".into())
        };
        Verdict {
            passed: breach.is_none(),
            warning: both(both(doubt, chance), unended(&tally(new)).filter(|_| breach.is_none())),
            detail: breach.unwrap_or(figure),
            ..verdict
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::merge::tests::report;

    fn spread(calls: u64, scale: u64) -> Report {
        report((0..calls).map(|call| (1000 + call % 100 * 10) * scale))
    }

    #[test]
    fn a_change_is_called_one_only_where_the_calls_are_enough() {
        let findings = |calls, scale| {
            Vec::from_iter(
                compare(&spread(calls, 100), &spread(calls, scale), &[]).probes[0]
                    .changes
                    .iter()
                    .map(|change| change.finding),
            )
        };
        use Finding::*;
        assert_eq!(
            findings(1000, 150),
            [Slower, Slower, Slower, TooFewSamples, TooFewSamples, Slower]
        );
        assert_eq!(
            findings(100, 98),
            [WithinNoise, WithinNoise, TooFewSamples, TooFewSamples, TooFewSamples, WithinNoise]
        );
        assert_eq!(findings(10_000, 90)[..4], [Faster; 4]);
    }

    #[test]
    fn with_several_runs_only_growth_beyond_their_noise_is_a_regression() {
        let judge = |old: &[u64], new: &[u64]| {
            // Results that begin at the same moment would be taken for one run.
            let run = |scale: &u64| {
                let mut report = spread(10_000, *scale);
                report.coverage.header.start_time_ns = *scale;
                report
            };
            let runs = |scales: &[u64]| Vec::from_iter(scales.iter().map(run));
            let mut comparison =
                compare_runs(&runs(old), &runs(new), &["p99:10%".parse().unwrap()]).unwrap();
            let verdict = comparison.verdicts.remove(0);
            (comparison.probes[0].changes[2].finding, verdict.passed, verdict.warning.is_some())
        };
        use Finding::*;
        assert_eq!(judge(&[100], &[125]), (Slower, false, false));
        assert_eq!(judge(&[80, 100, 130], &[95, 125, 135]), (WithinNoise, true, true));
        assert_eq!(judge(&[98, 100, 103], &[122, 125, 126]), (Slower, false, false));
        assert_eq!(judge(&[98, 100, 101, 103], &[125]), (Slower, false, false));
        assert_eq!(judge(&[99, 100, 101], &[104, 105, 106]), (Slower, true, false));
        assert_eq!(judge(&[122, 125, 126], &[98, 100, 103]), (Faster, true, false));
        assert!(compare_runs(&[], &[spread(1, 1)], &[]).is_err());
    }

    #[test]
    fn a_tolerance_is_broken_by_growth_silence_or_a_new_hang() {
        let passes = |new: &Report| {
            compare(&spread(1000, 100), new, &["p99:10%".parse().unwrap()]).verdicts[0].passed
        };
        let mut hanging = spread(1000, 100);
        (hanging.probes[0].figures.unfinished, hanging.probes[0].figures.oldest_unfinished_ns) =
            (1, 1 << 30);
        assert_eq!(
            [&spread(1000, 108), &spread(1000, 112), &report([]), &hanging].map(passes),
            [true, false, false, false]
        );
        let mut partial = spread(1000, 100);
        partial.coverage.warn(Warning::unmeasured(WarningCode::CpuCameOnline, "a CPU came online"));
        let from_partial = compare(&partial, &spread(1000, 100), &["p99:10%".parse().unwrap()]);
        assert!(!passes(&partial) && !from_partial.verdicts[0].passed);
        assert!(
            ["p99", "10%", "p99:-1%", "p99:x"]
                .iter()
                .all(|text| text.parse::<Tolerance>().is_err())
        );
    }
}
