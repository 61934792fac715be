//! Serves the orders that a seed decides, and then prints the truth about every call.
//!
//! `orders SEED THREADS ORDERS` prints `ready`, and each thread's id, and works once its input ends.
//! Each call then has a line: `TID DEPTH NAME ID TENANT RESULT LEAST_NS MOST_NS`, and comes before
//! those inside it. The functions are annotated, and can be patched too.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

const REGIONS: [&str; 3] = ["eu", "us-east", "a region with a name of several words"];

#[derive(Default)]
struct Call {
    depth: usize,
    name: &'static str,
    arguments: [i64; 2],
    result: i64,
    least: Duration,
    most: Duration,
}

thread_local! {
    static CALLS: RefCell<Vec<Call>> = const { RefCell::new(Vec::new()) };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static RANDOM: Cell<u64> = const { Cell::new(0) };
    /// What the call that has just returned took by its own clock.
    static INSIDE: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

fn below(limit: u64) -> u64 {
    RANDOM.set(RANDOM.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    (RANDOM.get() >> 33) % limit
}

type Function = fn(i64, i64, &str) -> i64;

fn call(name: &'static str, function: Function, id: i64, tenant: i64) -> i64 {
    let depth = DEPTH.replace(DEPTH.get() + 1);
    let index = CALLS.with_borrow_mut(|calls| {
        calls.push(Call::default());
        calls.len() - 1
    });
    let start = Instant::now();
    let result = black_box(function)(id, tenant, REGIONS[id as usize % REGIONS.len()]);
    let (most, least, arguments) = (start.elapsed(), INSIDE.get(), [id, tenant]);
    CALLS.with_borrow_mut(|calls| {
        calls[index] = Call { depth, name, arguments, result, least, most }
    });
    DEPTH.set(depth);
    result
}

#[inline(never)]
fn timed(work: &dyn Fn() -> i64) -> i64 {
    let start = Instant::now();
    let result = work();
    INSIDE.set(start.elapsed());
    result
}

/// One call in fifty takes milliseconds.
fn dawdle() {
    if below(50) == 0 {
        std::thread::sleep(Duration::from_micros(2000 + below(2000)));
    }
}

#[flat::probe(args(id, tenant, region), ret)]
#[unsafe(no_mangle)]
fn order(id: i64, tenant: i64, region: &str) -> i64 {
    black_box(timed(&|| {
        for item in 0..below(4) {
            call("price", price, id, item as i64);
        }
        if below(2) == 0 {
            call("charge", charge, id, tenant);
        }
        region.len() as i64
    }))
}

#[flat::probe(args(id, tenant, region), ret)]
#[unsafe(no_mangle)]
fn price(id: i64, tenant: i64, region: &str) -> i64 {
    black_box(timed(&|| {
        dawdle();
        if below(4) == 0 { call("price", price, id, tenant + 10) } else { region.len() as i64 + 1 }
    }))
}

#[flat::probe(args(id, tenant, region), ret)]
#[unsafe(no_mangle)]
fn charge(id: i64, tenant: i64, region: &str) -> i64 {
    black_box(timed(&|| {
        dawdle();
        call("price", price, id, -tenant);
        -(region.len() as i64)
    }))
}

fn serve(seed: u64, ids: std::ops::Range<i64>, barrier: &Barrier) -> String {
    let tid = programs::thread_id();
    println!("{tid}");
    barrier.wait();
    barrier.wait();
    RANDOM.set(seed << 32 | ids.start as u64);
    for id in ids {
        call("order", order, id, below(7) as i64 - 2);
    }
    let line = |Call { depth, name, arguments: [id, tenant], result, least, most }: Call| {
        let [least, most] = [least, most].map(|time| time.as_nanos());
        format!("{tid} {depth} {name} {id} {tenant} {result} {least} {most}\n")
    };
    CALLS.take().into_iter().map(line).collect()
}

fn main() {
    let numbers = Vec::from_iter(std::env::args().skip(1).map(|word| word.parse::<i64>().unwrap()));
    let [seed, threads, orders] = numbers[..] else { panic!("usage: orders SEED THREADS ORDERS") };
    let barrier = &Barrier::new(threads as usize + 1);
    println!("ready");
    std::thread::scope(|scope| {
        let start = |index| {
            scope.spawn(move || serve(seed as u64, index * orders..(index + 1) * orders, barrier))
        };
        let workers = Vec::from_iter((0..threads).map(start));
        barrier.wait();
        std::io::stdin().lines().count();
        barrier.wait();
        for worker in workers {
            print!("{}", worker.join().unwrap());
        }
    });
}
