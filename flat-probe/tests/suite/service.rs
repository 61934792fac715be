//! The example service on axum and tokio, from outside.

use crate::support::*;
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::LazyLock;

pub struct Service {
    pub process: Process,
    address: String,
    /// A copy of the command that any user can run.
    tool: String,
    scratch: Scratch,
}

fn program() -> String {
    static BUILD: LazyLock<()> =
        LazyLock::new(|| build(&mut users_cargo(&["build", "-p", "service"])));
    *BUILD;
    built("user/debug/service")
}

impl Service {
    /// It runs as a user without privileges.
    pub fn start() -> Self {
        let scratch = Scratch::new();
        let (program, tool) =
            (scratch.copy(&program(), "service"), scratch.copy(FLAT_PROBE, "flat-probe"));
        let mut service = command(&[&AS_NOBODY[..], &[&program, "127.0.0.1:0"]].concat());
        let mut process = Process(service.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().rsplit(' ').next().unwrap().to_owned();
        Self { process, address, tool, scratch }
    }

    pub fn get(&self, path: &str) -> String {
        succeed(&["curl", "-s", "--noproxy", "*", &format!("http://{}{path}", self.address)])
    }

    fn attach(&self, user: &[&str], options: &[&str]) -> Tool {
        Tool::start(&[user, &[&self.tool], options, &["-p", &self.process.pid()]].concat())
    }

    /// Of 100 orders, 10 fail and 2 have a slow tax.
    fn measure(&self, user: &[&str], options: &[&str]) -> Tool {
        let tool = self.attach(user, options);
        self.get("/orders/[1-100]");
        self.get("/stock/[1-20]");
        tool
    }
}

fn names(call: &Value) -> Vec<&str> {
    let children = call["children"].as_array().into_iter().flatten();
    let mut names = Vec::from_iter(children.map(|child| child["name"].as_str().unwrap()));
    names.sort_unstable();
    names
}

fn child<'a>(call: &'a Value, name: &str) -> &'a Value {
    let children = call["children"].as_array().unwrap();
    children
        .iter()
        .find(|child| child["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {call}"))
}

#[harness::test]
fn an_ordinary_user_sees_routes_failures_tasks_and_spans() {
    needs_host!();
    needs!("root", "curl");
    let service = Service::start();
    let options = ["--by", "request@route", "--by", "query@table", "--slowest", "1"];
    let report = service.measure(&AS_NOBODY, &options).interrupt();
    assert_eq!(report.groups("request"), [("/orders/{id}", 100), ("/stock/{id}", 20)]);
    assert_eq!(report.groups("query"), [("prices", 90), ("stock", 20)]);
    assert_eq!([report.get("order", "count"), report.get("order", "failed")], [90, 10]);
    assert_eq!(report.probe("order")["failed_times"]["count"], 10);
    let counts = ["tax", "spawned_task", "render", "queue"].map(|name| report.get(name, "count"));
    assert_eq!((counts, report.lost(), report.unmeasured()), ([90, 90, 90, 20], 0, "".into()));

    let order = &report.probe("order")["slowest"][0];
    assert_eq!(names(order), ["flat::spawned_task", "query", "service::order::render"]);
    assert_eq!(child(order, "query")["args"]["table"], "prices");
    assert_eq!(names(child(order, "flat::spawned_task")), ["service::tax"]);

    // The service has counted the same by itself.
    let (page, file) = (service.get("/metrics"), service.scratch.path("metrics"));
    let labels = r#"kind="probe",engine="in-process"}"#;
    assert_mentions(
        &page,
        &[
            &format!(r#"flat_calls_failed_total{{probe="service::order",{labels} 10"#),
            &format!(r#"flat_call_duration_seconds_count{{probe="query",{labels} 110"#),
        ],
    );
    std::fs::write(&file, page).unwrap();
    let promtool = text(workspace().join("target/tools/prometheus/usr/bin/promtool"));
    succeed(&["sh", "-c", "$0 check metrics <$1", &promtool, &file]);
}

#[harness::test]
fn a_span_is_found_by_its_name_and_a_wrong_name_is_told() {
    needs_host!();
    needs!("root", "curl");
    let service = Service::start();
    let options = ["--probe", "query", "--where", "table=stock", "queue", "--probe", "qeury"];
    let report = service.measure(&AS_NOBODY, &options).interrupt();
    assert_eq!(report.counts(), [("query", 20), ("queue", 20)]);
    assert_eq!(report.warning_codes(), ["missing-argument", "name-never-ran"]);
    assert_mentions(&report.warnings(), &["queue lacks an argument", "`qeury`"]);

    let refused =
        flat_probe(&["--probe", "query", "--engine", "perf", "-p", &service.process.pid()]);
    assert_mentions(&refused.stderr, &["only the in-process engine"]);

    let why = service.measure(&[], &["why", "--probe", "query"]).interrupt();
    assert_eq!(why.probe("query")["explain"]["all"]["calls"], 110);
}

#[harness::test]
fn only_a_program_that_follows_its_tasks_has_their_probe() {
    needs_host!();
    let has_probe = |program: &str| flat_probe(&["list", program]).stdout.contains("spawned_task");
    assert_eq!([has_probe(&program()), has_probe(&subject())], [true, false]);
}

#[harness::test]
fn every_engine_puts_a_task_under_its_parent_and_marks_a_failure() {
    needs_host!();
    needs!("root", "curl");
    let service = Service::start();
    for engine in ["in-process", "perf"] {
        let tool = service
            .attach(&[], &["trace", "--probe", "order", "--probe", "tax", "--engine", engine]);
        service.get("/orders/[9-10]");
        let lines = tool.lines();
        assert_eq!(lines.tree(), ["order", ".spawned_task", "..tax", "order"], "{engine}");
        assert_eq!([&lines.0[0]["state"], &lines.0[3]["state"]], ["completed", "failed"]);
    }
}
