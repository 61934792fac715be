//! For each view: its analysis, and how that becomes its result.

pub(super) mod latency;
pub(super) mod locks;
pub(super) mod stat;
pub(super) mod trace;

use crate::analysis::MAX_GROUPS;
use flat::__private::Count;

fn too_many_keys(name: &str) -> String {
    format!(
        "{name} has too many keys (the limit is {}): the later ones are in the group (other)",
        Count(MAX_GROUPS as u64)
    )
}
