//! The `list` view.

use crate::output::{Output, say};
use crate::{FAILURE, args, text};
use anyhow::Result;
use flat_latency::list::List;

pub fn run(arguments: &args::List) -> Result<u8> {
    let mut output = Output::open_apart(&arguments.output, &arguments.files, false)?;
    let mut list = List::new();
    if let Some(pattern) = &arguments.pattern {
        list = list.matching(pattern);
    }
    if arguments.functions {
        list = list.with_functions();
    }
    let listing = match &arguments.pids[..] {
        [] if arguments.kernel => list.kernel()?,
        [] => list.files(&arguments.files),
        pids => list.processes(&args::flatten(pids))?,
    };

    let style =
        text::list::Style { check: arguments.check, hide_empty_files: arguments.files.is_empty() };
    output.write(&listing, |listing| text::list::draw(listing, style))?;
    output.finish(None)?;
    let errors: Vec<_> = listing.files.iter().filter_map(|file| file.error.as_ref()).collect();
    errors.iter().for_each(say);
    listing.files.iter().filter_map(|file| file.debug_error.as_ref()).for_each(say);
    let has_problems = listing
        .files
        .iter()
        .flat_map(|file| &file.markers)
        .any(|marker| !marker.problems.is_empty());
    let has_failed = !errors.is_empty() || arguments.check && has_problems;
    // The process is about to exit, and freeing every string takes a tenth of its time.
    std::mem::forget(listing);
    Ok(if has_failed { FAILURE } else { 0 })
}
