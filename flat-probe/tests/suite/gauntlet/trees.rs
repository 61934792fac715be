//! Judges a row's groups and slowest calls by a generated program's log.

use super::generate::Program;
use super::judge::{Fault, Kind, list, number, row, why_unmeasured};
use super::recipe::{Feature, Library};
use super::truth::{Tree, Truth};
use serde_json::Value;
use std::rc::Rc;

/// The warnings which say that calls may be in the wrong tree.
const EXCUSES: [&str; 2] = ["incomplete-trees", "unseen-ends"];

pub struct TreeJudge<'a> {
    pub report: &'a Value,
    pub program: &'a Program,
    pub truths: &'a [Truth],
    /// The functions that the tool would not probe.
    pub refused: &'a [String],
    pub slowest: usize,
}

impl TreeJudge<'_> {
    /// Returns how many trees were compared with the truth.
    pub fn judge(&self, function: usize) -> Result<usize, Fault> {
        let (name, truth) = (&self.program.functions[function].name, &self.truths[function]);
        let Some(row) = row(self.report, name) else { return Ok(0) };
        let fault = |kind, problem: String| Fault { kind, detail: format!("{name}: {problem}") };
        check_row(row, self.slowest).map_err(|problem| fault(Kind::Inconsistent, problem))?;
        if !self.knows_trees() {
            return Ok(0);
        }
        check_times(row).map_err(|problem| fault(Kind::Inconsistent, problem))?;
        let mut compared = 0;
        for call in list(&row["slowest"]).iter().filter(|call| is_whole(call)) {
            let mut candidates = truth.returned.iter().zip(&truth.trees);
            let duration = number(&call["duration_ns"]);
            if !candidates.any(|(bounds, tree)| bounds.admit(duration) && self.fits(call, tree)) {
                return Err(fault(Kind::WrongTree, format!("{duration} ns: {}", outline(call))));
            }
            compared += 1;
        }
        Ok(compared)
    }

    /// A tool nests the calls of a thread, and the log those of a coroutine.
    fn knows_trees(&self) -> bool {
        let is_measured = |name: &String| why_unmeasured(self.report, name).is_none();
        !self.program.recipe.has(Feature::Coroutines)
            && self.program.functions.iter().all(|function| is_measured(&function.name))
            && !list(&self.report["warning_codes"])
                .iter()
                .any(|code| EXCUSES.iter().any(|it| code == it))
    }

    fn fits(&self, call: &Value, tree: &Tree) -> bool {
        if call["name"] != *self.program.functions[tree.function].name {
            return false;
        }
        let (shown, made) = (self.shown_inside(call), self.made_inside(tree));
        // Each of these runs a flow of its own, inside whatever call is under way.
        let features = [Feature::Signals, Feature::Ticks, Feature::Cleanups, Feature::Forks];
        let may_have_more = self.program.recipe.library == Library::Opened
            || features.into_iter().any(|feature| self.program.recipe.has(feature));
        let mut rest = shown.iter();
        (may_have_more || shown.len() == made.len())
            && made.iter().all(|child| rest.any(|call| self.fits(call, child)))
    }

    /// The runtime's functions are in no log, so they stand for the calls inside them.
    fn shown_inside<'v>(&self, call: &'v Value) -> Vec<&'v Value> {
        let is_generated =
            |call: &Value| self.program.functions.iter().any(|it| call["name"] == *it.name);
        let generated =
            |child| if is_generated(child) { vec![child] } else { self.shown_inside(child) };
        list(&call["children"]).iter().flat_map(generated).collect()
    }

    fn made_inside(&self, tree: &Tree) -> Vec<Rc<Tree>> {
        let probed = |child: &Rc<Tree>| {
            let function = &self.program.functions[child.function];
            let is_probed = function.is_probed && !self.refused.contains(&function.name);
            if is_probed { vec![Rc::clone(child)] } else { self.made_inside(child) }
        };
        tree.children.iter().flat_map(probed).collect()
    }
}

fn is_whole(call: &Value) -> bool {
    call["omitted_calls"].is_null() && list(&call["children"]).iter().all(is_whole)
}

fn outline(call: &Value) -> String {
    let children = Vec::from_iter(list(&call["children"]).iter().map(outline));
    format!("{}({})", call["name"].as_str().unwrap(), children.join(" "))
}

/// The row's histogram is judged apart, so its groups and slowest calls need only agree with that.
pub fn check_row(row: &Value, slowest: usize) -> Result<(), String> {
    let groups = list(&row["groups"]);
    for field in ["count", "total_ns"] {
        let sum: u64 = groups.iter().map(|group| number(&group[field])).sum();
        if !groups.is_empty() && sum != number(&row[field]) {
            return Err(format!("its groups have a {field} of {sum}, and it has {}", row[field]));
        }
    }
    let calls = list(&row["slowest"]);
    let buckets = list(&row["buckets"]).iter().rev();
    let longest =
        buckets.flat_map(|it| vec![number(&it[0])..number(&it[1]); number(&it[2]) as usize]);
    let longest = Vec::from_iter(longest.take(slowest));
    let durations = Vec::from_iter(calls.iter().map(|call| number(&call["duration_ns"])));
    if durations.len() != longest.len()
        || !durations.iter().rev().is_sorted()
        || durations.first().is_some_and(|first| *first != row["max_ns"])
        || !longest.iter().zip(&durations).all(|(bucket, duration)| bucket.contains(duration))
    {
        return Err(format!(
            "its slowest calls took {durations:?}, and its histogram has {longest:?}"
        ));
    }
    Ok(())
}

/// Each call lies inside its parent, whose own time is the rest.
pub fn check_times(row: &Value) -> Result<(), String> {
    list(&row["slowest"]).iter().try_for_each(check_call)
}

fn check_call(call: &Value) -> Result<(), String> {
    let children = list(&call["children"]);
    let has_returned = |call: &Value| call["state"] == "completed";
    if has_returned(call) && is_whole(call) && children.iter().all(has_returned) {
        let [start, duration] = ["at_ns", "duration_ns"].map(|field| number(&call[field]));
        let inside: u64 = children.iter().map(|child| number(&child["duration_ns"])).sum();
        // Each duration is rounded by itself.
        let is_rest = |own: u64| (own + inside).abs_diff(duration) <= children.len() as u64 + 1;
        let is_inside =
            |child: &Value| (start..=start + duration + 1).contains(&number(&child["at_ns"]));
        if !call["self_ns"].as_u64().is_none_or(is_rest) || !children.iter().all(is_inside) {
            return Err(format!("the times of this call do not add up: {call}"));
        }
    }
    children.iter().try_for_each(check_call)
}
