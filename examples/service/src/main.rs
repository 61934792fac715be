//! A shop on axum and tokio, with every kind of probe. Start it, and ask from another terminal:
//!
//! ```sh
//! cargo run --release -p service -- 127.0.0.1:3000
//! flat-probe --by route --slowest 1 -p $(pidof service)
//! curl 'localhost:3000/orders/[1-200]' 'localhost:3000/stock/[1-50]' localhost:3000/metrics
//! ```

use axum::Router;
use axum::extract::{MatchedPath, Path, Request};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use flat::ProbeFuture;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;
use tracing_subscriber::prelude::*;

/// Every request passes here, so `--by route` gives each route its percentiles.
#[flat::probe(args(route = route.as_str()))]
async fn request(route: MatchedPath, request: Request, next: Next) -> Response {
    next.run(request).await
}

#[flat::probe(args(id), err)]
async fn order(Path(id): Path<u32>) -> Result<String, StatusCode> {
    if id % 10 == 0 {
        return Err(StatusCode::NOT_FOUND);
    }
    let tax = tokio::spawn(tax(id).in_current_call());
    let price = query("prices", id).await;
    let tax = tax.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;

    let _span = flat::span!("render");
    Ok(format!("order {id} costs {}\n", price + tax))
}

/// It is slow for one order in 50.
#[flat::probe]
async fn tax(id: u32) -> u32 {
    if id % 50 == 7 {
        sleep(Duration::from_millis(30)).await;
    }
    id % 7
}

async fn stock(Path(id): Path<u32>) -> String {
    tokio::task::yield_now().probed("queue").await;
    format!("{} in stock\n", query("stock", id).await)
}

/// This function knows nothing of flat.
#[tracing::instrument]
async fn query(table: &str, id: u32) -> u32 {
    sleep(Duration::from_millis(1)).await;
    id % 90 + table.len() as u32
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    tracing_subscriber::registry().with(flat::tracing::layer()).init();
    let metrics = Arc::new(flat::metrics(["order", "query"]));

    let routes = Router::new()
        .route("/orders/{id}", get(order))
        .route("/stock/{id}", get(stock))
        .route_layer(middleware::from_fn(request))
        .route("/metrics", get(async move || metrics.prometheus().to_string()));
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, routes).await
}
