//! Compares a report with the truth. It knows the JSON, and nothing of any engine.

use super::truth::{Bounds, Truth};
use serde_json::{Value, json};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The program's output or exit status changed.
    Harm,
    /// The tool refused, crashed or hung.
    NoReport,
    MissingRow,
    ExtraCalls,
    MissedCalls,
    ExtraReturns,
    /// A call that returned is reported as unwound or unfinished.
    MissedReturns,
    ExtraUnwinds,
    WrongDuration,
    /// The groups or the slowest calls of a row do not agree with the row.
    Inconsistent,
    /// No call has had the calls inside it that a slow one is shown with.
    WrongTree,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    pub detail: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.kind, self.detail)
    }
}

/// What the judge makes of one row.
#[derive(Default)]
pub struct Finding {
    pub faults: Vec<Fault>,
    /// Set if the row is unmeasured in part, or lacks calls and says so.
    pub flag: Option<String>,
    /// How many calls it reports as unwound.
    pub unwound: usize,
}

/// Why any number of this row's calls may be missing, if the report says that they may.
pub fn why_unmeasured(report: &Value, name: &str) -> Option<String> {
    if number(&report["lost_events"]) > 0 {
        return Some(format!("{} events were lost", report["lost_events"]));
    }
    let covers = |part: &&Value| {
        let probes = list(&part["probes"]);
        probes.is_empty() || probes.iter().any(|probe| probe == name)
    };
    list(&report["unmeasured"]).iter().find(covers).map(|part| part["reason"].to_string())
}

fn is_named_in_warning(report: &Value, name: &str) -> bool {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let names_it = |warning: &str| {
        warning.match_indices(name).any(|(start, _)| {
            !warning[..start].ends_with(is_in_name)
                && !warning[start + name.len()..].starts_with(is_in_name)
        })
    };
    list(&report["warnings"]).iter().filter_map(Value::as_str).any(names_it)
}

/// A flag excuses missing calls. It never excuses an invented call or a wrong duration.
pub fn judge(report: &Value, name: &str, truth: &Truth) -> Finding {
    let reentries = if why_unmeasured(report, name).is_some() { &truth.reentries[..] } else { &[] };
    let mut finding = judge_counts(report, name, truth.fates(), reentries.len());
    let Some(row) = row(report, name) else { return finding };
    for (times, calls) in [(row, &truth.returned), (&row["unwound_times"], &truth.unwound)] {
        // Surplus calls have no bounds, and are a fault already.
        if !times.is_null()
            && number(&times["count"]) as usize <= calls.len()
            && let Err(problem) = check_durations(times, &[calls, reentries].concat())
        {
            let detail = format!("{name}: {problem}");
            finding.faults.push(Fault { kind: Kind::WrongDuration, detail });
        }
    }
    finding
}

/// Judges a row by the true numbers of returned, unwound and unfinished calls.
///
/// An unwound call may count as unfinished: nothing need show that its frame is gone. So may the
/// part of a call before one of its `unseen_reentries`.
pub fn judge_counts(
    report: &Value,
    name: &str,
    truth: [usize; 3],
    unseen_reentries: usize,
) -> Finding {
    let unmeasured = why_unmeasured(report, name);
    // A warning is only text, which a budget does not see. So it excuses only what the row itself
    // betrays: that it is absent, or has unfinished calls.
    let is_explained = unmeasured.is_some() || is_named_in_warning(report, name);
    let Some(row) = row(report, name) else {
        if is_explained {
            return Finding { flag: Some(format!("{name} has no row")), ..Finding::default() };
        }
        let faults = vec![Fault { kind: Kind::MissingRow, detail: name.into() }];
        return Finding { faults, ..Finding::default() };
    };
    let fates = ["count", "unwound", "unfinished"].map(|field| number(&row[field]) as usize);
    let ([count, unwound, _], [true_count, true_unwound, _]) = (fates, truth);
    let [entries, true_entries] = [fates, truth].map(|fates| fates.iter().sum::<usize>());
    let detail =
        format!("{name} has [count, unwound, unfinished] {fates:?}, and the truth is {truth:?}");

    let mut finding = Finding { unwound, ..Finding::default() };
    for (is_wrong, kind) in [
        (entries > true_entries + unseen_reentries, Kind::ExtraCalls),
        (entries < true_entries && unmeasured.is_none(), Kind::MissedCalls),
        (count > true_count, Kind::ExtraReturns),
        (count < true_count && entries >= true_entries && !is_explained, Kind::MissedReturns),
        (unwound > true_unwound, Kind::ExtraUnwinds),
    ] {
        if is_wrong {
            finding.faults.push(Fault { kind, detail: detail.clone() });
        }
    }
    if let Some(reason) = unmeasured {
        finding.flag = Some(format!("{detail}: {reason}"));
    } else if is_explained && count < true_count {
        finding.flag = Some(detail);
    }
    finding
}

pub fn row<'a>(report: &'a Value, name: &str) -> Option<&'a Value> {
    list(&report["probes"]).iter().find(|row| row["name"] == name)
}

/// Each duration in the histogram must fit a call of its own, and the exact figures must fit too.
fn check_durations(times: &Value, calls: &[Bounds]) -> Result<(), String> {
    let mut calls = Vec::from_iter(calls.iter().map(Bounds::widened));
    calls.sort_by_key(|call| call.most);

    // Buckets ascend, so taking the fitting call with the lowest limit never spoils a later match.
    let mut unmatched = calls.clone();
    for bucket in list(&times["buckets"]) {
        let [low, high, count] = [0, 1, 2].map(|index| number(&bucket[index]));
        for _ in 0..count {
            let fits = |call: &Bounds| call.least < high && low <= call.most;
            let Some(index) = unmatched.iter().position(fits) else {
                return Err(format!("no call is left that can have taken {low} to {high} ns"));
            };
            unmatched.remove(index);
        }
    }
    let (count, matched) = (number(&times["count"]) as usize, calls.len() - unmatched.len());
    if matched != count {
        return Err(format!("its buckets hold {matched} of its {count} calls"));
    }
    if count == 0 {
        return Ok(());
    }

    for field in ["min_ns", "max_ns"] {
        let time = number(&times[field]);
        if !calls.iter().any(|call| (call.least..=call.most).contains(&time)) {
            return Err(format!("no call can have taken its {field}, {time}"));
        }
    }
    let most: u64 = calls.iter().rev().take(count).map(|call| call.most).sum();
    calls.sort_by_key(|call| call.least);
    let least: u64 = calls.iter().take(count).map(|call| call.least).sum();
    let total = number(&times["total_ns"]);
    if !(least..=most).contains(&total) {
        return Err(format!("its total_ns is {total}, and the truth is {least} to {most}"));
    }
    Ok(())
}

/// An absent list is empty.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

#[harness::test]
fn each_kind_of_wrong_row_is_caught_and_a_flag_excuses_only_missing_calls() {
    let bounds = |least, most| Bounds { least, most };
    let truth = Truth {
        returned: vec![bounds(10, 20), bounds(100, 200)],
        unwound: vec![bounds(0, 50)],
        unfinished: 1,
        ..Truth::default()
    };
    // The kinds of fault, and whether the row is flagged.
    let judged = |times: &[u64], unwound: u64, unfinished: u64, unmeasured: &str, warning: &str| {
        let report = json!({
            "lost_events": 0,
            "warnings": [warning],
            "unmeasured": [{"probes": [unmeasured]}],
            "probes": [{
                "name": "f", "count": times.len(), "unwound": unwound, "unfinished": unfinished,
                "min_ns": times.first(), "max_ns": times.last(), "total_ns": times.iter().sum::<u64>(),
                "buckets": Vec::from_iter(times.iter().map(|time| [*time, time + 1, 1])),
            }],
        });
        let Finding { faults, flag, .. } = judge(&report, "f", &truth);
        (Vec::from_iter(faults.iter().map(|fault| fault.kind)), flag.is_some())
    };
    assert_eq!(judged(&[15, 150], 1, 1, "g", "f is hot"), (vec![], false));
    assert_eq!(judged(&[15, 150], 0, 2, "g", ""), (vec![], false));
    assert_eq!(judged(&[15, 150], 1, 1, "f", ""), (vec![], true));
    assert_eq!(judged(&[15], 1, 2, "g", "f, g end unseen"), (vec![], true));
    assert_eq!(judged(&[15], 0, 0, "f", ""), (vec![], true));
    assert_eq!(judged(&[15], 1, 2, "g", "f_1 ends unseen, of course").0, [Kind::MissedReturns]);
    assert_eq!(judged(&[15], 1, 1, "g", "f is hot").0, [Kind::MissedCalls]);
    assert_eq!(judged(&[15, 150], 1, 2, "f", "f").0, [Kind::ExtraCalls]);
    assert_eq!(judged(&[15, 16, 150], 0, 1, "f", "f").0, [Kind::ExtraReturns]);
    assert_eq!(judged(&[15, 150], 2, 0, "f", "f").0, [Kind::ExtraUnwinds]);
    for times in [[15, 201], [9, 150], [110, 111]] {
        assert_eq!(judged(&times, 1, 1, "f", "f").0, [Kind::WrongDuration]);
    }
}
