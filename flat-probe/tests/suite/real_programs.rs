//! Programs from Debian, unchanged.

use crate::listing::{POSTGRES, PYTHON};
use crate::support::*;
use nix::sys::signal::Signal;

#[test]
fn postgres_counts_every_query_of_old_and_new_connections() {
    needs!("root", POSTGRES);
    let scratch = Scratch::new();
    let (data, socket) = (scratch.path("data"), scratch.path(""));
    let tool = |name: &str| POSTGRES.replace("bin/postgres", &format!("bin/{name}"));
    succeed(
        &[&AS_NOBODY[..], &[&tool("initdb"), "--no-sync", "-A", "trust", "-U", "tester", &data]]
            .concat(),
    );
    let server = [
        POSTGRES,
        "-D",
        &data,
        "-k",
        &socket,
        "-c",
        "listen_addresses=",
        "-c",
        "log_min_messages=panic",
    ];
    let mut server =
        Process(command(&[&AS_NOBODY[..], &server].concat()).current_dir("/").spawn().unwrap());
    let psql = [&*tool("psql"), "-XAtq", "-h", &socket, "-U", "tester", "postgres"];
    eventually("postgres is up", || run(&[&psql[..], &["-c", "select"]].concat()).code == 0);
    let connect = || Running::start(&[&psql[..], &["-c", "\\echo ready", "-f", "-"]].concat());

    let mut early = connect();
    let flat = Tool::start(&[
        FLAT_PROBE,
        "--sdt",
        "postgresql:query__start,query__done",
        "--by",
        "arg0:str",
        "-p",
        &server.pid(),
    ]);
    (0..30).for_each(|_| assert_eq!(early.ask("select 1;"), "1\n"));
    for _ in 0..3 {
        let mut late = connect();
        (0..7).for_each(|_| assert_eq!(late.ask("select 2;"), "2\n"));
        late.finish();
    }
    early.finish();
    server.signal(Signal::SIGINT);
    assert_eq!(server.wait(), 0);

    let (report, span) = (flat.report(), "postgresql:query__start,query__done");
    assert_eq!(
        (report.fates(span), report.groups(span)),
        ([51, 0, 0], vec![("select 1;", 30), ("select 2;", 21)])
    );
}

#[test]
fn pythons_collections_are_counted_through_its_semaphores() {
    needs!("root", PYTHON);
    let collections = |count: u64| {
        let script = format!("import gc; gc.disable()\nfor _ in range({count}): gc.collect(1)");
        let (report, _) =
            measure(&["--sdt", "python:gc__start,gc__done"], &[PYTHON, "-IS", "-c", &script]);
        report.get("python:gc__start,gc__done", "count")
    };
    assert_eq!(collections(40) - collections(0), 40);
}

#[test]
fn malloc_is_counted_as_gdb_counts_it() {
    needs!("root", "gdb");
    let sort = ["/usr/bin/sort", "--parallel=1", "/etc/passwd"];
    let report = measure_unchanged(&["--uprobe", "libc:malloc"], &sort);
    let script = [
        "set breakpoint pending on",
        "break -qualified __libc_malloc",
        "ignore 1 1000000",
        "run",
        "info breakpoints",
    ];
    let gdb =
        ["gdb", "-nx", "-batch"].into_iter().chain(script.iter().flat_map(|line| ["-ex", line]));
    let output = succeed(&Vec::from_iter(gdb.chain(["--args"]).chain(sort)));
    assert_mentions(&output, &[&format!("already hit {} times", report.get("malloc", "count"))]);
}

#[test]
fn cargo_test_is_followed_into_the_tests_that_it_builds() {
    needs_host!();
    let cargo =
        cargo_in("cargo-test", &["test", "-q", "-p", "flat-sdt", "--example", "latency_test"]);
    let settings = Vec::from_iter(
        cargo
            .get_envs()
            .filter_map(|(name, value)| Some(format!("{}={}", name.to_str()?, value?.to_str()?))),
    );
    let words = settings
        .iter()
        .map(String::as_str)
        .chain([env!("CARGO")])
        .chain(cargo.get_args().map(|word| word.to_str().unwrap()));
    let (report, _) = measure(&[], &Vec::from_iter(["env"].into_iter().chain(words)));
    assert_eq!(report.fates("lookup"), [3000, 0, 0]);
}
