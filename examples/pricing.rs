//! A service whose p99 is bad, for `docs/guide.md`. It prices orders that it makes up, for ever or
//! as many as its argument says.

use std::time::Duration;

const TENANTS: [&str; 4] = ["bakery", "florist", "grocer", "wholesaler"];

struct Order {
    tenant: &'static str,
    products: Vec<String>,
}

#[flat::probe(args(tenant = order.tenant, lines = order.products.len()))]
fn quote(order: &Order) -> usize {
    let net = net_price(order);
    net + shipping(order) + net / 5
}

#[flat::probe]
fn net_price(order: &Order) -> usize {
    order.products.iter().map(|product| 100 + product.len()).sum()
}

/// Each different product is one parcel.
#[flat::probe]
fn shipping(order: &Order) -> usize {
    let mut seen = Vec::new();
    for product in &order.products {
        if !seen.contains(&product) {
            seen.push(product);
        }
    }
    seen.len() * 40
}

fn next_order(number: usize) -> Order {
    let (tenant, lines) = match number % 50 {
        0 => (TENANTS[3], 2000 + number % 1000),
        _ => (TENANTS[number % 3], 5 + number % 20),
    };
    Order { tenant, products: (0..lines).map(|line| format!("product-{line:05}")).collect() }
}

fn main() {
    let count = std::env::args().nth(1).map(|count| count.parse().expect("a number of orders"));
    for number in 0..count.unwrap_or(usize::MAX) {
        std::hint::black_box(quote(&next_order(number)));
        std::thread::sleep(Duration::from_micros(200));
    }
}
