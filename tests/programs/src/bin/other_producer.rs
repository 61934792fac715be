//! Markers made by the `probe` crate.

fn main() {
    println!("ready");
    std::io::stdin().lines().for_each(drop);
    for number in 0..100 {
        probe::probe_lazy!(other, begin, number % 2 - 1);
        probe::probe!(other, end);
    }
}
