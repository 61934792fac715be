//! The gauntlet, which every engine must pass: generated programs that know their own truth, and real
//! programs with every function probed. docs/gauntlet.md has its rules and settings.

mod batches;
mod compile;
mod generate;
mod judge;
mod random;
mod real;
mod recipe;
mod seeds;
mod tool;
mod trees;
mod truth;
mod views;

pub use random::Random;

/// A flag excuses a row's missing calls, so a tool that flagged everything would otherwise pass.
const MAX_FLAGGED_PERCENT: usize = 5;

/// Prints at once, past the harness, which holds a test's output until it ends.
fn say(text: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("{text}\n").as_bytes()).unwrap();
}
