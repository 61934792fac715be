//! Recordings and hooks inside a program. These tests run in parallel on the same functions.

#![cfg(flat_live)]

use flat::{EventKind, Subscription};
use std::panic::catch_unwind;
use std::pin::pin;
use std::sync::{Arc, Barrier, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

#[flat::probe(args(name, weight), ret)]
fn label(name: &str, weight: f32) -> String {
    assert!(weight >= 0.0, "a negative weight");
    flat::mark_lazy!(test, labelled, -1_i8, b"raw", 'x');
    format!("{name}!")
}

/// A hook that writes each event down.
fn transcribe(pattern: &str) -> (Subscription, Arc<Mutex<Vec<String>>>) {
    let lines = Arc::<Mutex<Vec<String>>>::default();
    let written = Arc::clone(&lines);
    let hook = move |event: &flat::Event| {
        written.lock().unwrap().push(format!("{:?} {} {:?}", event.kind, event.name, event.args))
    };
    (flat::subscribe(pattern, hook), lines)
}

#[test]
fn a_hook_hears_entries_markers_and_ends_until_its_guard_drops() {
    let (subscription, lines) = transcribe("label*");
    assert!(flat::enabled!(test, labelled) && !flat::enabled!(test, other));
    label("tea", 0.5);
    assert!(catch_unwind(|| label("", -1.0)).is_err());
    drop(subscription);
    label("unheard", 1.0);
    let expected = [
        r#"Entry hooks::label [Str("tea"), F32(0.5)]"#,
        "Marker test:labelled [Signed(-1), Bytes([114, 97, 119]), Char('x')]",
        r#"Return hooks::label [Str("tea!")]"#,
        r#"Entry hooks::label [Str(""), F32(-1.0)]"#,
        "Unwind hooks::label []",
    ];
    assert_eq!(*lines.lock().unwrap(), expected);
}

#[test]
fn recordings_on_different_threads_see_only_their_own_calls() {
    let together = &Barrier::new(4);
    let record = |calls: u64| {
        let results = flat::measure("label", || {
            together.wait();
            (0..calls).for_each(|_| drop(label("x", 1.0)));
            together.wait();
        });
        results.get("label").unwrap().count()
    };
    let counts = thread::scope(|scope| {
        [10, 200, 3000, 1]
            .map(|calls| scope.spawn(move || record(calls)))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(counts, [10, 200, 3000, 1]);
}

#[test]
fn all_threads_can_be_included() {
    #[flat::probe]
    fn only_here() {}
    let recording = flat::record("only_here");
    recording.threads().include_all();
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(only_here))));
    assert_eq!(recording.finish().get("only_here").unwrap().count(), 8);
}

#[test]
fn a_hook_may_panic_call_annotated_code_or_drop_its_own_guard() {
    let panicking = flat::subscribe("label", |_| panic!("a faulty hook"));
    let _reentrant = flat::subscribe("label", |_| drop(label("from a hook", 1.0)));
    let own_guard = Arc::new(Mutex::new(None));
    let slot = Arc::clone(&own_guard);
    *own_guard.lock().unwrap() =
        Some(flat::subscribe("label", move |_| drop(slot.lock().unwrap().take())));

    let results = flat::measure("label", || assert_eq!(label("a", 1.0) + &label("b", 1.0), "a!b!"));
    assert_eq!(results.get("label").unwrap().count(), 2);
    assert!(panicking.has_panicked() && own_guard.lock().unwrap().is_none());
}

#[test]
fn a_hook_may_panic_during_a_panic() {
    let hook = flat::subscribe("label", |event| assert_ne!(event.kind, EventKind::Unwind));
    assert!(catch_unwind(|| label("", -1.0)).is_err() && hook.has_panicked());
}

#[flat::probe]
async fn two_polls() {
    let mut is_first = true;
    std::future::poll_fn(|_| {
        if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }
    })
    .await;
}

#[test]
fn a_future_is_busy_only_while_it_is_polled() {
    let poll = |future: std::pin::Pin<&mut _>| {
        Future::poll(future, &mut Context::from_waker(Waker::noop()))
    };
    let (mut completed, mut unfinished) = (pin!(two_polls()), pin!(two_polls()));
    let pause = Duration::from_millis(20);
    let results = flat::measure("two_polls", || {
        assert!(
            poll(completed.as_mut()).is_pending()
                && poll(unfinished.as_mut()).is_pending()
                && poll(pin!(two_polls())).is_pending()
        );
        thread::sleep(pause);
        assert!(thread::scope(|scope| scope.spawn(|| poll(completed)).join().unwrap().is_ready()));
    });
    let stats = results.get("two_polls").unwrap();
    assert_eq!([stats.count(), stats.unwound(), stats.unfinished(), stats.polls()], [1, 1, 1, 2]);
    assert!(stats.total() >= stats.busy() + pause && stats.longest_poll() <= stats.busy());
}

#[test]
fn a_failed_assertion_says_why() {
    #[flat::probe]
    fn slow(fails: bool) {
        thread::sleep(Duration::from_millis(2));
        assert!(!fails);
    }
    let failure = |pattern: &'static str, work: fn()| {
        let panic = catch_unwind(|| {
            flat::measure(pattern, work).assert_below(99.0, Duration::from_millis(1))
        })
        .unwrap_err();
        *panic.downcast::<String>().unwrap()
    };
    let too_slow = failure("slow", || slow(false));
    assert!(
        too_slow.starts_with("p99 must be below 1.00 ms, but p99 is ")
            && too_slow.contains("100.0% █"),
        "{too_slow}"
    );
    assert!(failure("slow", || drop(catch_unwind(|| slow(true)))).contains("no call completed"));
    assert!(failure("solw", || slow(false)).contains("no annotated function named `solw`"));
}
