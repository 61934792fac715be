//! One call in 100 is slow, because it has far more to sort.
//!
//! `sudo flat-probe rank --explain -- target/release/examples/slow_compute`

use std::hint::black_box;

#[flat::probe]
fn rank(scores: &mut [u64]) {
    for score in scores.iter_mut() {
        *score = score.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    scores.sort_unstable();
}

fn main() {
    let mut scores = Vec::from_iter(0..400_000);
    for query in 0..2000 {
        let matches = if query % 100 == 99 { scores.len() } else { 1000 };
        rank(black_box(&mut scores[..matches]));
    }
}
