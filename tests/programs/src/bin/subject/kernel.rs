//! Work that the kernel takes part in.

use programs::{thread_id, thread_time, wait_until_in};
use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write};
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

const PAGE: usize = 4096;

/// One `pwrite64`, which nothing else here makes. Request 7 is slow.
#[flat::probe(args(id), ret)]
#[inline(never)]
fn handle_request(id: u64, sink: &File) -> u64 {
    flat::mark!(subject, request, id, if id == 7 { "slow" } else { "fast" });
    std::os::unix::fs::FileExt::write_at(sink, &[0; 16][..id as usize % 16], 0).unwrap();
    if id == 7 {
        thread::sleep(Duration::from_millis(300));
    }
    black_box(id) * 2
}

pub fn requests(count: u64) {
    let sink = File::create("/dev/null").unwrap();
    (0..count).for_each(|id| _ = black_box(handle_request(black_box(id), &sink)));
}

/// They are all inside `read` before the first leaves it.
pub fn sleepers(threads: u64) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let (introduce, ids) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                introduce.send(thread_id()).unwrap();
                (&reader).read_exact(&mut [0]).unwrap();
            });
        }
        ids.iter().take(threads as usize).for_each(|tid| wait_until_in(libc::SYS_read, tid));
        writer.write_all(&vec![0; threads as usize]).unwrap();
    });
}

/// Moves this thread to the `index`th CPU of those that the process may use.
pub fn move_to_cpu(index: u64) {
    // SAFETY: zeroes are an empty set, and each pointer is valid for its call.
    unsafe {
        let (mut allowed, mut chosen) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sched_getaffinity(libc::getppid(), size_of_val(&allowed), &mut allowed);
        let cpus = (0..libc::CPU_SETSIZE as usize).filter(|cpu| libc::CPU_ISSET(*cpu, &allowed));
        libc::CPU_SET(cpus.cycle().nth(index as usize).unwrap(), &mut chosen);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&chosen), &chosen), 0);
    }
}

/// Exactly this many page faults.
#[inline(never)]
pub fn touch(pages: usize) {
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and each write is inside it.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), pages * PAGE, protection, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        libc::madvise(start, pages * PAGE, libc::MADV_NOHUGEPAGE);
        (0..pages).for_each(|page| start.cast::<u8>().add(page * PAGE).write_volatile(1));
        libc::munmap(start, pages * PAGE);
    }
}

fn burn(length: Duration) {
    let start = thread_time();
    while thread_time() - start < length {
        (0..200_000).for_each(|step| _ = black_box(step));
    }
}

/// 1,000 faults, half of them on each of two CPUs. Returns the time that it was not asleep.
#[flat::probe]
#[inline(never)]
fn parse() -> Duration {
    let start = thread_time();
    for cpu in 0..2 {
        move_to_cpu(cpu);
        touch(500);
        burn(Duration::from_millis(100));
        thread::sleep(Duration::from_millis(50));
    }
    thread_time() - start
}

/// 1,000 faults in `parse` and 5,000 outside it, while another thread has 6,000.
pub fn pages() -> String {
    let together = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            together.wait();
            (0..6).for_each(|_| (touch(1000), burn(Duration::from_millis(50))).0);
        });
        together.wait();
        move_to_cpu(1);
        touch(2500);
        burn(Duration::from_millis(200));
        let inside = parse();
        touch(2500);
        format!("cpu={}", inside.as_nanos())
    })
}

/// Threads that map and fault, which all take the lock of their address space.
pub fn mappers(threads: u64) {
    let start = Instant::now();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while start.elapsed() < Duration::from_millis(500) {
                    touch(64)
                }
            });
        }
    });
}

#[inline(never)]
fn flush(calls: u64) {
    (0..calls).for_each(|_| _ = black_box(std::os::unix::process::parent_id()));
}

/// In each round, 2 allocations between the markers and 3 outside; 4 `getppid` in `flush` and 1 outside.
pub fn phases(rounds: u64) {
    let allocate = |count| (0..count).for_each(|_| drop(black_box(Box::new(1_u64))));
    for _ in 0..rounds {
        allocate(3);
        flat::mark!(subject, open);
        allocate(2);
        flat::mark!(subject, close);
        flush(black_box(4));
        black_box(std::os::unix::process::parent_id());
    }
}

/// One `getppid` at each level, and then a panic.
#[flat::probe]
#[inline(never)]
fn plunge(depth: u64) -> u64 {
    black_box(std::os::unix::process::parent_id());
    assert!(black_box(depth) > 1);
    black_box(plunge(depth - 1)) + 1
}

#[inline(never)]
fn deeper(depth: u64) -> u64 {
    if depth == 0 {
        u64::from(std::os::unix::process::parent_id())
    } else {
        black_box(deeper(black_box([depth; 64])[0] - 1)) + 1
    }
}

/// In each round, 3 `getppid` inside `plunge`; and after its panic 1 more, from further down the stack.
pub fn plunges(rounds: u64) {
    std::panic::set_hook(Box::new(|_| {}));
    for _ in 0..rounds {
        assert!(std::panic::catch_unwind(|| plunge(black_box(3))).is_err());
        black_box(deeper(black_box(10)));
    }
    drop(std::panic::take_hook());
}

/// Signals that are handled, and calls that fail.
pub fn oddities() {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: the handler does nothing.
    unsafe {
        libc::signal(libc::SIGUSR2, ignore as *const () as usize);
        (0..5).for_each(|_| assert_eq!(libc::raise(libc::SIGUSR2), 0));
        (0..3).for_each(|_| assert_eq!(libc::fsync(-1), -1));
    }
}
