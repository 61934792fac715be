//! What the attribute's options count.

use crate::{arguments, block_on, fates};
use std::cell::Cell;
use std::num::ParseIntError;
use std::pin::Pin;
use std::thread::sleep;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(20);

macro_rules! return_if {
    ($condition:expr, $value:expr) => {
        if $condition {
            return $value;
        }
    };
}

#[flat::probe(err)]
fn parse(text: &str) -> Result<u32, Option<ParseIntError>> {
    return_if!(text == "cached", Ok(0));
    return_if!(text == "refused", Err(None));
    assert_ne!(text, "fatal");
    if text == "timeout" {
        sleep(PAUSE);
        return Err(None);
    }
    Ok(text.parse()?)
}

#[flat::probe(err)]
async fn parse_later(text: &str) -> Result<u32, ParseIntError> {
    tokio::task::yield_now().await;
    return_if!(text == "cached", Ok(0));
    Ok(text.parse::<u32>()? + 1)
}

#[test]
fn failures_are_timed_apart_however_they_are_returned() {
    let results = flat::measure("attribute::parse*", || {
        for text in ["1", "2", "cached", "refused", "x", "timeout", "y", "fatal"] {
            let _ = std::panic::catch_unwind(|| parse(text));
        }
        for text in ["1", "cached", "x"] {
            let _ = block_on(parse_later(text));
        }
    });
    assert_eq!(
        fates(&results),
        [("attribute::parse", [3, 4, 1]), ("attribute::parse_later", [2, 1, 0])]
    );
    let stats = results.get("parse").unwrap();
    assert!(
        stats.failed_percentile(100.0) >= PAUSE && stats.max() < stats.failed_percentile(100.0)
    );
    assert_eq!(results.get("parse_later").unwrap().polls(), 4);
}

struct Request {
    path: String,
    reads: Cell<u32>,
}

impl Request {
    fn route(&self) -> String {
        self.reads.set(self.reads.get() + 1);
        self.path.replace(char::is_numeric, "N")
    }

    #[flat::probe(args(route = self.route(), id, next = id + 1))]
    fn handle(&self, id: u8) {}
}

#[test]
fn an_expression_is_evaluated_only_for_someone_who_reads_it() {
    let request = Request { path: "/orders/7".into(), reads: Cell::new(0) };
    request.handle(1);
    assert_eq!(flat::measure("Request::handle", || request.handle(2)).iter().count(), 1);
    assert!(arguments("another_function", || request.handle(3)).is_empty());
    assert_eq!(request.reads.get(), 0);
    let seen = arguments("Request::handle", || request.handle(4));
    assert_eq!(seen, [r#"[Str("/orders/N"), Unsigned(4), Unsigned(5)]"#]);
    assert_eq!(request.reads.get(), 1);
}

#[test]
fn an_argument_may_be_a_part_of_a_pattern() {
    #[flat::probe(args(path, length = path.len(), first))]
    async fn takes_apart(Request { mut path, .. }: Request, (&first, _): (&u8, String)) {
        path.push(first.into());
    }
    let request = Request { path: "/".into(), reads: Cell::new(0) };
    let seen = arguments("takes_apart", || block_on(takes_apart(request, (&9, String::new()))));
    assert_eq!(seen, [r#"[Str("/"), Unsigned(1), Unsigned(9)]"#]);
}

#[flat::probe(err)]
mod store {
    pub fn open() -> Result<(), ()> {
        Err(())
    }

    #[flat::probe(skip)]
    pub fn hot() {}

    pub const fn constant() {}

    pub struct Table;

    impl Table {
        pub fn get(&self) {}

        #[cfg_attr(all(), flat::probe(skip))]
        pub fn len(&self) {}
    }

    #[flat::probe(skip)]
    impl Drop for Table {
        fn drop(&mut self) {}
    }

    pub trait Scan {
        fn scan(&self) {}
    }

    impl Scan for Table {}

    #[cfg_attr(all(), flat::probe(provider = "other"))]
    pub mod inner {
        pub async fn flush() {}
    }
}

#[test]
fn a_module_probes_all_that_is_not_skipped() {
    use store::Scan;
    let results = flat::measure("store::*", || {
        let table = store::Table;
        let _ = (
            store::open(),
            store::hot(),
            store::constant(),
            table.get(),
            table.len(),
            table.scan(),
        );
        block_on(store::inner::flush());
    });
    let expected = [
        ("attribute::store::Scan::scan", [1, 0, 0]),
        ("attribute::store::Table::get", [1, 0, 0]),
        ("attribute::store::inner::flush", [1, 0, 0]),
        ("attribute::store::open", [0, 1, 0]),
    ];
    assert_eq!(fates(&results), expected);
}

#[test]
fn a_method_counts_once_whichever_of_its_attributes_apply() {
    use flat::probe as timed;
    struct Cache;

    #[cfg_attr(all(), flat::probe)]
    impl Cache {
        #[cfg_attr(all(), inline, flat::probe(args(key)))]
        fn applies(&self, key: u8) {}

        #[cfg_attr(any(), flat::probe(args(_key)))]
        fn does_not(&self, _key: u8) {}

        #[cfg_attr(true, cfg_attr(not(any()), flat::probe(args(key))))]
        fn nested(&self, key: u8) {}

        #[timed]
        fn renamed(&self) {}
    }
    let work = || {
        let _ = (Cache.applies(1), Cache.does_not(2), Cache.nested(3), Cache.renamed());
    };
    let results = flat::measure("Cache_*", work);
    assert_eq!(Vec::from_iter(results.iter().map(flat::Stats::count)), [1; 4]);
    assert_eq!(arguments("Cache_*", work), ["[Unsigned(1)]", "[]", "[Unsigned(3)]", "[]"]);
}

#[flat::probe(args(label), err)]
fn eager(label: &str) -> Pin<Box<dyn Future<Output = Result<(), ()>>>> {
    sleep(PAUSE);
    let outcome = if label.is_empty() { Err(()) } else { Ok(()) };
    Box::pin(async move { outcome })
}

#[test]
fn the_work_before_a_boxed_future_is_a_part_of_its_call() {
    let results = flat::measure("eager", || {
        let _ = (block_on(eager("kept")), block_on(eager("")));
        drop(eager("never polled"));
    });
    assert_eq!(fates(&results), [("attribute::eager", [1, 1, 1])]);
    let stats = results.get("eager").unwrap();
    assert!(stats.min() >= PAUSE && stats.busy() >= PAUSE, "{stats}");
}

#[async_trait::async_trait]
trait Service {
    async fn call(&self, request: Request) -> Result<usize, ()>;
}

#[async_trait::async_trait]
impl Service for u8 {
    #[flat::probe(args(path = request.path.as_str(), port = *self), err)]
    async fn call(&self, request: Request) -> Result<usize, ()> {
        Ok(request.path.len())
    }
}

#[test]
fn a_method_of_async_trait_begins_at_its_first_poll() {
    let request = || Request { path: "/".into(), reads: Cell::new(0) };
    let seen = arguments("Service::call", || {
        drop(80.call(request()));
        assert_eq!(block_on(81.call(request())), Ok(1));
    });
    assert_eq!(seen, [r#"[Str("/"), Unsigned(81)]"#]);
}
