//! Of 30 calls of each function, 10 fail, and those are the slowest. It prints how often it has
//! evaluated an argument.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

static EVALUATED: AtomicU32 = AtomicU32::new(0);

fn parity(number: u32) -> &'static str {
    EVALUATED.fetch_add(1, Relaxed);
    ["even", "odd"][number as usize % 2]
}

fn check(number: u32) -> Result<u32, ()> {
    let _span = flat::span!("inside", number);
    if !number.is_multiple_of(3) {
        return Ok(number);
    }
    std::thread::sleep(Duration::from_millis(if number == 9 { 200 } else { 1 }));
    Err(())
}

#[flat::probe(args(kind = parity(number), number), err)]
fn attempt(number: u32) -> Result<u32, ()> {
    Ok(check(number)? + 1)
}

#[flat::probe(err, semaphore = false)]
fn ungated(number: u32) -> Result<(), ()> {
    if number.is_multiple_of(3) { Err(()) } else { Ok(()) }
}

fn main() {
    for number in 0..30 {
        assert_eq!(attempt(number).is_ok(), ungated(number).is_ok());
    }
    println!("evaluated={}", EVALUATED.load(Relaxed));
}
