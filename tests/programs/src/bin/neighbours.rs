//! Two tasks that take turns on one thread, each with work that can be told from the other's.

use std::hint::black_box;

fn parent() {
    black_box(std::os::unix::process::parent_id());
}

#[flat::probe]
async fn step() {
    parent();
    tokio::task::yield_now().await;
    parent();
}

/// 20 `getppid`.
#[flat::probe]
async fn first() {
    for _ in 0..10 {
        step().await;
    }
}

/// 30 `getppid`.
#[flat::probe]
async fn second() {
    for _ in 0..10 {
        (0..3).for_each(|_| parent());
        tokio::task::yield_now().await;
    }
}

fn main() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let both = runtime.spawn(async {
        for task in [tokio::spawn(first()), tokio::spawn(second())] {
            task.await.unwrap();
        }
    });
    runtime.block_on(both).unwrap();
}
