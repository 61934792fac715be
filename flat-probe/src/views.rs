//! The views whose results are documents.

use crate::output::Output;
use crate::{args, run, text};
use anyhow::{Result, bail};
use flat_latency::{Latency, Locks, Stat};

pub fn latency(arguments: &args::Latency) -> Result<u8> {
    let mut options = arguments.probes.all.iter().cloned().fold(Latency::new(), Latency::probe);
    options = Option::from(arguments.engine).into_iter().fold(options, Latency::engine);
    if arguments.explain {
        options = options.explain();
    }
    let mut is_empty = false;
    let code = run::report(
        options,
        &arguments.run,
        |report| {
            is_empty = report.probes.is_empty();
            &report.coverage
        },
        |report| text::latency::draw(report, arguments.buckets.scale()),
    )?;
    if code == 0 && is_empty {
        bail!("nothing was measured: no annotated function of that name ran");
    }
    Ok(code)
}

pub fn stat(arguments: &args::Stat) -> Result<u8> {
    let options = args::flatten(&arguments.events).into_iter().fold(Stat::new(), Stat::event);
    run::report(options, &arguments.run, |counts| &counts.coverage, text::stat::draw)
}

pub fn locks(arguments: &args::Locks) -> Result<u8> {
    let options = arguments.stack.into_iter().fold(Locks::new(), Locks::stack);
    run::report(options, &arguments.run, |waits| &waits.coverage, text::locks::draw)
}

pub fn doctor(arguments: &args::Output) -> Result<u8> {
    Output::open(arguments)?.write(&flat_latency::doctor::examine(), text::doctor::draw)?;
    Ok(0)
}
