//! One call in 100 is slow, because it backs off before a retry.
//!
//! `sudo flat-probe fetch --explain -- target/release/examples/slow_sleep`

use std::hint::black_box;
use std::time::Duration;

#[flat::probe]
fn fetch(key: u64) -> u64 {
    if key % 100 == 99 {
        std::thread::sleep(Duration::from_millis(20));
    }
    (0..20_000).map(black_box).fold(key, u64::wrapping_add)
}

fn main() {
    (0..2000).for_each(|key| _ = black_box(fetch(key)));
}
