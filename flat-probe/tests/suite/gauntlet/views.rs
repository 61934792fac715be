//! Every view in every engine, on a service that prints the truth about its calls.
//!
//! A seed decides the calls and their arguments, so engines that agree with the truth agree with
//! each other.

use super::judge::{list, number};
use super::trees::{check_row, check_times};
use super::truth::Bounds;
use crate::support::*;
use serde_json::Value;
use std::collections::BTreeMap;

const NAMES: [&str; 3] = ["order", "price", "charge"];
const REGIONS: [&str; 3] = ["eu", "us-east", "a region with a name of several words"];
const SHOWN: [&str; 2] = ["--show", "arg0,arg1,ret"];

#[derive(Debug)]
struct Call {
    tid: u64,
    depth: u64,
    name: String,
    /// The order's id, the tenant and the result.
    values: [i64; 3],
    bounds: Bounds,
}

impl Call {
    fn parse(line: &str) -> Option<Self> {
        let [tid, depth, name, id, tenant, result, least, most] =
            Vec::from_iter(line.split(' '))[..]
        else {
            return None;
        };
        let [tid, depth, least, most] = [tid, depth, least, most].map(|it| it.parse().unwrap());
        let values = [id, tenant, result].map(|it| it.parse().unwrap());
        Some(Self { tid, depth, name: name.into(), values, bounds: Bounds { least, most } })
    }

    fn tenant(&self) -> i64 {
        self.values[1]
    }

    fn region(&self) -> &'static str {
        REGIONS[self.values[0] as usize % REGIONS.len()]
    }

    /// `shown` is a line of a trace or a slow call.
    fn is(&self, shown: &Value) -> bool {
        short_name(shown) == self.name
            && shown["tid"] == self.tid
            && ["arg0", "arg1", "ret"].map(|name| shown["args"][name].as_i64())
                == self.values.map(Some)
            && self.bounds.admit(number(&shown["duration_ns"]))
    }
}

fn short_name(shown: &Value) -> &str {
    shown["name"].as_str().unwrap().rsplit("::").next().unwrap()
}

/// The call with this index, and those inside it.
fn tree_at(calls: &[Call], index: usize) -> &[Call] {
    let inside = calls[index + 1..].iter().take_while(|call| call.depth > calls[index].depth);
    &calls[index..=index + inside.count()]
}

/// Whether these calls, each with its depth, are exactly this tree.
fn is_tree(shown: &[(u64, &Value)], tree: &[Call]) -> bool {
    let is_same = |((depth, shown), call): (&(u64, &Value), &Call)| {
        *depth == call.depth - tree[0].depth && call.is(shown)
    };
    shown.len() == tree.len() && shown.iter().zip(tree).all(is_same)
}

#[derive(Clone, Copy, Debug)]
struct Run {
    engine: &'static str,
    seed: u64,
    attaches: bool,
}

impl Run {
    /// Each engine starts the service once, and attaches to it once.
    fn all() -> impl Iterator<Item = Self> {
        let engines = engines().chain(["patch"]);
        engines.flat_map(|engine| {
            [(1, false), (2, true)].map(|(seed, attaches)| Self { engine, seed, attaches })
        })
    }

    fn kind(self) -> &'static str {
        if self.engine == "patch" { "uprobe" } else { "probe" }
    }

    /// Returns the tool's documents and the truth. `FIRST` in the options is the first worker's id.
    fn watch(self, options: &[&str], names: &[&str]) -> (Vec<Value>, Vec<Call>) {
        let (flag, seed) = (format!("--{}", self.kind()), self.seed.to_string());
        let mut options = [options, &["--engine", self.engine]].concat();
        options.extend(names.iter().flat_map(|name| [&*flag, name]));
        let target = [&*program("orders"), &seed, "3", if in_guest() { "30" } else { "300" }];
        let (documents, output) = if self.attaches {
            let mut service = Running::start(&target);
            let first = service.line();
            let mut tool = match options.iter().position(|word| *word == "FIRST") {
                Some(index) => {
                    options[index] = first.trim();
                    Tool::start(&[&[FLAT_PROBE], &options[..]].concat())
                }
                None => service.attach(&options),
            };
            let reader = std::thread::spawn(move || {
                Vec::from_iter(std::iter::from_fn(|| Some(tool.next()?.0)))
            });
            let output = service.finish();
            (reader.join().unwrap(), output)
        } else {
            let scratch = Scratch::new();
            let file = scratch.path("result.json");
            let output =
                succeed(&[&[FLAT_PROBE], &options[..], &["-o", &file, "--"], &target].concat());
            (Lines::parse(&std::fs::read_to_string(file).unwrap()).0, output)
        };
        (documents, output.lines().filter_map(Call::parse).collect())
    }

    fn report(self, options: &[&str], names: &[&str]) -> (Report, Vec<Call>) {
        let (mut documents, calls) = self.watch(options, names);
        let report = Report(documents.remove(0));
        assert_eq!((report.lost(), &*report.unmeasured()), (0, ""), "{self:?} {options:?}");
        (report, calls)
    }

    /// `key` gives each call's group, unless the call is left out.
    fn assert_groups(self, options: &[&str], key: impl Fn(&Call) -> Option<String>) {
        let (report, calls) = self.report(options, &NAMES);
        for name in NAMES {
            let mut expected = BTreeMap::<String, Vec<Bounds>>::new();
            for call in calls.iter().filter(|call| call.name == name) {
                if let Some(key) = key(call) {
                    expected.entry(key).or_default().push(call.bounds.widened());
                }
            }
            let counts = expected.iter().map(|(key, calls)| (&**key, calls.len() as u64));
            assert_eq!(report.groups(name), Vec::from_iter(counts), "{self:?} {options:?} {name}");
            assert_eq!(report.probe(name)["engine"], self.engine);
            for group in list(&report.probe(name)["groups"]) {
                let calls = expected[group["key"].as_str().unwrap()].iter();
                let (least, most) =
                    calls.fold((0, 0), |sum, it| (sum.0 + it.least, sum.1 + it.most));
                let is_right = |total: u64| (least..=most).contains(&total);
                assert!(
                    group["total_ns"].as_u64().is_none_or(is_right),
                    "{self:?} {least} {most} {group}"
                );
            }
        }
    }
}

#[harness::test]
fn groups_and_filters() {
    needs!("root");
    for run in Run::all() {
        let tenant = |call: &Call| call.tenant().to_string();
        run.assert_groups(&["--by", "arg1"], |call| Some(tenant(call)));
        run.assert_groups(&["--by", "ret", "--where", "arg1>=-1", "--where", "arg1!=2"], |call| {
            (call.tenant() >= -1 && call.tenant() != 2).then(|| call.values[2].to_string())
        });
        run.assert_groups(&["--by", "thread", "--where", "ret<8"], |call| {
            (call.values[2] < 8).then(|| call.tid.to_string())
        });
        run.assert_groups(&["--count", "--by", "arg1", "--where", "arg0<70"], |call| {
            (call.values[0] < 70).then(|| tenant(call))
        });
        // A patch follows no pointer.
        if run.engine != "patch" {
            run.assert_groups(&["--by", "region", "--where", "region=*s*"], |call| {
                call.region().contains('s').then(|| call.region().into())
            });
        }
    }
}

#[harness::test]
fn counts_threads_and_gates() {
    needs!("root");
    let count =
        |calls: &[Call], name: &str| calls.iter().filter(|it| it.name == name).count() as u64;
    for run in Run::all() {
        let (report, calls) = run.report(&["--count"], &NAMES);
        assert_eq!(
            NAMES.map(|name| report.get(name, "count")),
            NAMES.map(|name| count(&calls, name)),
            "{run:?}"
        );

        let gate = format!("{}:charge", run.kind());
        let (report, calls) = run.report(&["--within", &gate], &["price"]);
        let charges = (0..calls.len()).filter(|index| calls[*index].name == "charge");
        let inside = charges.map(|index| count(tree_at(&calls, index), "price")).sum();
        assert_eq!(report.fates("price"), [inside, 0, 0], "{run:?}");

        if run.attaches {
            let (report, mut calls) = run.report(&["-t", "FIRST", "--by", "thread"], &["price"]);
            let [(tid, counted)] = report.groups("price")[..] else {
                panic!("{run:?}: {report:?}")
            };
            calls.retain(|call| call.tid.to_string() == tid);
            assert_eq!(counted, count(&calls, "price"), "{run:?}");
        }
    }
}

fn flatten<'a>(call: &'a Value, depth: u64, calls: &mut Vec<(u64, &'a Value)>) {
    calls.push((depth, call));
    for child in list(&call["children"]) {
        flatten(child, depth + 1, calls);
    }
}

#[harness::test]
fn the_slowest_calls_are_whole() {
    needs!("root");
    for run in Run::all() {
        let (report, calls) = run.report(&[&["--slowest", "8"], &SHOWN[..]].concat(), &NAMES);
        for name in NAMES {
            let row = report.probe(name);
            assert_eq!(check_row(row, 8).and(check_times(row)), Ok(()), "{run:?}");
            let slowest = list(&row["slowest"]);
            for slow in slowest {
                let mut shown = Vec::new();
                flatten(slow, 0, &mut shown);
                let is_true = (0..calls.len()).any(|index| is_tree(&shown, tree_at(&calls, index)));
                assert!(is_true && slow["self_ns"].is_u64(), "{run:?}: {slow}");
            }
            let fastest = number(&slowest[7]["duration_ns"]);
            for call in
                calls.iter().filter(|it| it.name == name && it.bounds.widened().least > fastest)
            {
                assert!(slowest.iter().any(|slow| call.is(slow)), "{run:?} lacks {call:?}");
            }
        }
    }
}

#[harness::test]
fn a_trace_has_every_tree_and_a_flight_recorder_the_slow_ones() {
    needs!("root");
    for (run, threshold) in Run::all().flat_map(|run| [(run, 0), (run, 1_000_000)]) {
        let limit = format!("--slower-than={threshold}ns");
        let options = [&["trace"], &SHOWN[..], &[&limit]].concat();
        let (lines, calls) = run.watch(&options[..if threshold == 0 { 3 } else { 4 }], &NAMES);
        let lines = lines.iter().filter(|line| line["depth"].is_u64());
        let lines = Vec::from_iter(lines.map(|line| (number(&line["depth"]), line)));
        let mut traced = BTreeMap::new();
        for tree in lines.chunk_by(|_, next| next.0 > 0) {
            assert!(number(&tree[0].1["duration_ns"]) >= threshold, "{run:?}: {tree:?}");
            assert!(
                traced.insert(tree[0].1["args"]["arg0"].as_i64(), tree).is_none(),
                "{run:?}: {tree:?}"
            );
        }
        assert!(!traced.is_empty());
        for tree in calls.chunk_by(|_, next| next.depth > 0) {
            match traced.remove(&Some(tree[0].values[0])) {
                Some(shown) => assert!(is_tree(shown, tree), "{run:?}: {shown:#?}\n{tree:#?}"),
                None => {
                    assert!(tree[0].bounds.widened().least < threshold, "{run:?} lacks {tree:?}")
                }
            }
        }
        assert!(traced.is_empty(), "{run:?}: {traced:?}");
    }
}
