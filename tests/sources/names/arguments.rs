//! Calls whose arguments the tests know.

use std::hint::black_box;

#[derive(Clone, Copy)]
enum Method {
    Get,
    Post,
}

struct Request {
    retries: u8,
    path: String,
    method: Method,
    span: (i16, u64),
    body: &'static [u8],
}

#[inline(never)]
fn route(request: &Request, host: &str, letter: char, delta: i8, is_new: bool) {
    black_box((request.retries, &request.path, request.method, request.span, request.body));
    black_box((host, letter, delta, is_new));
}

#[inline(never)]
fn pass<T: Copy>(value: T) -> T {
    black_box(value)
}

fn main() {
    black_box(Method::Get);
    let request = Request { retries: 3, path: "/cart".into(), method: Method::Post, span: (-4, 9), body: b"a=1" };
    route(black_box(&request), black_box("example"), black_box('é'), black_box(-2), black_box(true));
    for index in 0..3_u8 {
        black_box((pass(index), pass(u64::from(index)), pass(u64::from(index) + 9)));
    }
}
