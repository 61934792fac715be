//! Probes that are no function: blocks, futures, and the spans of `tracing`.

use crate::{arguments, block_on, fates};
use flat::ProbeFuture;
use std::panic::catch_unwind;
use std::thread::sleep;
use std::time::Duration;
use tracing::subscriber::with_default;
use tracing::{Instrument, field, info_span};
use tracing_subscriber::layer::SubscriberExt;

const PAUSE: Duration = Duration::from_millis(20);

async fn load(bytes: &[u8]) {
    let (first, second) = (flat::span!("decode", length = bytes.len()), flat::span!("type"));
    assert!(!bytes.is_empty());
    // Guards may move, and end in any order.
    let moved = vec![first];
    drop(moved);
    sleep(PAUSE);
    drop(second);
}

#[test]
fn a_span_times_its_block_under_its_functions_path() {
    let results = flat::measure("spans::load::*", || {
        block_on(load(b"ab"));
        assert!(catch_unwind(|| block_on(load(b""))).is_err());
    });
    assert_eq!(
        fates(&results),
        [("spans::load::decode", [1, 0, 1]), ("spans::load::type", [1, 0, 1])]
    );
    assert!(results.get("type").unwrap().min() >= PAUSE);
    assert_eq!(arguments("decode", || block_on(load(b"abc"))), ["[Unsigned(3)]"]);
}

#[test]
fn a_probed_future_runs_from_its_first_poll() {
    let results = flat::measure("look up*", || {
        block_on(async {
            drop(async {}.probed("look up, never polled"));
            tokio::time::sleep(PAUSE).probed("look up").await;
            let stuck = std::future::pending::<()>().probed("look up");
            assert!(tokio::time::timeout(Duration::ZERO, stuck).await.is_err());
        })
    });
    assert_eq!(fates(&results), [("look up", [1, 0, 1])]);
    assert_eq!(results.get("look up").unwrap().polls(), 2);
}

fn with_layer(work: impl FnOnce()) {
    with_default(tracing_subscriber::registry().with(flat::tracing::layer()), work);
}

#[test]
fn a_span_of_tracing_is_a_probe_with_its_fields() {
    #[tracing::instrument(name = "traced query", fields(later = field::Empty, last = 0.5))]
    fn query(table: &str, rows: u32, key: Option<i8>) {
        assert_ne!(rows, 0);
    }
    with_layer(|| {
        let seen = arguments("traced query", || query("orders", 7, Some(-1)));
        assert_eq!(seen, [r#"[Str("orders"), Unsigned(7), Str("Some(-1)"), F64(0.5)]"#]);
        let results = flat::measure("traced *", || {
            query("orders", 1, None);
            assert!(catch_unwind(|| query("orders", 0, None)).is_err());
            let wait = async { tokio::time::sleep(PAUSE).await };
            block_on(wait.instrument(info_span!("traced wait")));
        });
        assert_eq!(fates(&results), [("traced query", [1, 0, 1]), ("traced wait", [1, 0, 0])]);
        let wait = results.get("traced wait").unwrap();
        assert!(wait.total() >= PAUSE && wait.busy() < wait.total());
    });
}

#[test]
fn fields_are_not_formatted_for_a_recording_and_events_stay_off() {
    struct Unprintable;

    impl std::fmt::Debug for Unprintable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("it was formatted");
        }
    }
    with_layer(|| {
        let results = flat::measure("quiet", || drop(info_span!("quiet", value = ?Unprintable)));
        assert_eq!(fates(&results), [("quiet", [1, 0, 0])]);
        assert!(!tracing::event_enabled!(tracing::Level::ERROR));
    });
}

#[test]
fn a_panic_ends_a_call_whose_future_is_kept() {
    let mut kept = Box::pin(async { panic!("on purpose") }.probed("kept_after_panic"));
    let poll = std::panic::AssertUnwindSafe(|| block_on(kept.as_mut()));
    let results = flat::measure("kept_after_panic", || catch_unwind(poll));
    assert_eq!(fates(&results), [("kept_after_panic", [0, 0, 1])]);
}
