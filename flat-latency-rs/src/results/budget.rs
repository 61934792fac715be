//! Limits that a latency must keep to.

use crate::model::error::{Error, Result};
use crate::results::report::{ProbeReport, Report, Times};
use crate::spec::parse_duration;
use flat::__private::{Nanos, Tally, doubt, fewest_calls, names_function};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

/// A figure of a distribution: `p99`, `p99.9`, `max` or `mean`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    Percentile(f64),
    Max,
    Mean,
}

impl Statistic {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase();
        Some(match (&*text, text.strip_prefix('p')) {
            ("max" | "p100", _) => Self::Max,
            ("mean", _) => Self::Mean,
            // The JSON spells p99.9 as `p999`.
            (_, Some(nines)) if nines.len() > 2 && nines.bytes().all(|digit| digit == b'9') => {
                Self::Percentile(format!("99.{}", &nines[2..]).parse().ok()?)
            }
            (_, number) => Self::Percentile(
                number?.parse().ok().filter(|percent| *percent > 0.0 && *percent < 100.0)?,
            ),
        })
    }

    pub fn of(self, times: &Times) -> u64 {
        match self {
            Self::Percentile(percent) => times.percentile(percent),
            Self::Max => times.max_ns,
            Self::Mean => times.mean_ns,
        }
    }

    /// Where the true value lies, with 95% confidence. `None` if the calls are too few to bound it,
    /// and for a maximum, which no number of calls bounds.
    pub fn bounds(self, times: &Times) -> Option<[u64; 2]> {
        const DEVIATIONS: f64 = 1.96;
        let count = Some(times.count).filter(|count| *count >= self.fewest_calls())? as f64;
        match self {
            Self::Max => None,
            Self::Percentile(percent) => {
                let margin = DEVIATIONS * (percent * (100.0 - percent) / count).sqrt();
                Some([percent - margin, percent + margin].map(|percent| times.percentile(percent)))
            }
            Self::Mean => {
                let squares = times.buckets.iter().map(|&[low, high, calls]| {
                    (low.midpoint(high) as f64 - times.mean_ns as f64).powi(2) * calls as f64
                });
                let margin =
                    (DEVIATIONS * (squares.sum::<f64>() / (count - 1.0) / count).sqrt()) as u64;
                Some([times.mean_ns.saturating_sub(margin), times.mean_ns.saturating_add(margin)])
            }
        }
    }

    pub fn fewest_calls(self) -> u64 {
        match self {
            Self::Percentile(percent) => fewest_calls(percent),
            Self::Max => 1,
            Self::Mean => 10,
        }
    }

    pub fn doubt(self, calls: u64) -> Option<String> {
        let fewest = self.fewest_calls();
        match self {
            Self::Percentile(percent) => doubt(percent, calls),
            _ => (1..fewest)
                .contains(&calls)
                .then(|| format!("{calls} calls are too few for {self}, which takes {fewest}")),
        }
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percentile(percent) => write!(out, "p{percent}"),
            Self::Max => out.write_str("max"),
            Self::Mean => out.write_str("mean"),
        }
    }
}

/// `[NAME:]STATISTIC`, as both kinds of limit begin.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProbeSelector {
    pattern: String,
    pub statistic: Statistic,
}

impl ProbeSelector {
    pub fn parse(text: &str) -> Option<Self> {
        let (pattern, statistic) = text.rsplit_once(':').unwrap_or(("*", text));
        Some(Self {
            pattern: Some(pattern.trim()).filter(|pattern| !pattern.is_empty())?.into(),
            statistic: Statistic::parse(statistic)?,
        })
    }

    /// The probes that it names, and that fired or are said to lack calls.
    pub fn probes<'a>(&self, report: &'a Report) -> impl Iterator<Item = &'a ProbeReport> {
        let is_named = move |probe: &&ProbeReport| {
            names_function(&self.pattern, &probe.name)
                || self.pattern.contains([':', ' ']) && self.pattern == report.title(probe)
        };
        let lacking =
            HashSet::<_>::from_iter(report.unmeasured.iter().flat_map(|part| &part.probes));
        let counts =
            move |probe: &&ProbeReport| !tally(probe).is_empty() || lacking.contains(&probe.name);
        report.probes.iter().filter(counts).filter(is_named)
    }

    pub fn never_fired(&self) -> String {
        if self.pattern == "*" {
            "no probe fired".into()
        } else {
            format!("no probe named `{}` fired", self.pattern)
        }
    }
}

/// A call that is still under way counts as unfinished.
pub(crate) fn tally(probe: &ProbeReport) -> Tally {
    let mut tally = probe.figures.tally();
    probe
        .figures
        .running
        .iter()
        .for_each(|running| tally.add_unfinished(running.oldest_running_ns));
    tally
}

/// Nearly every run that is cut short leaves some, so young ones are a doubt rather than a breach.
pub(crate) fn unended(tally: &Tally) -> Option<String> {
    (tally.unfinished > 0).then(|| {
        format!(
            "{} had not ended, the oldest after {}, and may have gone on to break it",
            crate::model::phrases::some_calls(tally.unfinished),
            Nanos(tally.oldest_unfinished)
        )
    })
}

pub(crate) fn both(one: Option<String>, other: Option<String>) -> Option<String> {
    one.into_iter().chain(other).reduce(|one, other| format!("{one}, and {other}"))
}

/// A limit such as `parse:p99<2ms`. The name takes a glob, and without it every probe is meant. The
/// statistic is any percentile, `max` or `mean`. Made with [`str::parse`].
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    text: String,
    subject: ProbeSelector,
    /// The least that breaks it.
    limit: u64,
}

/// How one probe fared against one limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The limit, as it was written.
    pub limit: String,
    /// `None` if no probe that it names fired.
    pub probe: Option<String>,
    /// Whether it was kept.
    pub passed: bool,
    /// The figure, or what else broke it.
    pub detail: String,
    /// Why the figure may be chance, or may have been worse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || {
            Error::Usage(format!(
                "`{text}` is not a budget: write 'NAME:p99<2ms' in quotes, with any percentile, max or mean"
            ))
        };
        let (subject, limit) = text.rsplit_once('<').ok_or_else(wrong)?;
        let subject = ProbeSelector::parse(subject).ok_or_else(wrong)?;
        let nanos = parse_duration(limit.trim_start_matches('='))?.as_nanos() as u64;
        Ok(Self { text: text.into(), subject, limit: nanos + u64::from(limit.starts_with('=')) })
    }
}

impl Budget {
    /// One verdict for each probe that it names. It also fails if none of them fired, if events were
    /// lost or part of the run is unmeasured, or if a call that failed, was unwound or is unfinished ran past the limit.
    pub fn check(&self, report: &Report) -> Vec<Verdict> {
        let statistic = self.subject.statistic;
        let verdict = |probe: &ProbeReport| {
            let (tally, value) = (tally(probe), statistic.of(&probe.figures.times));
            let figure = format!("{statistic} is {}", Nanos(value));
            let shortfall = report.shortfall(&probe.name);
            let breach = if tally.completed.count() == 0 {
                shortfall.or(Some("no call completed".into()))
            } else if value >= self.limit {
                Some(figure.clone())
            } else {
                tally.overrun(self.limit).or(shortfall)
            };
            let passed = breach.is_none();
            let unended = unended(&tally).filter(|_| passed);
            let warning = both(statistic.doubt(tally.completed.count()), unended);
            Verdict {
                limit: self.text.clone(),
                probe: Some(report.title(probe)),
                passed,
                detail: breach.unwrap_or(figure),
                warning,
            }
        };
        Verdict::or_unmatched(
            self.subject.probes(report).map(verdict).collect(),
            &self.text,
            &self.subject,
        )
    }
}

impl Verdict {
    pub(crate) fn or_unmatched(
        verdicts: Vec<Self>,
        limit: &str,
        subject: &ProbeSelector,
    ) -> Vec<Self> {
        let unmatched = || Self {
            limit: limit.into(),
            probe: None,
            passed: false,
            detail: subject.never_fired(),
            warning: None,
        };
        if verdicts.is_empty() { vec![unmatched()] } else { verdicts }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = self.probe.as_ref().map(|probe| format!(" by {probe}")).unwrap_or_default();
        write!(
            out,
            "{} is {}{by}: {}",
            self.limit,
            if self.passed { "kept" } else { "broken" },
            self.detail
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::merge::tests::report;
    use crate::results::report::Unmeasured;

    fn check(budget: &str, report: &Report) -> (bool, String, bool) {
        let verdict = budget.parse::<Budget>().unwrap().check(report).remove(0);
        (verdict.passed, verdict.detail, verdict.warning.is_some())
    }

    #[test]
    fn a_budget_is_kept_only_by_a_whole_measurement() {
        let mut report = report(1..=200);
        assert_eq!(check("parse:p50<101ns", &report), (true, "p50 is 100 ns".into(), false));
        assert_eq!(
            [check("shop::*:p50<100ns", &report).0, check("p50 <= 100 ns", &report).0],
            [false, true]
        );
        assert_eq!(check("p999<1us", &report), (true, "p99.9 is 200 ns".into(), true));
        assert_eq!(check("prase:max<1s", &report).1, "no probe named `prase` fired");
        (report.probes[0].figures.unfinished, report.probes[0].figures.oldest_unfinished_ns) =
            (1, 5000);
        assert_eq!(check("mean<1us", &report).1, "a call is unfinished after 5.00 µs");
        let verdict = "mean<1s".parse::<Budget>().unwrap().check(&report).remove(0);
        assert!(verdict.passed && verdict.warning.unwrap().contains("had not ended"));
        for (probes, passes) in
            [(vec![], false), (vec!["shop::parse"], false), (vec!["other"], true)]
        {
            let probes = probes.into_iter().map(String::from).collect();
            report.coverage.unmeasured = vec![Unmeasured { probes, reason: "unseen".into() }];
            assert_eq!(check("mean<1s", &report).0, passes);
        }
        report.coverage.warnings.push("detached shop::parse when probing cost 90%".into());
        assert!(!check("mean<1s", &report).0, "the first release had only this warning");
        report.coverage.warnings.clear();
        report.coverage.lost_events = 1;
        assert!(!check("mean<1s", &report).0);
    }

    #[test]
    fn names_may_hold_the_separators() {
        assert_eq!("<A as B>::f:P99<1ms".parse::<Budget>().unwrap().subject.pattern, "<A as B>::f");
        assert!(
            ["parse", "parse:p99", "parse<1ms", "p99<1", "p0<1ms", ":p99<1ms", "p101<1s"]
                .iter()
                .all(|text| text.parse::<Budget>().is_err())
        );
    }
}
