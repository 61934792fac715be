//! The `doctor` view.

use crate::output::Output;
use crate::{args, text};
use anyhow::Result;

pub fn run(arguments: &args::Output) -> Result<u8> {
    Output::open(arguments)?.write(&flat_latency::doctor::examine(), text::doctor::draw)?;
    Ok(0)
}
