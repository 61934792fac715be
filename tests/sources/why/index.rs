// One lookup in 500 first rebuilds the index.
use std::hint::black_box;

#[inline(always)]
fn digest(rounds: u64) -> u64 {
    (0..rounds).fold(0, |sum, round| black_box(sum ^ round)) // the line of digest
}

#[inline(never)]
fn rebuild() -> u64 {
    digest(10_000_000) + 1 // the line of rebuild
}

#[inline(never)]
fn look_up(number: u64) -> u64 {
    let extra = if number % 500 == 0 { rebuild() } else { 0 };
    digest(10_000) + extra
}

fn main() {
    black_box((1..=15_000).map(look_up).sum::<u64>());
}
