//! `flat-probe`: arguments in, a report out. All measuring is in `flat_latency`.

#![forbid(unsafe_code)]

mod args;
mod doctor;
mod latency;
mod list;
mod output;
mod text;

use args::View;
use std::process::ExitCode;

const FAILURE: u8 = 1;
const USAGE: u8 = 2;

fn main() -> ExitCode {
    let outcome = match args::parse() {
        View::Latency(arguments) => latency::run(&arguments),
        View::List(arguments) => list::run(&arguments),
        View::Doctor(arguments) => doctor::run(&arguments),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        match error.downcast_ref() {
            Some(flat_latency::Error::Usage(_)) => USAGE,
            _ => FAILURE,
        }
    }))
}
