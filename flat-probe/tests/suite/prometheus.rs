//! `latency --prometheus`, as promtool and a real Prometheus read it.

use crate::support::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

fn tool(name: &str) -> String {
    text(workspace().join("target/tools/prometheus/usr/bin").join(name))
}

/// With the address that it serves on.
fn serve(target: &Running, options: &[&str]) -> (Tool, String) {
    let mut tool = target.attach(&[options, &["--prometheus", "0"]].concat());
    let address = tool
        .remark()
        .trim()
        .strip_prefix("flat-probe: serving http://")
        .unwrap()
        .strip_suffix("/metrics")
        .unwrap()
        .to_owned();
    (tool, address)
}

fn get(address: &str, path: &str) -> String {
    let (mut connection, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(connection, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    connection.read_to_string(&mut answer).unwrap();
    answer
}

#[harness::test]
fn prometheus_computes_a_quantile_over_two_instances() {
    needs!(tool("prometheus"));
    let (scratch, mut targets) = (Scratch::new(), [(); 2].map(|()| Running::start(&[&subject()])));
    let [(first, one), (second, other)] =
        targets.each_ref().map(|target| serve(target, &["work", "nap"]));
    assert!(one.starts_with("127.0.0.1:"));
    targets[0].ask("calls 900");
    targets[1].ask("naps 100");

    let config = format!(
        "scrape_configs: [{{job_name: flat, scrape_interval: 500ms, static_configs: [{{targets: ['{one}', '{other}']}}]}}]"
    );
    std::fs::write(scratch.path("config.yml"), config).unwrap();
    let own = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let options = [
        "--config.file",
        &scratch.path("config.yml"),
        "--storage.tsdb.path",
        &scratch.path("data"),
        "--web.listen-address",
        &own,
        "--log.level=error",
    ];
    let _server =
        Process(command(&[&[&*tool("prometheus")], &options[..]].concat()).spawn().unwrap());
    let query = |expression: &str| {
        let answer =
            run(&[&tool("promtool"), "query", "instant", &format!("http://{own}"), expression])
                .stdout;
        answer.split_once("=> ").and_then(|(_, rest)| rest.split(' ').next()?.parse::<f64>().ok())
    };
    eventually("both are scraped", || {
        query("sum(flat_call_duration_seconds_count)") == Some(1000.0)
    });
    assert_eq!(query("count(flat_lost_events_total == 0)"), Some(2.0));

    // The median of the slowest tenth is that of the naps.
    let quantile =
        query("histogram_quantile(0.95, sum by (le) (flat_call_duration_seconds_bucket))").unwrap();
    let (calls, naps) = (first.interrupt(), second.interrupt());
    assert_eq!([calls.get("work", "count"), naps.get("nap", "count")], [900, 100]);
    assert_close((quantile * 1e9) as u64, naps.get("nap", "p50_ns"), 50);
}

#[harness::test]
fn promtool_accepts_a_targets_text_and_idle_clients_hold_nothing_up() {
    needs!("root", tool("promtool"));
    let (scratch, mut target) = (Scratch::new(), Running::start(&[&subject()]));
    let (_tool, address) = serve(&target, &["--probe", "run", "--by", "sql"]);
    target.ask("arguments");
    eventually("the calls are served", || get(&address, "/metrics").contains("evil"));
    let idle = [(); 100].map(|()| TcpStream::connect(&address).unwrap());
    let answer = get(&address, "/metrics");
    // The answer came while the latest of them were still being waited for.
    for connection in &idle[90..] {
        connection.set_nonblocking(true).unwrap();
        assert_eq!(connection.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
    let metrics = answer.split_once("\r\n\r\n").unwrap().1;
    assert_mentions(
        metrics,
        &[
            r#"_count{probe="subject::shapes::run",kind="probe",engine="in-process",group="select 1"} 2"#,
        ],
    );
    assert!(
        !metrics.contains(|letter: char| letter.is_control() && letter != '\n')
            && get(&address, "/").contains("404")
    );
    std::fs::write(scratch.path("metrics"), metrics).unwrap();
    succeed(&["sh", "-c", "$0 check metrics <$1", &tool("promtool"), &scratch.path("metrics")]);

    let taken = flat_probe(&["--prometheus", &address, "--", "echo", "ran"]);
    assert_eq!(
        (taken.code, &*taken.stdout, flat_probe(&["--prometheus", "metrics", "--", "true"]).code),
        (1, "", 2)
    );
}

#[harness::test]
fn memory_stays_level_over_many_intervals() {
    let (scratch, mut target) = (Scratch::new(), Running::start(&[&subject()]));
    target.ask("churn 1");
    let (tool, address) = serve(&target, &["work", "-i", "10ms", "-o", &scratch.path("log.json")]);
    let resident_after = |intervals| {
        eventually("enough intervals have passed", || {
            !get(&address, "/metrics").is_empty()
                && std::fs::read_to_string(scratch.path("log.json"))
                    .is_ok_and(|log| log.lines().count() >= intervals)
        });
        kibibytes(&tool.process.pid(), "RssAnon")
    };
    let (early, late) = (resident_after(100), resident_after(600));
    assert!(late < early + 1024, "it grew from {early} to {late} KiB");
}
