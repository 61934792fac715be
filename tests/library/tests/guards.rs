//! A guard fails when it should, and only then. Each test has a function of its own, since the pools
//! are shared.

use crate::failure_of;
use flat::ProbeFuture;
use rayon::prelude::*;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

const SLOW: Duration = Duration::from_millis(600);
const LIMIT: Duration = Duration::from_millis(300);

macro_rules! declare_work {
    () => {
        #[flat::probe]
        fn work(length: Duration) {
            sleep(length);
        }
    };
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn slow_calls_on_tokios_workers_fail_it() {
    #[flat::probe]
    async fn work(length: Duration) {
        tokio::time::sleep(length).await;
    }
    let recording = flat::record("*tokios_workers_fail_it::*");
    work(Duration::ZERO).await;
    for task in Vec::from_iter((0..20).map(|_| tokio::spawn(work(SLOW)))) {
        task.await.unwrap();
    }
    let results = recording.finish();
    assert_eq!((results.get("work").unwrap().count(), results.unheard()), (1, 20));
    let message = failure_of(|| results.assert_below(99.0, LIMIT));
    assert!(message.contains("threads that were not recorded (20)"), "{message}");
    assert!(message.contains(".including_unheard()") && message.contains("and 20 unheard"));

    results.clone().ignoring_unheard().assert_below(100.0, LIMIT);
    let all = results.including_unheard();
    assert_eq!((all.get("work").unwrap().count(), all.unheard()), (21, 0));
    assert!(failure_of(|| all.assert_below(99.0, LIMIT)).contains("but p99 is "));
}

#[test]
fn slow_calls_on_rayons_workers_fail_it() {
    declare_work!();
    let results = flat::measure("*rayons_workers_fail_it::work", || {
        work(Duration::ZERO);
        (0..2).into_par_iter().for_each(|_| work(SLOW));
    });
    assert!(failure_of(|| results.assert_below(99.0, LIMIT)).contains("not recorded (2)"));
    let stats = results.get("work").unwrap();
    assert!(failure_of(|| stats.assert_below(99.0, LIMIT)).contains("not recorded (2)"));
}

#[test]
fn a_guard_that_heard_nothing_says_where_the_calls_were() {
    declare_work!();
    let on_pool = || (0..8).into_par_iter().for_each(|_| work(Duration::ZERO));
    let results = flat::measure("*where_the_calls_were::work", on_pool);
    let message = failure_of(|| results.assert_below(100.0, LIMIT));
    assert!(message.contains("and 8 unheard") && message.contains(".including_unheard()"));
    results.including_unheard().assert_below(100.0, LIMIT);

    let unpolled = flat::measure("*where_the_calls_were::work", || async { work(Duration::ZERO) });
    assert!(failure_of(|| unpolled.assert_below(99.0, LIMIT)).contains("flat::measure_async"));
}

#[test]
fn a_pools_threads_can_be_included_as_they_start() {
    declare_work!();
    let recording = flat::record("*as_they_start::work");
    let threads = recording.threads();
    let pool = rayon::ThreadPoolBuilder::new().start_handler(move |_| threads.include_current());
    pool.build().unwrap().install(|| (0..8).into_par_iter().for_each(|_| work(Duration::ZERO)));
    let results = recording.finish();
    assert_eq!((results.get("work").unwrap().count(), results.unheard()), (8, 0));
}

#[test]
fn another_tests_slow_calls_do_not_fail_it() {
    declare_work!();
    let (pattern, together, is_done) =
        ("*do_not_fail_it::work", Barrier::new(3), AtomicBool::new(false));
    let slow_test = || {
        together.wait();
        work(SLOW);
    };
    thread::scope(|scope| {
        let ours = scope.spawn(|| {
            flat::measure(pattern, || {
                together.wait();
                while !is_done.load(Relaxed) {
                    work(Duration::from_millis(1));
                }
            })
        });
        let (guarded, plain) =
            (scope.spawn(|| flat::measure(pattern, slow_test)), scope.spawn(slow_test));
        let (theirs, ()) = (guarded.join().unwrap(), plain.join().unwrap());
        is_done.store(true, Relaxed);
        let ours = ours.join().unwrap();
        // Nothing says whose the thread without a guard is.
        assert_eq!((ours.unheard(), theirs.get("work").unwrap().count()), (1, 1));
        ours.assert_below(100.0, LIMIT);
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_future_is_measured_wherever_it_and_its_tasks_run() {
    declare_work!();
    let request = async {
        for _ in 0..50 {
            work(Duration::ZERO);
            tokio::spawn(async { work(Duration::ZERO) }.in_current_call()).await.unwrap();
        }
    };
    let results = tokio::spawn(flat::measure_async("*its_tasks_run::*", request)).await.unwrap();
    assert_eq!((results.get("work").unwrap().count(), results.unheard()), (100, 0));
}

#[tokio::test]
async fn futures_on_one_thread_are_measured_apart() {
    declare_work!();
    let pattern = "*one_thread_are_measured_apart::*";
    let calls = async |count| {
        for _ in 0..count {
            work(Duration::ZERO);
            tokio::task::yield_now().await;
        }
    };
    let outer = flat::record(pattern);
    let (one, two, ()) = tokio::join!(
        flat::measure_async(pattern, calls(1)),
        flat::measure_async(pattern, calls(20)),
        calls(300)
    );
    let counts = [one, two, outer.finish()].map(|results| results.get("work").unwrap().count());
    assert_eq!(counts, [1, 20, 321]);
}

#[test]
fn tasks_of_one_spawner_are_measured_apart() {
    declare_work!();
    let (pattern, together) = ("*one_spawner_are_measured_apart::work", Barrier::new(2));
    let task = async |count| {
        let work = || {
            together.wait();
            (0..count).for_each(|_| work(Duration::ZERO));
            together.wait();
        };
        flat::measure(pattern, work).get("work").unwrap().count()
    };
    let outer = flat::record(pattern);
    let counts = thread::scope(|scope| {
        let tasks = [1, 50].map(|count| task(count).in_current_call());
        tasks.map(|task| scope.spawn(|| crate::block_on(task))).map(|it| it.join().unwrap())
    });
    assert_eq!((counts, outer.finish().get("work").unwrap().count()), ([1, 50], 51));
}

#[test]
fn a_thread_that_is_still_at_work_was_not_waited_for() {
    #[flat::probe]
    fn work(inside: impl FnOnce()) {
        inside();
    }
    let together = Barrier::new(2);
    let recording = flat::record("*was_not_waited_for::work");
    work(|| ());
    thread::scope(|scope| {
        scope.spawn(|| {
            work(|| sleep(SLOW));
            work(|| [(); 2].iter().for_each(|()| _ = together.wait()));
        });
        together.wait();
        let results = recording.finish();
        together.wait();
        assert_eq!(results.unheard(), 2);
        results.assert_below(100.0, LIMIT);
    });
}

#[test]
fn a_quantile_cannot_pass_for_a_percentile() {
    declare_work!();
    let results = flat::measure("*for_a_percentile::work", || [Duration::ZERO, SLOW].map(work));
    let message = failure_of(|| results.assert_below(0.99, LIMIT));
    assert!(
        message.contains("0.99 looks like a quantile") && message.contains("write 99.0"),
        "{message}"
    );
}

#[test]
fn a_slow_failure_breaks_it() {
    #[flat::probe(err)]
    fn work(length: Duration) -> Result<(), ()> {
        sleep(length);
        if length.is_zero() { Ok(()) } else { Err(()) }
    }
    let results = flat::measure("*failure_breaks_it::work", || [Duration::ZERO, SLOW].map(work));
    assert!(failure_of(|| results.assert_below(50.0, LIMIT)).contains("a call failed after"));
}

/// It runs itself again, since a warning goes past the harness's capture.
#[test]
fn doubts_are_written_even_when_it_passes() {
    declare_work!();
    if std::env::var_os("FLAT_TEST_DOUBTS").is_some() {
        let measure =
            |calls| flat::measure("work", || (0..calls).for_each(|_| work(Duration::ZERO)));
        measure(20).assert_below(99.0, Duration::MAX);
        measure(20).assert_below(0.5, Duration::MAX);
        measure(500).assert_below(99.0, Duration::MAX);
        let beside_a_worker = || {
            let worker = thread::spawn(|| work(SLOW));
            while !worker.is_finished() {
                work(Duration::from_millis(1));
            }
        };
        return flat::measure("work", beside_a_worker).assert_below(100.0, LIMIT);
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let output = again.arg("doubts_are_written").env("FLAT_TEST_DOUBTS", "1").output().unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    let expected =
        ["20 calls are too few for p99", "the quantile 0.5 is p50", "would break this limit"];
    assert!(output.status.success() && warnings.lines().count() == expected.len(), "{warnings}");
    for (line, phrase) in warnings.lines().zip(expected) {
        assert!(
            line.starts_with("warning: ") && line.contains("guards.rs:") && line.contains(phrase),
            "{line}"
        );
    }
}
