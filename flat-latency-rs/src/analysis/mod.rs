//! Events in, figures out. Nothing here touches the system, so all of it is tested without one.

mod ledger;
mod pairing;
#[cfg(test)]
mod tests;

pub(crate) use ledger::{GroupTally, Ledger, MAX_GROUPS, RowTally};
pub(crate) use pairing::{Calls, MAX_OPEN_CALLS, RowRules};
