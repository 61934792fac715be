//! `flat-probe`: arguments in, a report out. All measuring is in `flat_latency`.

#![forbid(unsafe_code)]

mod args;
mod chrome;
mod html;
mod hwlat;
mod latency;
mod list;
mod output;
mod profiles;
mod run;
mod saved;
#[cfg(test)]
mod tests;
mod text;
mod top;
mod trace;
mod views;

use args::View;
use std::process::ExitCode;

const FAILURE: u8 = 1;
const USAGE: u8 = 2;
const BROKEN_LIMIT: u8 = 3;

fn main() -> ExitCode {
    let outcome = match args::parse(std::env::args_os().collect()) {
        View::Latency(arguments) if arguments.count => views::count(&arguments.timing),
        View::Latency(arguments) => latency::run(&arguments),
        View::Why(arguments) => latency::why(&arguments),
        View::Top(arguments) => top::run(&arguments),
        View::Trace(arguments) => trace::run(&arguments),
        View::Stat(arguments) => views::stat(&arguments),
        View::Locks(arguments) => views::locks(&arguments),
        View::Hwlat(arguments) => hwlat::run(&arguments),
        View::List(arguments) => list::run(&arguments),
        View::Doctor(arguments) => views::doctor(&arguments),
        View::Report(arguments) => saved::report(&arguments),
        View::Diff(arguments) => saved::diff(&arguments),
        View::Completions { shell } => views::completions(shell),
        View::Man => views::man(),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        output::say(format_args!("{error:#}"));
        match error.downcast_ref() {
            Some(flat_latency::Error::Usage(_)) => USAGE,
            _ => FAILURE,
        }
    }))
}
