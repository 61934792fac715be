//! Contended and uncontended locks of the standard library, beside threads that only wait.
//!
//! It prints how long it waited for `HOT`, by its own clock.

use std::sync::{Condvar, Mutex, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

static HOT: Mutex<u64> = Mutex::new(0);
static CALM: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn book() -> Duration {
    let start = Instant::now();
    let mut bookings = HOT.lock().unwrap();
    let waited = start.elapsed();
    *bookings += 1;
    thread::sleep(Duration::from_millis(5));
    waited
}

#[inline(never)]
fn customer() -> Duration {
    let mut waited = Duration::ZERO;
    for _ in 0..20 {
        waited += book();
        thread::sleep(Duration::from_millis(1));
    }
    waited
}

#[inline(never)]
fn read_prices(prices: &RwLock<u64>) {
    std::hint::black_box(*prices.read().unwrap());
}

fn main() {
    let (is_done, finished, prices) = (Mutex::new(false), Condvar::new(), Box::new(RwLock::new(0)));
    let (close, closed) = mpsc::channel::<()>();
    let (introduce, reader) = mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| drop(finished.wait_while(is_done.lock().unwrap(), |is_done| !*is_done)));
        }
        scope.spawn(move || closed.recv());
        let writing = prices.write().unwrap();
        scope.spawn(|| (introduce.send(programs::thread_id()), read_prices(&prices)));
        programs::wait_until_in(libc::SYS_futex, reader.recv().unwrap());
        drop(writing);

        let customers = [(); 3].map(|()| scope.spawn(customer));
        (0..1000).for_each(|_| *CALM.lock().unwrap() += 1);
        let waited: Duration = customers.into_iter().map(|customer| customer.join().unwrap()).sum();
        println!("waited={}", waited.as_nanos());
        *is_done.lock().unwrap() = true;
        finished.notify_all();
        drop(close);
    });
}
