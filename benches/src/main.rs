//! Runs flat beside its peers and prints the ratios. `scripts/bench` starts it.

mod calls;
mod cost;
mod dwarf;
mod gaps;
mod library;
mod patching;
mod process;
mod runs;
mod table;
mod views;
mod why;

use anyhow::{Result, ensure};

type Section = fn() -> Result<()>;

const SECTIONS: [(&str, Section); 20] = [
    ("idle", calls::idle),
    ("recorded", calls::recorded),
    ("inside", library::inside),
    ("weight", library::weight),
    ("patched", patching::patched),
    ("patching", patching::patching),
    ("views", views::calls),
    ("bounds", views::bounds),
    ("span", calls::span),
    ("uprobe", calls::uprobe),
    ("syscall", calls::syscall),
    ("cost", cost::cost),
    ("why", why::cost),
    ("hwlat", gaps::hwlat),
    ("busy", runs::busy),
    ("memory", runs::memory),
    ("attach", runs::attach),
    ("list", runs::list),
    ("dwarf", dwarf::lookup),
    ("scale", runs::scale),
];

fn main() -> Result<()> {
    let wanted = Vec::from_iter(std::env::args().skip(1));
    let names = SECTIONS.map(|(name, _)| name);
    ensure!(
        wanted.iter().all(|name| names.contains(&&**name)),
        "the sections are {}",
        names.join(", ")
    );
    table::heading();
    for (name, section) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("{name}");
            section()?;
        }
    }
    Ok(())
}
