//! Functions and markers of particular shapes.

use std::hint::black_box;
use std::panic;

#[flat::probe]
#[inline(never)]
fn fragile(number: u32) -> u32 {
    let _cleanup = Cleanup;
    assert!(!black_box(number).is_multiple_of(3));
    number
}

#[flat::probe(semaphore = false)]
fn fragile_ungated(number: u32) -> u32 {
    fragile(number)
}

struct Cleanup;

#[flat::probe]
impl Drop for Cleanup {
    fn drop(&mut self) {}
}

/// Of 30 calls, 10 panic. All 30 cleanups return, those during a panic too.
pub fn panics() {
    panic::set_hook(Box::new(|_| {}));
    let caught = (0..30).filter(|number| panic::catch_unwind(|| fragile_ungated(*number)).is_err());
    assert_eq!(caught.count(), 10);
    drop(panic::take_hook());
}

#[flat::probe]
#[inline(never)]
pub fn recurse(depth: u64) -> u64 {
    if depth <= 1 { 1 } else { black_box(recurse(depth - 1)) + 1 }
}

pub struct Shelf<T>(T);
pub struct Crate;

mod left {
    #[flat::probe]
    #[inline(never)]
    pub fn get() -> u8 {
        std::hint::black_box(1)
    }
}

mod right {
    #[flat::probe]
    #[inline(never)]
    pub fn get() -> u8 {
        std::hint::black_box(1)
    }

    impl super::Weigh for super::Crate {
        #[flat::probe]
        #[inline(never)]
        fn weigh(&self) -> u8 {
            std::hint::black_box(7)
        }
    }
}

impl<T: Copy> Shelf<T> {
    #[flat::probe]
    #[inline(never)]
    fn get(&self) -> T {
        black_box(self.0)
    }
}

#[flat::probe]
impl From<u8> for Crate {
    #[inline(never)]
    fn from(_: u8) -> Self {
        Self
    }
}

#[flat::probe]
impl From<&str> for Crate {
    #[inline(never)]
    fn from(_: &str) -> Self {
        Self
    }
}

trait Weigh {
    fn weigh(&self) -> u8;
}

/// Calls each a different number of times.
pub fn names() {
    black_box((left::get(), right::get(), right::get()));
    black_box((Shelf(1_u8).get(), Shelf(2_u64).get(), Shelf(0.5).get()));
    black_box([Crate::from(1), Crate::from(""), Crate::from("")]);
    black_box([(); 4].map(|()| Crate.weigh()));
}

#[flat::probe(name = "query", provider = "db", args(id, sql), ret)]
fn run(id: i16, sql: &str) -> i32 {
    -i32::from(id) - sql.len() as i32
}

pub fn arguments() {
    let bytes = black_box(*b"bytes");
    flat::mark!(
        subject,
        integers,
        -1_i8,
        255_u8,
        -300_i16,
        65_000_u16,
        -70_000_i32,
        4_000_000_000_u32,
        i64::MIN,
        u64::MAX,
        true,
        'é',
        1.5_f32,
        -0.25_f64
    );
    flat::mark_lazy!(subject, texts, &"some text"[..4], bytes, c"terminated", 0x1234 as *const u8);
    flat::mark!(subject, after);
    for sql in ["select 1", "select 1", "\x1b[2J\u{9b}evil\n"] {
        black_box(run(black_box(7), sql));
    }
}

/// Every span begins on this thread and ends on another, in the opposite order.
pub fn relay(count: u64) {
    (0..count).for_each(|ticket| flat::mark!(subject, sent, "padding", ticket));
    let receive =
        move || (0..count).rev().for_each(|ticket| flat::mark!(subject, received, "", ticket));
    std::thread::spawn(receive).join().unwrap();
}
