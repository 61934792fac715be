//! Async requests whose slow ones have a known cause, which is the argument.
//!
//! | Argument | Now and then |
//! |---|---|
//! | `own` | A request makes a blocking call |
//! | `other` | Another task does, while a request is ready to go on |
//! | `child` | A request awaits a slow backend |

use std::time::Duration;

const STALL: Duration = Duration::from_millis(10);
const REQUESTS: u32 = 6000;

#[inline(never)]
fn load_config() {
    std::thread::sleep(STALL);
    std::hint::black_box(());
}

#[flat::probe]
async fn query(is_slow: bool) {
    if is_slow {
        tokio::time::sleep(STALL).await;
    }
}

#[flat::probe]
async fn request(cause: &str) {
    match cause {
        "own" => load_config(),
        "other" => drop(tokio::spawn(async { load_config() })),
        _ => {}
    }
    let mut has_yielded = false;
    let give_way = std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return std::task::Poll::Ready(());
        }
        context.waker().wake_by_ref();
        std::task::Poll::Pending
    });
    give_way.await;
    query(cause == "child").await;
}

fn main() {
    let cause = std::env::args().nth(1).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let serve = runtime.spawn(async move {
        for number in 1..=REQUESTS {
            request(if number % 200 == 0 { &cause } else { "" }).await;
        }
    });
    runtime.block_on(serve).unwrap();
    println!("slow={}", REQUESTS / 200);
}
