//! `why`: the stacks inside slow calls, set against those inside typical ones.
//!
//! The [`Witness`] turns each thread's samples and switches into [`Span`]s, each of which names an
//! activity. The explainer adds those to the [`CallLog`] of every call on the thread. A probe's
//! [`Evidence`] keeps the logs of the calls that may turn out slow, and sums of the others. From that,
//! [`ranking`] makes the causes. It reads debug information, and so runs while no engine waits.

mod activity;
mod busy;
mod evidence;
mod heat_map;
mod log;
pub(crate) mod ranking;
mod sleeps;
mod turns;
mod witness;

pub(crate) use evidence::{CallRecord, Evidence, Hearing};
pub(crate) use log::CallLog;
pub(crate) use turns::Suspension;
pub(crate) use witness::Witness;
