//! Spans from one function's entry to another's.

use crate::support::*;

const JOB: &str = "job_accept,job_finish";

#[harness::test]
fn a_key_pairs_them_across_threads() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("names/relay.c", "relay", &["-g"]);
    for (key, path) in [("request->id,id", "request->path"), ("arg0+8,arg0", "arg0+0:str")] {
        let (report, finished) = measure(&["--span", JOB, "--key", key, "--by", path], &[&program]);
        assert_eq!((report.fates(JOB), &report.probe(JOB)["kind"]), ([3, 0, 1], &"span".into()));
        assert_eq!(report.groups(JOB), [("/fast", 2), ("/lost", 0), ("/slow", 1)]);
        let [least, most] = ["least", "most"].map(|bound| value(&finished.stdout, bound));
        assert!((least..=most).contains(&report.get(JOB, "max_ns")), "{report:?} {finished:?}");
    }
}

#[harness::test]
fn without_a_key_they_stay_on_a_thread() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("names/relay.c", "relay", &["-g"]);
    // A function that is also timed must not be patched under the span's probe.
    let (report, _) =
        measure(&["--span", "tick,tick", "--span", JOB, "--uprobe", "tick"], &[&program]);
    assert_eq!(
        ["tick,tick", JOB, "tick"].map(|name| report.fates(name)),
        [[4, 0, 1], [0, 0, 4], [5, 0, 0]]
    );
    for (options, advice) in [
        (&["--span", "job_accept"][..], "is not [FILE:]BEGIN,END"),
        (&["--span", "job_accept,job_finsh"], "Did you mean `job_finish`"),
        (&["--span", JOB, "--key", "id"], "--key: job_accept has no id: it has request"),
    ] {
        assert_mentions(&refusal(options, &[&program]), &[advice]);
    }
}
