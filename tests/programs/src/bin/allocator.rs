//! An annotated global allocator, heard by a hook too.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[flat::probe]
// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting;

#[flat::probe]
fn refill_bin() {}

fn main() {
    let boxes = || (0..100).for_each(|number| drop(std::hint::black_box(Box::new(number))));
    std::thread::spawn(boxes).join().unwrap();
    println!("hooked={}", flat::measure("alloc", boxes).get("alloc").unwrap().count());
    // A function that is not named may hold the allocator's lock, however alike its name is.
    flat::measure("refill", || {
        let before = ALLOCATIONS.load(Relaxed);
        refill_bin();
        assert_eq!(ALLOCATIONS.load(Relaxed), before);
    });
    println!("allocations={}", ALLOCATIONS.load(Relaxed));
}
