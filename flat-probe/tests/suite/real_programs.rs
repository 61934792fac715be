//! Programs from Debian, unchanged.

use crate::listing::{POSTGRES, PYTHON};
use crate::support::*;
use crate::why::{causes, functions, summaries};

const QUERY: &str = "postgresql:query__start,query__done";

#[harness::test]
fn postgres_shows_its_slow_queries_with_their_text() {
    needs!("root", POSTGRES);
    let mut postgres = Postgres::start();
    let script = postgres.scratch.path("script.sql");
    std::fs::write(&script, "select 1;\nselect pg_sleep(1.5);\n").unwrap();
    let slow_texts = |mode: &str, probe: [&str; 4], argument: &str| {
        let options = [FLAT_PROBE, "trace", "--slower-than", "1.4s", "-p", &postgres.server.pid()];
        let tool = Tool::start(&[&options[..], &probe].concat());
        postgres.client(
            "pgbench",
            &["-n", "-M", mode, "-c", "2", "-t", "1", "-f", &script],
            succeed,
        );
        Vec::from_iter(
            tool.lines()
                .0
                .iter()
                .map(|line| line["args"][argument].as_str().unwrap_or_default().to_owned()),
        )
    };
    let simple = ["--sdt", QUERY, "--show", "arg0:str"];
    assert_eq!(slow_texts("simple", simple, "arg0"), ["select pg_sleep(1.5);"; 2]);
    assert_eq!(slow_texts("prepared", simple, "arg0"), [""; 0]);
    let prepared = ["--uprobe", "PortalRun", "--show", "arg0+56:str"];
    assert_eq!(slow_texts("prepared", prepared, "arg0+56"), ["select pg_sleep(1.5);"; 2]);
    postgres.stop();
}

#[harness::test]
fn postgres_counts_every_query_of_old_and_new_connections() {
    needs!("root", POSTGRES);
    let mut postgres = Postgres::start();
    let connect =
        || postgres.client("psql", &["-XAtq", "-c", "\\echo ready", "-f", "-"], Running::start);

    let mut early = connect();
    let flat = Tool::start(&[
        FLAT_PROBE,
        "--sdt",
        QUERY,
        "--by",
        "arg0:str",
        "-p",
        &postgres.server.pid(),
    ]);
    (0..30).for_each(|_| assert_eq!(early.ask("select 1;"), "1\n"));
    for _ in 0..3 {
        let mut late = connect();
        (0..7).for_each(|_| assert_eq!(late.ask("select 2;"), "2\n"));
        late.finish();
    }
    early.finish();
    postgres.stop();

    let report = flat.report();
    assert_eq!(
        (report.fates(QUERY), report.groups(QUERY)),
        ([51, 0, 0], vec![("select 1;", 30), ("select 2;", 21)])
    );
}

#[harness::test]
fn postgres_groups_its_queries_without_their_literals() {
    needs!("root", POSTGRES);
    let mut postgres = Postgres::start();
    let script = postgres.scratch.path("script.sql");
    std::fs::write(
        &script,
        "\\set n random(-999, 999)\nselect 1 + :n;\nselect 'a:n' where :n in (1, :n);\n",
    )
    .unwrap();
    let tool = Tool::start(&[
        FLAT_PROBE,
        "--sdt",
        QUERY,
        "--by",
        "arg0:sql",
        "-p",
        &postgres.server.pid(),
    ]);
    postgres.client("pgbench", &["-n", "-c", "2", "-t", "20", "-f", &script], succeed);
    assert_eq!(
        tool.interrupt().groups(QUERY),
        [("select ? + ?", 40), ("select ? where ? in (?)", 40)]
    );
    postgres.stop();
}

#[harness::test]
fn postgres_is_found_to_wait_for_anothers_row_lock() {
    needs_host!();
    needs_alone!("root", POSTGRES);
    let mut postgres = Postgres::start();
    let connect =
        || postgres.client("psql", &["-XAtq", "-c", "\\echo ready", "-f", "-"], Running::start);
    let [mut holder, mut waiter] = [connect(), connect()];
    holder.ask("create table stock as select 1 as id, 0 as sold; select 1;");
    let tool = Tool::start(&[FLAT_PROBE, "why", "--sdt", QUERY, "-p", &postgres.server.pid()]);
    for _ in 0..3 {
        (0..200).for_each(|_| drop(waiter.ask("select sold from stock;")));
        holder.ask("begin; update stock set sold = sold + 1 returning sold;");
        waiter.send("update stock set sold = sold + 1 returning sold;");
        std::thread::sleep(std::time::Duration::from_millis(200));
        holder.ask("commit; select 1;");
        waiter.line();
    }
    let explanation = tool.interrupt().probe(QUERY)["explain"].clone();
    let cause = &causes(&explanation)[0];
    assert!(cause["state"] == "blocked" && cause["calls"] == 3, "{}", summaries(&explanation));
    let [stack, waker] = ["stack", "waker_stack"].map(|field| functions(&cause[field]));
    assert!(stack.contains(&"XactLockTableWait") && stack.contains(&"heap_update"), "{stack:?}");
    assert!(
        waker.contains(&"LockReleaseAll") && waker.contains(&"CommitTransactionCommand"),
        "{waker:?}"
    );
    drop((holder, waiter));
    postgres.stop();
}

#[harness::test]
fn redis_is_found_to_stall_in_keys_from_its_pid_alone() {
    needs_host!();
    needs_alone!("root", REDIS, "redis-benchmark");
    let redis = Redis::start(&[]);
    let _load = redis.load();
    let tool = Tool::start(&[FLAT_PROBE, "why", "-p", &redis.server.pid()]);
    for _ in 0..5 {
        std::thread::sleep(std::time::Duration::from_millis(300));
        redis.ask(&["keys", "*none"]);
    }
    let explanation = tool.interrupt().probe("busy period")["explain"].clone();
    let cause = &causes(&explanation)[0];
    assert!(cause["function"] == "keysCommand" && cause["calls"] == 5, "{cause:#}");
}

#[harness::test]
fn redis_is_grouped_by_command_through_offsets() {
    needs_host!();
    needs!("root", REDIS, "redis-cli");
    let redis = Redis::start(&[]);
    // The client's `argv[0]->ptr`.
    let tool = Tool::start(&[
        FLAT_PROBE,
        "--uprobe",
        "call",
        "--by",
        "arg0+80+0+8:str",
        "-p",
        &redis.server.pid(),
    ]);
    redis.ask(&["-r", "30", "set", "key", "value"]);
    redis.ask(&["-r", "20", "get", "key"]);
    assert_eq!(tool.interrupt().groups("call"), [("get", 20), ("set", 30)]);
}

#[harness::test]
fn nginx_has_its_requests_timed_by_uri() {
    const REQUEST: &str = "ngx_http_process_request,ngx_http_free_request";
    needs_host!();
    needs!("root", &Nginx::program(), "curl");
    let nginx = Nginx::start();
    // The request's `uri` is a length and a pointer.
    let by = "arg0+1016:str(arg0+1008)";
    let tool = Tool::start(&[
        FLAT_PROBE,
        "--span",
        REQUEST,
        "--key",
        "arg0",
        "--by",
        by,
        "-p",
        &nginx.server.pid(),
    ]);
    let slow = std::thread::scope(|scope| {
        let slow = scope.spawn(|| nginx.get("/slow"));
        assert_eq!(nginx.get("/fast?page=[1-25]").code, 0);
        slow.join().unwrap()
    });
    // One thread serves them all, so the last has been freed once this has its answer.
    nginx.get("/last");
    let report = tool.interrupt();
    assert_eq!(
        report.groups(REQUEST).into_iter().filter(|(uri, _)| *uri != "/last").collect::<Vec<_>>(),
        [("/fast", 25), ("/slow", 1)]
    );
    let seconds: f64 = slow.stdout.rsplit(' ').next().unwrap().parse().unwrap();
    assert_close(report.get(REQUEST, "max_ns"), (seconds * 1e9) as u64, 30);
}

#[harness::test]
fn pythons_debug_build_has_its_arguments_by_name() {
    needs_host!();
    needs!("root", "python3.11-dbg");
    let script = "for _ in range(3): abs(-1.5)\nabs(1j)";
    let (report, _) = measure(
        &["--uprobe", "PyNumber_Absolute", "--by", "o->ob_type->tp_name"],
        &["python3.11-dbg", "-IS", "-c", script],
    );
    assert_eq!(report.groups("PyNumber_Absolute"), [("complex", 1), ("float", 3)]);
}

#[harness::test]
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

#[harness::test]
fn malloc_is_counted_as_gdb_counts_it() {
    needs!("root", "gdb");
    let sort = ["/usr/bin/sort", "--parallel=1", "/etc/passwd"];
    let reports = ["perf", "patch"]
        .map(|engine| measure_unchanged(&["--engine", engine, "--uprobe", "libc:malloc"], &sort));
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
    for report in reports {
        assert_mentions(
            &output,
            &[&format!("already hit {} times", report.get("malloc", "count"))],
        );
    }
}

#[harness::test(slow)]
fn cargo_test_is_followed_into_the_tests_that_it_builds() {
    needs_host!();
    // `installing` cleans the directory that it builds in.
    let _turn = take_turn(nix::fcntl::FlockArg::LockExclusive);
    let cargo = users_cargo(&["test", "-q", "--profile", "dev", "--example", "latency_test"]);
    let settings = Vec::from_iter(
        cargo
            .get_envs()
            .filter_map(|(name, value)| Some(format!("{}={}", name.to_str()?, value?.to_str()?))),
    );
    let root = text(workspace());
    let words = settings
        .iter()
        .map(String::as_str)
        .chain([env!("CARGO")])
        .chain(cargo.get_args().map(|word| word.to_str().unwrap()));
    let (report, _) = measure(&[], &Vec::from_iter(["env", "-C", &root].into_iter().chain(words)));
    assert_eq!(report.fates("lookup"), [3000, 0, 0]);
}
