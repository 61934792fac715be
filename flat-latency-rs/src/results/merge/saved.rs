//! Picks from saved reports, which may hold one another, so that each call counts once.

use super::counted_twice;
use crate::results::report::{Parts, Report};
use std::cmp::Reverse;

/// Reports of the first release are intervals of one run if they are no further apart than this.
const CONTIGUOUS_NANOS: u64 = 50_000_000;

/// The reports to add up, in order of time.
pub(crate) fn distinct(mut reports: Vec<Report>) -> Vec<Report> {
    if reports.len() < 2 {
        return reports;
    }
    reports.sort_by_key(|report| (start(report), report.duration_ns));
    name_unnamed(&mut reports);

    // The largest first, since it may hold others. One that overlaps only in part has to wait, in
    // case smaller ones supply the rest of it.
    reports.sort_by_key(|report| Reverse(report.parts.intervals()));
    let (mut taken, mut chosen, mut overlapping) = (Parts::default(), Vec::new(), Vec::new());
    for report in reports {
        if taken.overlaps(&report.parts) {
            overlapping.push(report);
        } else {
            taken.add(&report.parts);
            chosen.push(report);
        }
    }
    for report in overlapping {
        if !taken.contains(&report.parts) {
            taken.add(&report.parts);
            chosen.push(report);
        }
    }

    for report in chosen.iter_mut().filter(|report| taken.goes_on_from(&report.parts)) {
        report.forget_running();
    }
    chosen.sort_by_key(start);
    chosen
}

/// Rounds the start as a tool that holds numbers as doubles writes it back.
fn start(report: &Report) -> u64 {
    report.header.start_time_ns as f64 as u64
}

/// The first release named no runs, so each of its reports is named after its time and host.
/// `reports` are in order of time, and then of length.
fn name_unnamed(reports: &mut Vec<Report>) {
    let mut unnamed = Vec::from_iter(reports.extract_if(.., |report| report.parts.is_empty()));
    for report in &mut unnamed {
        let name = format!("{}@{}+{}", report.header.host, start(report), report.duration_ns);
        report.parts = Parts::one(name, 0);
    }
    for index in 1..unnamed.len() {
        // A merged report starts at the very time of its first part.
        let (earlier, report) = (&unnamed[index - 1], &unnamed[index]);
        let has_its_host = report.header.host.split(", ").any(|host| host == earlier.header.host);
        if start(earlier) == start(report)
            && earlier.duration_ns < report.duration_ns
            && has_its_host
        {
            match parts_of_merged(&unnamed, index) {
                Some(parts) => unnamed[index].parts = parts,
                None => unnamed[index].coverage.warn(counted_twice()),
            }
        }
    }
    for index in 0..unnamed.len() {
        let end = start(&unnamed[index]).saturating_add(unnamed[index].duration_ns);
        let later = unnamed[index + 1..].iter();
        let mut near = later.take_while(|next| start(next) < end.saturating_add(CONTIGUOUS_NANOS));
        let host = &unnamed[index].header.host;
        if near
            .any(|next| next.header.host == *host && start(next).abs_diff(end) < CONTIGUOUS_NANOS)
        {
            unnamed[index].forget_running();
        }
    }
    reports.append(&mut unnamed);
}

/// The reports from the one before `merged` on, if the first few of them are exactly as long as it.
fn parts_of_merged(reports: &[Report], merged: usize) -> Option<Parts> {
    let (mut parts, mut left) = (Parts::default(), reports[merged].duration_ns);
    let first = reports.partition_point(|report| start(report) < start(&reports[merged]));
    for report in &reports[first..] {
        if report.duration_ns >= reports[merged].duration_ns || parts.overlaps(&report.parts) {
            continue;
        }
        left = left.checked_sub(report.duration_ns)?;
        parts.add(&report.parts);
        if left == 0 {
            return Some(parts);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use crate::results::merge::Series;
    use crate::results::merge::tests::report;
    use crate::results::report::{Parts, Report, Running};

    const SECOND: u64 = 1_000_000_000;

    /// One call, in one second. Without a run's name, it is as the first release wrote it.
    fn interval(run: Option<&str>, number: u64, start: u64) -> Report {
        let mut report = report([10]);
        report.parts = run.map(|run| Parts::one(run.into(), number)).unwrap_or_default();
        (report.coverage.header.start_time_ns, report.coverage.duration_ns) =
            (start * SECOND, SECOND);
        report
    }

    fn sum(reports: &[&Report]) -> Report {
        let mut series = Series::new();
        series.add_all(reports.iter().copied().cloned());
        series.total().unwrap().clone()
    }

    /// The number of calls, and whether a verdict may rest on it.
    fn count(reports: &[&Report]) -> (u64, bool) {
        let total = sum(reports);
        (total.probes[0].figures.times.count, total.unmeasured.is_empty())
    }

    #[test]
    fn a_merged_report_beside_its_parts_counts_once_or_says_that_it_does_not() {
        for names in [["a", "b", "c"].map(Some), [None; 3]] {
            let [a, b, c] = [0, 1, 2].map(|index| interval(names[index], 0, 10 * index as u64));
            let (ab, bc) = (sum(&[&a, &b]), sum(&[&b, &c]));
            assert_eq!(count(&[&a, &ab, &b, &b]), (2, true));
            assert_eq!(count(&[&b, &ab, &c]), (3, true));
            assert_eq!(count(&[&ab, &bc, &c]), (3, true));
            assert_eq!(count(&[&ab, &bc]), (4, false));
        }
    }

    #[test]
    fn so_does_one_that_the_first_release_merged() {
        let [a, b, c] = [0, 10, 20].map(|start| interval(None, 0, start));
        let mut ab = a.clone();
        ab.merge(&b);
        assert_eq!(count(&[&ab, &a, &b, &c]), (3, true));
        assert_eq!(count(&[&ab, &a]), (3, false));
    }

    #[test]
    fn calls_under_way_are_dropped_only_where_their_run_goes_on() {
        let running = |mut report: Report| {
            report.probes[0].figures.running = Some(Running { running: 1, oldest_running_ns: 9 });
            report
        };
        for (stuck, other) in [(Some("stuck"), Some("other")), (None, None)] {
            let [first, second] = [0, 1].map(|number| running(interval(stuck, number, number)));
            let total = sum(&[&first, &second, &interval(other, 0, 10)]);
            assert_eq!(total.probes[0].figures.running.map(|calls| calls.running), Some(1));
        }
    }
}
