//! 200 async checkouts that interleave on four threads. Number 77 waits 300 ms for its payment.

use std::time::Duration;

#[flat::probe(args(id))]
fn log(id: u64) {}

#[flat::probe(args(id))]
async fn pay(id: u64) {
    tokio::time::sleep(Duration::from_millis(if id == 77 { 300 } else { 1 })).await;
    log(id);
}

#[flat::probe(args(id))]
async fn checkout(id: u64) {
    log(id);
    tokio::task::yield_now().await;
    pay(id).await;
    tokio::task::yield_now().await;
    log(id);
}

#[flat::probe(args(note))]
fn annotate(note: *const u8) {}

fn main() {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(4).enable_time().build().unwrap().block_on(async {
        for task in Vec::from_iter((0..200).map(|id| tokio::spawn(checkout(id)))) {
            task.await.unwrap();
        }
    });
    annotate(c"done".as_ptr().cast());
    annotate(std::ptr::dangling());
}
