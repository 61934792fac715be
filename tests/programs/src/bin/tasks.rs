//! Annotated futures on tokio's multi-threaded runtime.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

static BUSY_NANOS: AtomicU64 = AtomicU64::new(0);
static WALL_NANOS: AtomicU64 = AtomicU64::new(0);

fn compute() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(2) {}
    BUSY_NANOS.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
}

/// Pending exactly once, until another task wakes it.
async fn pause() {
    let mut has_paused = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_paused, true) {
            return std::task::Poll::Ready(());
        }
        let waker = context.waker().clone();
        tokio::spawn(async {
            sleep(Duration::from_millis(10)).await;
            waker.wake()
        });
        std::task::Poll::Pending
    })
    .await;
}

/// Three polls, two of them busy.
#[flat::probe]
async fn request() {
    let start = Instant::now();
    compute();
    pause().await;
    pause().await;
    compute();
    WALL_NANOS.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
}

#[flat::probe]
async fn stuck() {
    std::future::pending().await
}

#[flat::probe]
#[tracing::instrument]
async fn probed_then_traced(_: u8) {
    pause().await
}

#[tracing::instrument]
#[flat::probe]
async fn traced_then_probed(level: u8) {
    pause().await
}

#[async_trait::async_trait]
trait Service: Send + Sync {
    async fn serve(&self, id: u8) -> Result<u8, Box<dyn std::error::Error + Send + Sync>>;
}

struct Inside;
struct Outside;

#[async_trait::async_trait]
impl Service for Inside {
    #[flat::probe(args(id))]
    #[tracing::instrument(skip(self))]
    async fn serve(&self, id: u8) -> Result<u8, Box<dyn std::error::Error + Send + Sync>> {
        pause().await;
        Ok("1".parse::<u8>()? + id)
    }
}

#[flat::probe]
#[async_trait::async_trait]
impl Service for Outside {
    async fn serve(&self, id: u8) -> Result<u8, Box<dyn std::error::Error + Send + Sync>> {
        pause().await;
        Ok(id)
    }
}

#[flat::probe]
fn deferred() -> impl Future<Output = ()> {
    pause()
}

#[inline(never)]
async fn plain() {
    pause().await
}

fn main() {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(4)
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(async {
        for task in Vec::from_iter((0..20).map(|_| tokio::spawn(request()))) {
            task.await.unwrap();
        }
        drop(request());
        let start = Instant::now();
        assert!(timeout(Duration::from_millis(30), stuck()).await.is_err());
        println!("cancelled={}", start.elapsed().as_nanos());

        let others = tokio::spawn(async {
            probed_then_traced(1).await;
            traced_then_probed(1).await;
            deferred().await;
            std::hint::black_box(
                Box::pin(plain()) as std::pin::Pin<Box<dyn Future<Output = ()> + Send>>
            )
            .await;
            for service in [&Inside as &dyn Service, &Outside] {
                service.serve(1).await.unwrap();
            }
        });
        others.await.unwrap();
    });
    println!("busy={} wall={}", BUSY_NANOS.load(Relaxed), WALL_NANOS.load(Relaxed));
}
