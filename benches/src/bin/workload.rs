//! The measured side. Each line of input is `KIND CALLS THREADS`, answered with the nanoseconds
//! that one call took by this program's own clock.

use std::hint::black_box;
use std::io::BufRead;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;
use tracing_subscriber::prelude::*;

/// The same trivial function, instrumented in each way.
macro_rules! functions {
    ($($(#[$attribute:meta])* $name:ident($value:ident) { $($before:expr;)* })*) => {$(
        $(#[$attribute])*
        #[inline(never)]
        #[unsafe(no_mangle)]
        fn $name($value: u64) -> u64 {
            $($before;)*
            $value ^ const { stringify!($name).len() as u64 }
        }
    )*};
}

functions! {
    plain(value) {}
    flat_mark(value) { flat::mark!(bench, point, value); }
    probe_crate_mark(value) { probe::probe!(bench, other_point, value); }
    flat_lazy_mark(value) { flat::mark_lazy!(bench, lazy_point, value); }
    probe_crate_lazy_mark(value) { probe::probe_lazy!(bench, other_lazy_point, value); }
    span(value) { flat::mark!(bench, begin); flat::mark!(bench, end); }
    two_clock_reads(value) { black_box(ticks().wrapping_sub(ticks())); }
    thousand_clock_reads(value) { (0..1000).for_each(|_| _ = black_box(ticks())); }
    system_call(value) { black_box(std::os::unix::process::parent_id()); }
    #[flat::probe] annotated(value) {}
    #[tracing::instrument(skip_all)] instrumented(value) {}
    #[hotpath::measure] measured_by_hotpath(value) {}
}

const TENANTS: u64 = 16;
const REGIONS: [&str; 4] = ["eu-west", "us-east", "ap-southeast", "sa"];

/// The same for a function with arguments to group by. Each has a caller that chooses those.
macro_rules! keyed_functions {
    ($($(#[$attribute:meta])* $name:ident($tenant:ident, $region:ident) by $caller:ident;)*) => {$(
        $(#[$attribute])*
        #[inline(never)]
        #[unsafe(no_mangle)]
        fn $name($tenant: u64, $region: &str) -> u64 {
            $tenant ^ $region.len() as u64 ^ const { stringify!($name).len() as u64 }
        }

        fn $caller(value: u64) -> u64 {
            $name(value % TENANTS, REGIONS[value as usize % REGIONS.len()])
        }
    )*};
}

keyed_functions! {
    plain_order(tenant, region) by plain_orders;
    #[flat::probe(args(tenant, region))] annotated_order(tenant, region) by annotated_orders;
    #[tracing::instrument] instrumented_order(tenant, region) by instrumented_orders;
}

/// Every call has a key of its own.
fn endless_keys(value: u64) -> u64 {
    annotated_order(value, "") ^ plain_order(value, "")
}

#[cfg(target_arch = "x86_64")]
fn ticks() -> u64 {
    // SAFETY: every x86-64 has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

#[cfg(target_arch = "aarch64")]
fn ticks() -> u64 {
    let ticks;
    // SAFETY: Linux lets user space read the counter.
    unsafe { core::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks) };
    ticks
}

/// frida's callbacks have no assembly of their own.
#[unsafe(no_mangle)]
extern "C" fn read_ticks() -> u64 {
    ticks()
}

/// Ten modules of ten annotated functions, whose calls last from nanoseconds to microseconds.
macro_rules! hundred {
    ($($module:ident)*) => {
        $(mod $module { hundred!(@ten a b c d e f g h i j); })*
        fn hundred(value: u64) -> u64 { 0 $(^ $module::all(value))* }
    };
    (@ten $($function:ident)*) => {
        $(#[flat::probe] #[inline(never)] fn $function(value: u64) -> u64 {
            (0..1_u64 << (value % 14)).map(std::hint::black_box).sum()
        })*
        pub fn all(value: u64) -> u64 { 0 $(^ $function(value))* }
    };
}

hundred!(m0 m1 m2 m3 m4 m5 m6 m7 m8 m9);

/// It computes for some tens of microseconds, and one call in 500 for a hundred times as long.
#[inline(never)]
#[unsafe(no_mangle)]
fn request(value: u64) -> u64 {
    let rounds = if value % 500 == 499 { 2_000_000 } else { 20_000 };
    (0..rounds).fold(value, |sum, round| black_box(sum ^ round))
}

/// A thousand calls, for which the cost of starting a recording does not matter.
fn thousand_recorded(value: u64) -> u64 {
    thread_local!(static RECORDING: flat::Recording = flat::record("annotated"));
    RECORDING.with(|_| (0..1000).fold(value, |sum, _| black_box(annotated as fn(u64) -> u64)(sum)))
}

fn new_thread(value: u64) -> u64 {
    thread::spawn(move || annotated(value) ^ plain(value)).join().unwrap()
}

fn new_process(value: u64) -> u64 {
    let mut child = std::process::Command::new("/proc/self/exe");
    assert!(child.arg("once").status().unwrap().success());
    value
}

fn nanos_per_call(function: fn(u64) -> u64, calls: u64, threads: usize) -> f64 {
    let together = Barrier::new(threads);
    let run = || {
        together.wait();
        let start = Instant::now();
        (0..calls).for_each(|call| _ = black_box(black_box(function)(call)));
        start.elapsed().as_nanos() as f64 / calls as f64
    };
    let times = thread::scope(|scope| {
        Vec::from_iter((0..threads).map(|_| scope.spawn(run)))
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum::<f64>()
    });
    times / threads as f64
}

fn main() {
    let mode = std::env::args().nth(1).unwrap_or_default();
    let _hotpath =
        (mode == "hotpath").then(|| hotpath::HotpathGuardBuilder::new("workload").build());
    let _metrics = (mode == "metrics").then(|| flat::metrics(["annotated"]));
    match &*mode {
        "layer" => tracing_subscriber::registry().with(flat::tracing::layer()).init(),
        "once" => return assert_ne!(span(black_box(1)), 1),
        "registry" => {
            tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap()
        }
        "threads" => (0..std::env::args().nth(2).unwrap().parse().unwrap()).for_each(|_: u32| {
            drop(thread::spawn(|| {
                loop {
                    thread::park()
                }
            }))
        }),
        _ => {}
    }
    black_box(read_ticks as extern "C" fn() -> u64);
    println!("0");
    for line in std::io::stdin().lock().lines().map(Result::unwrap) {
        let [kind, calls, threads] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        if let Some(length) = kind.strip_prefix("spin_").and_then(|rest| rest.strip_suffix("us")) {
            let start = Instant::now();
            while start.elapsed().as_micros() < length.parse().unwrap() {}
            println!("0");
            continue;
        }
        macro_rules! named {
            ($($name:ident)*) => { match kind { $(stringify!($name) => $name,)* _ => panic!("{kind}") } };
        }
        let function: fn(u64) -> u64 = named!(plain flat_mark probe_crate_mark flat_lazy_mark probe_crate_lazy_mark span two_clock_reads thousand_clock_reads system_call annotated instrumented measured_by_hotpath plain_orders annotated_orders instrumented_orders endless_keys request thousand_recorded hundred new_thread new_process);
        println!("{}", nanos_per_call(function, calls.parse().unwrap(), threads.parse().unwrap()));
    }
}
