//! Makes 100 calls once its standard input ends.

#![forbid(unsafe_code)]

#[flat::probe(args(calls), ret)]
fn outer(calls: u32) -> u32 {
    dependency::run(calls)
}

#[flat::probe(semaphore = false)]
#[inline(never)]
fn ungated(value: u32) -> u32 {
    value + 1
}

fn main() {
    println!("ready");
    std::io::stdin().lines().for_each(drop);
    println!("heard={}", outer(ungated(std::hint::black_box(99))));
}
