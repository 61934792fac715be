//! Does as it is told: each argument, and then each line of its input, is a command.
//!
//! It prints `ready` at the start and one line after each command, with what its own clock saw.

mod hostile;
mod kernel;
mod processes;
mod shapes;

use std::hint::black_box;
use std::io::BufRead;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

#[flat::probe(args(number))]
#[inline(never)]
fn work(number: u64) -> u64 {
    flat::mark!(subject, begin, number);
    let result = black_box(number).wrapping_mul(31);
    flat::mark!(subject, end, number);
    result
}

fn calls(count: u64) {
    (0..count).for_each(|number| assert_eq!(work(number), number * 31));
}

#[flat::probe]
#[inline(never)]
fn nap() -> Duration {
    flat::mark!(subject, asleep);
    let start = Instant::now();
    thread::sleep(Duration::from_millis(2));
    let elapsed = start.elapsed();
    flat::mark!(subject, awake);
    elapsed
}

#[flat::probe]
fn spin(length: Duration) -> Duration {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        if elapsed >= length {
            return elapsed;
        }
    }
}

#[flat::probe]
fn hang(begun: std::sync::mpsc::Sender<()>) {
    begun.send(()).unwrap();
    thread::sleep(Duration::MAX);
}

fn percentiles(samples: impl Iterator<Item = Duration>) -> String {
    let mut nanos = Vec::from_iter(samples.map(|sample| sample.as_nanos()));
    nanos.sort_unstable();
    let at = |percent: usize| nanos[(nanos.len() * percent).div_ceil(100) - 1];
    format!("p50={} p90={}", at(50), at(90))
}

/// Threads that repeat something without pause until told to stop.
#[derive(Default)]
struct Background(Vec<thread::JoinHandle<u64>>);

static STOP: AtomicBool = AtomicBool::new(false);

impl Background {
    fn start(&mut self, threads: u64, body: fn()) {
        let rounds =
            move || (0..).take_while(|_| !STOP.load(Relaxed)).inspect(|_| body()).count() as u64;
        self.0.extend((0..threads).map(|_| thread::spawn(rounds)));
    }

    fn stop(&mut self) -> u64 {
        STOP.store(true, Relaxed);
        let rounds = self.0.drain(..).map(|thread| thread.join().unwrap()).sum();
        STOP.store(false, Relaxed);
        rounds
    }
}

#[derive(Default)]
struct Subject {
    background: Background,
    waiting: processes::Waiting,
}

impl Subject {
    fn obey(&mut self, command: &str) -> String {
        let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
        let numbers = Vec::from_iter(rest.split(' ').filter_map(|word| word.parse::<u64>().ok()));
        match (verb, &numbers[..]) {
            ("calls", &[count]) => calls(count),
            ("naps", &[count]) => return percentiles((0..count).map(|_| nap())),
            ("spins", &[count]) => {
                return percentiles(
                    (0..count).map(|step| spin(Duration::from_micros(100 + step % 200))),
                );
            }
            ("threads", &[threads, count]) => {
                thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(|| calls(count)))))
            }
            ("thread-series", &[threads]) => {
                (0..threads).for_each(|_| thread::spawn(|| calls(1)).join().unwrap())
            }
            ("hang", _) => {
                let (begun, has_begun) = std::sync::mpsc::channel();
                thread::spawn(|| hang(begun));
                has_begun.recv().unwrap();
            }
            ("busy", &[threads]) => self.background.start(threads, || calls(1)),
            ("drowsy", &[threads]) => self.background.start(threads, || _ = nap()),
            ("churn", &[threads]) => {
                self.background.start(threads, || thread::spawn(|| calls(1)).join().unwrap())
            }
            ("stop", _) => return format!("rounds={}", self.background.stop()),
            ("waiting-threads", &[threads]) => return self.waiting.add_threads(threads),
            ("waiting-child", _) => self.waiting.add_child(),
            ("wake", &[count]) => self.waiting.wake(count),
            ("forks", &[children, count]) => processes::forks(children, count),
            ("siblings", &[count]) => processes::siblings(count),
            ("spawn", _) => processes::spawn(rest),
            ("exec", _) => processes::exec(rest),
            ("abort", _) => std::process::abort(),
            ("exit", &[code]) => std::process::exit(code as i32),
            ("sandbox", _) => programs::sandbox(&[]),
            ("strict-sandbox", _) => programs::wait_in_strict_sandbox(),
            ("sandbox-for-exec", _) => programs::sandbox(hostile::STARTING_A_PROGRAM),
            ("signals", &[count]) => return hostile::signals(count),
            ("forked-hooks", &[children]) => hostile::forked_hooks(children),
            ("destructors", &[threads]) => hostile::destructors(threads),
            ("requests", &[count]) => kernel::requests(count),
            ("sleepers", &[threads]) => kernel::sleepers(threads),
            ("cpu", &[index]) => kernel::move_to_cpu(index),
            ("pages", _) => return kernel::pages(),
            ("mappers", &[threads]) => kernel::mappers(threads),
            ("phases", &[rounds]) => kernel::phases(rounds),
            ("plunges", &[rounds]) => kernel::plunges(rounds),
            ("oddities", _) => kernel::oddities(),
            ("panics", _) => shapes::panics(),
            ("names", _) => shapes::names(),
            ("arguments", _) => shapes::arguments(),
            ("relay", &[count]) => shapes::relay(count),
            ("recurse", &[depth]) => assert_eq!(shapes::recurse(depth), depth),
            _ => panic!("unknown command: {command}"),
        }
        "done".into()
    }
}

fn main() {
    let mut subject = Subject::default();
    println!("ready");
    for command in
        std::env::args().skip(1).chain(std::io::stdin().lock().lines().map(Result::unwrap))
    {
        println!("{}", subject.obey(&command));
    }
}
