//! Prints the bytes of stack that one level of a recursion takes, without the attribute and with it.

macro_rules! recursion {
    ($name:ident $(, #[$probe:meta])?) => {
        $(#[$probe])?
        fn $name(levels: u32) -> usize {
            if levels == 0 { (&raw const levels).addr() } else { $name(levels - 1) }
        }
    };
}

recursion!(plain);
recursion!(probed, #[flat::probe]);

fn main() {
    // A thread has 2 MiB.
    let frame = |depth: fn(u32) -> usize| std::thread::spawn(move || (depth(0) - depth(5000)) / 5000).join();
    println!("plain={} probed={}", frame(plain).unwrap(), frame(probed).unwrap());
}
