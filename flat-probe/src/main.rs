//! `flat-probe`: arguments in, a report out. All measuring is in `flat_latency`.

#![forbid(unsafe_code)]

mod args;
mod chrome;
mod hwlat;
mod list;
mod output;
mod run;
mod text;
mod trace;
mod views;

use args::View;
use std::process::ExitCode;

const FAILURE: u8 = 1;
const USAGE: u8 = 2;
const BROKEN_LIMIT: u8 = 3;

fn main() -> ExitCode {
    let outcome = match args::parse() {
        View::Latency(arguments) => views::latency(&arguments),
        View::Trace(arguments) => trace::run(&arguments),
        View::Stat(arguments) => views::stat(&arguments),
        View::Locks(arguments) => views::locks(&arguments),
        View::Hwlat(arguments) => hwlat::run(&arguments),
        View::List(arguments) => list::run(&arguments),
        View::Doctor(arguments) => views::doctor(&arguments),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        match error.downcast_ref() {
            Some(flat_latency::Error::Usage(_)) => USAGE,
            _ => FAILURE,
        }
    }))
}
