//! One kind of wait, chosen by the argument. Each wait is ended only once its thread is asleep.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::time::Duration;
use std::{fs, thread};

const ROUNDS: usize = 5;

/// Waits until `count` other threads are asleep in `futex`.
fn await_sleepers(count: usize) {
    let futex = if cfg!(target_arch = "x86_64") { "202 " } else { "98 " };
    let is_asleep = |task: &fs::DirEntry| {
        fs::read_to_string(task.path().join("syscall")).is_ok_and(|call| call.starts_with(futex))
    };
    while fs::read_dir("/proc/self/task").unwrap().flatten().filter(is_asleep).count() < count {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `wait` on another thread, and `release` once that sleeps.
fn round(wait: impl FnOnce() + Send, release: impl FnOnce(&thread::Thread)) {
    thread::scope(|scope| {
        let waiter = scope.spawn(wait);
        await_sleepers(1);
        release(waiter.thread());
        waiter.join().unwrap();
    });
}

fn main() {
    let kind = std::env::args().nth(1).unwrap();
    let (mutex, rwlock, changed) = (Mutex::new(false), RwLock::new(()), Condvar::new());
    let barrier = Barrier::new(2);
    for _ in 0..ROUNDS {
        match kind.as_str() {
            "mutex" => {
                let held = mutex.lock();
                round(|| drop(mutex.lock()), |_| drop(held));
            }
            "reader" => {
                let held = rwlock.write();
                round(|| drop(rwlock.read()), |_| drop(held));
            }
            "writer" => {
                let held = rwlock.read();
                round(|| drop(rwlock.write()), |_| drop(held));
            }
            // A reader behind two writers expects the same value as a parked thread.
            "queue" => thread::scope(|scope| {
                let held = rwlock.write();
                let writer = scope.spawn(|| drop(rwlock.write()));
                await_sleepers(1);
                let reader = scope.spawn(|| drop(rwlock.read()));
                await_sleepers(2);
                drop(held);
                writer.join().unwrap();
                reader.join().unwrap();
            }),
            "condvar" => {
                *mutex.lock().unwrap() = false;
                let wait = || drop(changed.wait_while(mutex.lock().unwrap(), |is_set| !*is_set));
                round(wait, |_| {
                    *mutex.lock().unwrap() = true;
                    changed.notify_one();
                });
            }
            "barrier" => round(|| drop(barrier.wait()), |_| drop(barrier.wait())),
            "channel" => {
                let (sender, receiver) = mpsc::channel();
                round(move || receiver.recv().unwrap(), |_| sender.send(()).unwrap());
            }
            "park" => {
                let is_set = AtomicBool::new(false);
                let wait = || {
                    while !is_set.load(Ordering::Acquire) {
                        thread::park();
                    }
                };
                round(wait, |waiter| {
                    is_set.store(true, Ordering::Release);
                    waiter.unpark();
                });
            }
            _ => panic!("no such kind of wait"),
        }
    }
}
