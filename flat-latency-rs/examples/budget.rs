//! Holds `malloc` in a command to a budget, as a test would. It needs root:
//! `sudo target/debug/examples/budget ls /`

use flat_latency::{Error, Latency, Probe, Target};
use std::process::Command;
use std::time::Duration;

fn main() -> Result<(), Error> {
    let mut words = std::env::args_os().skip(1);
    let mut command = Command::new(words.next().unwrap_or("ls".into()));
    command.args(words);

    let report =
        Latency::new().probe(Probe::uprobe("libc:malloc")?).run(Target::command(command))?;
    report.assert_below(99.0, Duration::from_millis(1));
    println!("{} calls, within the budget", report.probes[0].figures.times.count);
    Ok(())
}
