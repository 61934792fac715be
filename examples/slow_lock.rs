//! One call in 100 is slow, because another thread holds its lock while it reloads.
//!
//! `sudo flat-probe price --explain -- target/release/examples/slow_lock`

use std::hint::black_box;
use std::sync::{Barrier, Mutex};
use std::time::Duration;

static PRICES: Mutex<[u64; 64]> = Mutex::new([1; 64]);

#[flat::probe]
fn price(item: usize) -> u64 {
    let base = PRICES.lock().unwrap()[item % 64];
    (0..20_000).map(black_box).fold(base, u64::wrapping_add)
}

fn reload(has_begun: &Barrier) {
    let mut prices = PRICES.lock().unwrap();
    has_begun.wait();
    std::thread::sleep(Duration::from_millis(20));
    prices.iter_mut().for_each(|price| *price += 1);
}

fn main() {
    let has_begun = Barrier::new(2);
    std::thread::scope(|scope| {
        for item in 0..2000 {
            if item % 100 == 99 {
                scope.spawn(|| reload(&has_begun));
                has_begun.wait();
            }
            black_box(price(item));
        }
    });
}
