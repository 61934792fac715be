//! Other tools fire flat's markers and read their arguments.

use crate::support::*;

#[harness::test]
fn gdb() {
    needs!("gdb");
    let script = [
        "break -probe-stap subject:integers",
        "break -probe-stap subject:texts",
        "break -probe-stap db:query__return",
        "run arguments",
        r#"printf "integers %d: %d %u %ld %lu\n", $_probe_argc, $_probe_arg0, $_probe_arg1, $_probe_arg4, $_probe_arg7"#,
        "continue",
        r#"printf "texts %.4s %d %s\n", $_probe_arg0, $_probe_arg1, $_probe_arg4"#,
        "continue",
        r#"printf "returned %d\n", $_probe_arg0"#,
    ];
    let subject = subject();
    let words = ["gdb", "-nx", "-batch", &subject]
        .into_iter()
        .chain(script.iter().flat_map(|line| ["-ex", line]));
    let output = succeed(&Vec::from_iter(words));
    assert_mentions(
        &output,
        &[
            "integers 12: -1 255 -70000 18446744073709551615",
            "texts some 4 terminated",
            "returned -15",
        ],
    );
}

#[harness::test]
fn bpftrace_alone_and_beside_both_engines() {
    needs!("root", "bpftrace");
    let scratch = Scratch::new();
    let file = scratch.copy(&subject(), "subject");
    let script = format!(
        r#"usdt:{file}:subject:integers {{ printf("integers %d %u %d %u\n", arg0, arg1, arg4, arg5); }}
           usdt:{file}:subject:texts {{ printf("texts %s %s\n", str(arg0, arg1 + 1), str(arg4)); }}
           usdt:{file}:db:query__return {{ @returned = min(-(int32)arg0); }}
           usdt:{file}:subject:work__entry {{ @calls = count(); }}
           interval:ms:20 /!@told/ {{ printf("ready\n"); @told = 1; }}"#
    );
    let mut target = Running::start(&[&file]);
    let mut bpftrace = Running::start(
        &[&WITH_TRACEFS[..], &["bpftrace", "-q", "-B", "none", "-p", &target.pid(), "-e", &script]]
            .concat(),
    );
    target.ask("arguments");
    target.ask("calls 100");
    let tools = Vec::from_iter(
        engines().map(|engine| target.attach(&["--probe", "work", "--engine", engine])),
    );
    target.ask("calls 1000");
    for tool in tools {
        assert_eq!(tool.interrupt().fates("work"), [1000, 0, 0]);
    }
    target.ask("calls 10");
    target.finish();
    assert_mentions(
        &bpftrace.finish(),
        &[
            "integers -1 255 -70000 4000000000",
            "texts some",
            "terminated",
            "@returned: 15",
            "@calls: 1110",
        ],
    );
}

#[harness::test]
fn perf() {
    needs!("root", "perf");
    let scratch = Scratch::new();
    let (file, cache) = (scratch.copy(&subject(), "subject"), scratch.path("cache"));
    let script = format!(
        "perf='perf --buildid-dir {cache}'
         $perf buildid-cache --add {file} && $perf probe -q -x {file} sdt_db:query__entry || exit
         $perf record -q -e 'sdt_db:query__entry*' -o {file}.data {file} arguments && $perf script -i {file}.data
         $perf probe -q -d 'sdt_db:*'"
    );
    let output = succeed(&[&WITH_TRACEFS[..], &["sh", "-c", &script]].concat());
    assert_eq!(output.matches("arg1=7 ").count(), 3, "{output}");
}
