//! A small shop with a latency tail to find: a cache that sometimes misses, a ledger behind a
//! lock, and now and then an order that makes the parser panic.
//!
//! `shop [ORDERS]` serves that many orders on each of two threads; without a number, for ever.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;
use std::{panic, thread};

struct Order {
    item: u32,
    quantity: u64,
}

#[flat::probe(args(line))]
fn parse(line: &str) -> Order {
    let (item, quantity) = line.split_once(" x ").expect("an order is `ITEM x QUANTITY`");
    Order { item: item.parse().expect("an item"), quantity: quantity.parse().expect("a quantity") }
}

#[derive(Default)]
struct Cache {
    prices: HashMap<u32, u64>,
}

#[flat::probe]
impl Cache {
    fn price(&mut self, item: u32) -> u64 {
        *self.prices.entry(item).or_insert_with(|| ask_database(item))
    }
}

#[inline(never)]
fn ask_database(item: u32) -> u64 {
    flat::mark!(shop, query__start, item);
    thread::sleep(Duration::from_micros(300));
    flat::mark!(shop, query__done, item);
    u64::from(item) * 3 + 99
}

/// Holds the lock while it flushes, which is what the other thread's slow orders wait for.
#[flat::probe(args(amount))]
fn book(ledger: &Mutex<Vec<u64>>, amount: u64) {
    let mut entries = ledger.lock().expect("booking never panics");
    entries.push(amount);
    if entries.len() == 500 {
        flat::mark_lazy!(shop, flush, entries.iter().sum::<u64>());
        thread::sleep(Duration::from_millis(3));
        entries.clear();
    }
}

#[flat::probe]
fn checkout(line: &str, cache: &mut Cache, ledger: &Mutex<Vec<u64>>) {
    if let Ok(order) = panic::catch_unwind(|| parse(line)) {
        book(ledger, cache.price(order.item) * order.quantity);
    }
}

fn serve(orders: u64, mut seed: u64, ledger: &Mutex<Vec<u64>>) {
    let mut cache = Cache::default();
    for number in 1..=orders {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let line = match number % 2500 {
            0 => "gift wrap, please".to_owned(),
            _ => format!("{} x {}", (seed >> 33) % 40, 1 + (seed >> 60)),
        };
        checkout(&line, &mut cache, ledger);
        if number % 1000 == 0 {
            cache.prices.clear();
        }
        thread::sleep(Duration::from_micros(50));
    }
}

fn main() {
    let orders =
        std::env::args().nth(1).map_or(u64::MAX, |text| text.parse().expect("a number of orders"));
    panic::set_hook(Box::new(|_| {}));
    let ledger = &Mutex::new(Vec::new());
    thread::scope(|scope| {
        for seed in [1, 2] {
            scope.spawn(move || serve(orders, seed, ledger));
        }
    });
}
