//! The command and the library, on real programs and a real kernel.

#[macro_use]
mod support;

mod api;
mod arguments;
mod attribute;
mod caveats;
mod command_line;
mod debug_files;
mod explain;
mod faults;
mod futures;
mod gates;
mod gauntlet;
mod go_programs;
mod harm;
mod hwlat;
mod in_process;
mod installing;
mod kprobes;
mod library;
mod linking;
mod listing;
mod locks;
mod machine;
mod manual;
mod markers;
mod names;
mod pages;
mod patching;
mod peers;
mod places;
mod prometheus;
mod readme;
mod real_programs;
mod release;
mod released;
mod returns;
mod runner;
mod saved;
mod scale;
mod scope;
mod service;
mod spans;
mod syscalls;
mod tails;
mod top;
mod trace;
mod unmeasured;
mod views;
mod why;

fn main() -> std::process::ExitCode {
    runner::main()
}
