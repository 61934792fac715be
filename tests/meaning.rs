//! `#[flat::probe]` accepts every kind of function and changes nothing of its meaning.
//!
//! Each case is compiled plain, probed and with `semaphore = false`, and must behave the same.

#![forbid(unsafe_code)]
#![deny(warnings)]

use std::cell::RefCell;
#[allow(unused_imports, reason = "this file is also built as edition 2021")]
use std::future::Future;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

thread_local!(static DROPPED: RefCell<String> = const { RefCell::new(String::new()) });

struct Noisy(char);

impl Noisy {
    fn letter(&self) -> char {
        self.0
    }
}

impl Drop for Noisy {
    fn drop(&mut self) {
        DROPPED.with_borrow_mut(|dropped| dropped.push(self.0));
    }
}

struct Job {
    id: Noisy,
    _permit: Noisy,
}

fn job() -> Job {
    Job { id: Noisy('i'), _permit: Noisy('p') }
}

/// A pattern can copy its only field, and still leave something to drop.
struct Ticket(char);

impl Drop for Ticket {
    fn drop(&mut self) {
        drop(Noisy(self.0));
    }
}

fn drops_of<T>(work: impl FnOnce() -> T) -> String {
    DROPPED.take();
    work();
    DROPPED.take()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return value;
        }
    }
}

macro_rules! cases {
    ($module:ident $(, #[$probe:meta])?) => {
        mod $module {
            use super::*;
            use std::fmt::Display;
            use std::num::ParseIntError;
            use std::panic::Location;

            $(#[$probe])?
            fn early(text: &str) -> Result<i32, ParseIntError> {
                if text.is_empty() {
                    return Ok(0);
                }
                Ok(text.parse::<i32>()? + 1)
            }

            $(#[$probe])?
            fn coerces(wide: bool) -> Box<dyn Display> {
                if wide {
                    return Box::new(1.5);
                }
                match wide {
                    true => Box::new('c'),
                    false => Box::new("text"),
                }
            }

            $(#[$probe])?
            fn opaque(limit: impl Into<usize>) -> impl Fn(&str) -> &str {
                let limit = limit.into();
                move |text| &text[..limit]
            }

            $(#[$probe])?
            fn generic<T, const N: usize>(items: &[T; N], floor: T) -> Option<&T>
            where
                T: PartialOrd,
            {
                items.iter().find(|item| **item > floor)
            }

            $(#[$probe])?
            fn diverges() -> ! {
                panic!("as promised")
            }

            $(#[$probe])?
            fn ends_in_a_loop(mut count: u32) -> u32 {
                loop {
                    count += 1;
                    if count > 2 {
                        return count;
                    }
                }
            }

            $(#[$probe])?
            extern "C" fn foreign(value: u8) -> u8 {
                value + 1
            }

            $(#[$probe])?
            #[track_caller]
            fn caller_line() -> u32 {
                Location::caller().line()
            }

            $(#[$probe])?
            fn drop_order(a: Noisy, _: Noisy, (c, _): (Noisy, Noisy), e: Noisy, f: Noisy, keep: bool) -> char {
                let _local = Noisy('l');
                if !keep {
                    drop((a, c, e));
                }
                Noisy('t').letter().max(f.letter())
            }

            $(#[$probe])?
            async fn async_drop_order(a: Noisy, _: Noisy, (c, d): (Noisy, Noisy), keep: bool) -> char {
                let _local = Noisy('l');
                if !keep {
                    drop((a, c));
                }
                Noisy('t').letter().max(d.letter())
            }

            $(#[$probe])?
            async fn async_copied_field(_a: Noisy, Ticket(letter): Ticket) -> char {
                letter
            }

            $(#[$probe])?
            async fn async_remainders(_a: Noisy, Job { id, .. }: Job, (_, ref e): (Noisy, Noisy), [f, ..]: [Noisy; 2], keep: bool) {
                std::future::ready(e.letter()).await;
                if !keep {
                    drop((f, id));
                }
            }

            $(#[$probe])?
            async fn async_diverges() -> ! {
                loop {
                    std::future::pending::<()>().await;
                }
            }

            $(#[$probe])?
            async fn async_nothing() {}

            $(#[$probe])?
            fn prepares_future(a: Noisy, b: Noisy) -> std::pin::Pin<Box<dyn Future<Output = Option<char>> + Send>> {
                let _local = Noisy(a.letter().to_ascii_uppercase());
                Box::pin(async move { Some(Some(b)?.letter()) })
            }

            #[derive(Copy, PartialEq, Eq)]
            struct Canonical;

            // Clippy knows the one right body of each of these.
            $(#[$probe])?
            impl Clone for Canonical {
                fn clone(&self) -> Self {
                    *self
                }
            }

            $(#[$probe])?
            impl PartialOrd for Canonical {
                fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                    Some(self.cmp(other))
                }
            }

            impl Ord for Canonical {
                fn cmp(&self, _: &Self) -> std::cmp::Ordering {
                    std::cmp::Ordering::Equal
                }
            }

            $(#[$probe])?
            async fn fallible(text: &str) -> Result<Box<dyn Display + Send>, Box<dyn std::error::Error>> {
                if text.parse::<i32>()? < 0 {
                    return Ok(Box::new("negative"));
                }
                Ok(Box::new(std::future::ready(7).await))
            }

            $(#[$probe])?
            fn makes_future(value: u8) -> impl Future<Output = u8> + Send {
                let doubled = value * 2;
                async move { doubled + 1 }
            }

            $(#[$probe])?
            async fn yields_closure() -> impl Fn(&str) -> usize {
                |text: &str| text.len()
            }

            trait Shelf {
                #[track_caller]
                fn inherited_line(&self) -> u32;

                $(#[$probe])?
                fn provided(&self) -> &'static str {
                    "default"
                }
            }

            struct Store<T>(Vec<T>, std::cell::Cell<u8>);

            $(#[$probe])?
            impl<T> Store<T> {
                const fn new() -> Self {
                    Self(Vec::new(), std::cell::Cell::new(0))
                }

                fn push(&mut self, item: T) -> &mut T {
                    self.0.push(item);
                    self.0.last_mut().unwrap()
                }

                fn absorb(mut self, other: Self) -> usize {
                    self.0.reserve(other.0.len());
                    self.0.len()
                }

                async fn consume(self, _last: Noisy) -> u8 {
                    std::future::ready(()).await;
                    self.1.get()
                }
            }

            $(#[$probe])?
            impl<T> Shelf for Store<T> {
                fn inherited_line(&self) -> u32 {
                    Location::caller().line()
                }
            }

            fn store(letter: char) -> Store<Noisy> {
                let mut store = Store::new();
                store.push(Noisy(letter));
                store
            }

            #[test]
            fn values_and_control_flow() {
                assert_eq!((early(""), early("4"), early("x").is_err()), (Ok(0), Ok(5), true));
                assert_eq!(format!("{} {}", coerces(true), coerces(false)), "1.5 text");
                assert_eq!(opaque(2_u8)("abc"), "ab");
                assert_eq!(generic(&[1, 5, 9], 4), Some(&5));
                assert!(std::panic::catch_unwind(|| diverges()).is_err());
                assert_eq!((ends_in_a_loop(0), foreign(1)), (3, 2));
                assert_eq!(store('s').provided(), "default");
            }

            #[test]
            fn borrows_outlive_the_call() {
                let mut numbers = Store::new();
                *numbers.push(1) += 1;
                assert_eq!(numbers.0, [2]);
            }

            #[test]
            fn the_caller_is_tracked() {
                let store = store('s');
                let lines = [caller_line(), store.inherited_line(), Location::caller().line()];
                assert_eq!(lines, [lines[2]; 3]);
            }

            #[test]
            fn futures_complete_and_stay_send() {
                fn sent<F: Send>(future: F) -> F {
                    future
                }
                assert_eq!(block_on(sent(fallible("-1"))).unwrap().to_string(), "negative");
                assert_eq!(block_on(fallible("1")).unwrap().to_string(), "7");
                assert!(block_on(fallible("x")).is_err());
                assert_eq!(block_on(sent(makes_future(2))), 5);
                assert_eq!(block_on(sent(yields_closure()))(" a"), 2);
                assert_eq!(block_on(sent(store('s').consume(Noisy('n')))), 0);
            }

            #[test]
            fn futures_keep_their_auto_traits() {
                fn is_safe<T: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>(_: T) {}
                is_safe(async_nothing());
                is_safe(makes_future(1));
                assert!(pin!(async_diverges()).poll(&mut Context::from_waker(Waker::noop())).is_pending());
                assert!(Canonical <= Canonical);
            }

            pub fn drop_orders() -> Vec<String> {
                let mut orders = vec![
                    drops_of(|| store('s').absorb(store('o'))),
                    drops_of(|| block_on(store('s').consume(Noisy('n')))),
                    drops_of(|| block_on(async_copied_field(Noisy('a'), Ticket('t')))),
                ];
                for keep in [true, false] {
                    let pair = || (Noisy('c'), Noisy('d'));
                    let future = || async_drop_order(Noisy('a'), Noisy('b'), pair(), keep);
                    orders.extend([
                        drops_of(|| drop_order(Noisy('a'), Noisy('b'), pair(), Noisy('e'), Noisy('f'), keep)),
                        drops_of(|| block_on(future())),
                        drops_of(|| drop(future())),
                        drops_of(|| block_on(async_remainders(Noisy('a'), job(), pair(), [Noisy('f'), Noisy('g')], keep))),
                        drops_of(|| block_on(prepares_future(Noisy('a'), Noisy('b')))),
                    ]);
                }
                orders
            }
        }
    };
}

cases!(plain);
cases!(probed, #[flat::probe]);
cases!(ungated, #[flat::probe(semaphore = false)]);

#[test]
fn drop_order_is_kept() {
    assert_eq!(plain::drop_orders()[..2], ["os", "ns"]);
    assert_eq!(probed::drop_orders(), plain::drop_orders());
    assert_eq!(ungated::drop_orders(), plain::drop_orders());
}

/// `err` runs a body in a closure.
macro_rules! fallible_cases {
    ($module:ident $(, #[$probe:meta])?) => {
        mod $module {
            use super::*;

            pub struct Shelf(pub Vec<Noisy>, pub Noisy);

            $(#[$probe])?
            impl Shelf {
                pub fn last(&mut self) -> Result<&mut Noisy, Box<dyn std::error::Error>> {
                    Ok(self.0.last_mut().ok_or("empty")?)
                }

                pub fn take(self, a: Noisy, Job { id, .. }: Job, _: Noisy, keep: bool) -> Result<impl Copy, ()> {
                    let _local = Noisy('l');
                    if !keep {
                        drop((id, a, self.1));
                        return Err(());
                    }
                    Ok(Noisy('t').letter())
                }
            }

            pub fn drop_orders() -> [String; 2] {
                [true, false].map(|keep| {
                    let mut shelf = Shelf(vec![Noisy('s')], Noisy('u'));
                    shelf.last().unwrap().0 = 'v';
                    drops_of(|| shelf.take(Noisy('a'), job(), Noisy('w'), keep))
                })
            }
        }
    };
}

fallible_cases!(plain_results);
fallible_cases!(probed_results, #[flat::probe(err)]);
fallible_cases!(ungated_results, #[flat::probe(err, semaphore = false)]);

#[test]
fn err_keeps_borrows_and_drop_order() {
    assert_eq!(probed_results::drop_orders(), plain_results::drop_orders());
    assert_eq!(ungated_results::drop_orders(), plain_results::drop_orders());
}

macro_rules! give_up {
    () => {
        return "gave up"
    };
}

#[flat::probe(name = "choose", provider = "test", args(names, index), ret)]
#[expect(clippy::ptr_arg, reason = "the `return` must coerce")]
fn pick<'a>(names: &str, owned: &'a String, index: i8) -> &'a str {
    let nested = |value: i8| {
        if value > 0 {
            return value;
        }
        0
    };
    match nested(index) {
        0 => return owned,
        1 => give_up!(),
        _ => (),
    }
    &owned[1..]
}

#[test]
fn args_and_ret_leave_the_value_alone() {
    let owned = String::from("abc");
    assert_eq!([0, 1, 2].map(|index| pick("", &owned, index)), ["abc", "gave up", "bc"]);
}

#[test]
fn only_a_bare_marker_evaluates_its_arguments() {
    let mut order = Vec::new();
    let mut note = |step: u8| {
        order.push(step);
        step
    };
    let text = String::from("kept");
    flat::mark!(test, bare, note(1), text, note(2) + 1);
    flat::mark_lazy!(test, lazy, note(3));
    assert!(!flat::enabled!(test, lazy));
    assert_eq!((order, text.as_str()), (vec![1, 2], "kept"));
}

#[test]
fn an_arguments_temporaries_live_until_the_marker() {
    assert_eq!(drops_of(|| flat::mark!(test, temporary, Noisy('a').0, Noisy('b').0)), "ba");
}

#[test]
fn an_argument_leaves_captures_and_patterns_as_they_are() {
    #[flat::probe(args(letter = job._permit.letter()))]
    fn captures_a_field(job: Job) -> impl Future<Output = ()> {
        async move { drop(job.id) }
    }
    assert_eq!(drops_of(|| std::mem::forget(captures_a_field(job()))), "p");

    #[repr(C, packed)]
    struct Header {
        _kind: u8,
        id: u32,
    }

    #[forbid(unused_variables)]
    #[flat::probe(args(id, wide = first as u64))]
    async fn takes_apart(Header { id, .. }: Header, (first, _): (u32, u32)) -> u32 {
        id + first
    }
    assert_eq!(block_on(takes_apart(Header { _kind: 0, id: 1 }, (2, 0))), 3);
}

#[test]
fn a_block_after_statements_knows_its_output() {
    #[flat::probe]
    fn parses(number: u32) -> impl Future<Output = Result<u8, Box<dyn std::error::Error>>> {
        let text = (number + 1).to_string();
        async move { Ok(text.parse()?) }
    }
    assert_eq!(block_on(parses(1)).unwrap(), 2);
    assert!(block_on(parses(255)).is_err());
}
