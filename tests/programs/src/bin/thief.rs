//! `thief CPU MICROSECONDS...` takes a CPU at a real-time priority, for each of those times in turn,
//! until its input ends. Then it prints when each began, since 1970, how long it spun, and its
//! thread's own time for the round, which includes being switched in and out.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

/// A real-time thread on these CPUs.
fn settle(cpus: impl Iterator<Item = usize>) {
    // SAFETY: zeroes are an empty set, and each pointer is valid for its call.
    unsafe {
        let mut set = std::mem::zeroed();
        cpus.for_each(|cpu| libc::CPU_SET(cpu, &mut set));
        // With one CPU there is no other to wait on.
        libc::sched_setaffinity(0, size_of_val(&set), &set);
        assert_eq!(
            libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 2 }),
            0
        );
    }
}

/// `used` is the thread's time at the last theft's end.
fn steal(used: &mut Duration, length: Duration) -> Option<[Duration; 3]> {
    let (start, date) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap());
    while start.elapsed() < length {}
    let (spun, before) = (start.elapsed(), std::mem::replace(used, programs::thread_time()));
    Some([date, spun, *used - before])
}

fn main() {
    let numbers = Vec::from_iter(std::env::args().skip(1).map(|word| word.parse::<u64>().unwrap()));
    let (cpu, (order, orders), (stop, stopped)) =
        (numbers[0] as usize, mpsc::sync_channel(0), mpsc::channel::<()>());
    let thief = thread::spawn(move || {
        settle([cpu].into_iter());
        let mut thefts = vec![Default::default(); 10_000];
        thefts.clear();
        thefts.extend(orders.into_iter().scan(programs::thread_time(), steal));
        thefts
    });
    // From another CPU: in a virtual machine, setting a timer would add 50 µs to each theft.
    thread::spawn(move || {
        settle((0..libc::CPU_SETSIZE as usize).filter(|other| *other != cpu));
        let is_due = |_: &&u64| {
            stopped.recv_timeout(Duration::from_millis(20)) == Err(mpsc::RecvTimeoutError::Timeout)
        };
        numbers[1..]
            .iter()
            .cycle()
            .take_while(is_due)
            .for_each(|length| order.send(Duration::from_micros(*length)).unwrap());
    });
    println!("ready");
    std::io::stdin().lines().for_each(drop);
    drop(stop);
    for [date, length, own] in
        thief.join().unwrap().into_iter().map(|times| times.map(|time| time.as_nanos()))
    {
        println!("at={date} length={length} own={own}");
    }
}
