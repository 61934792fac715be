//! The marks of a bracket: at a call instruction, and wherever its caller goes on.

use super::{tails, values};
use crate::model::step::{BracketId, Mark, Step};
use crate::plan::marks::{Bracket, SharedMarks};
use crate::plan::{Action, Arguments};
use crate::symbols::binaries::Binary;
use crate::symbols::decode::{CallSite, Code, CodeSite, Location};

/// `result` is what to read once the call has returned.
pub(super) fn marks(
    call_site: &CallSite,
    id: BracketId,
    probe: usize,
    result: &Arguments,
) -> Vec<(CodeSite, Action)> {
    let CallSite { call, after, bypasses } = call_site;
    let action = |mark| Action {
        return_address: Some(values::INSTRUCTION_POINTER),
        ..Action::new(probe, Step::Tail(mark), values::frame(true))
    };
    let length = (after.address - call.address) as u8;
    let mut marks = vec![
        (*call, action(Mark::Call { bracket: id, length })),
        (*after, Action { arguments: result.clone(), ..action(Mark::Returned(id)) }),
    ];
    marks.extend(bypasses.iter().map(|jump| (*jump, action(Mark::Returned(id)))));
    marks
}

/// A bracket that can be given up during the run.
pub(super) fn shared(
    files: &[Code],
    call_site: &CallSite,
    probe: usize,
    shared: &mut SharedMarks,
) -> Bracket {
    let id = shared.new_bracket_id();
    let marks = marks(call_site, id, probe, &shared.result).into_iter();
    let sites = marks.filter_map(|(place, action)| tails::site(files, &place, action));
    Bracket { id, sites: sites.collect() }
}

/// The brackets of the calls that return to these offsets of a file, as far as there can be any.
pub(crate) fn brackets_at(
    binary: &Binary,
    offsets: &[u64],
    marks: &mut SharedMarks,
) -> Vec<Bracket> {
    let files = [Code::new(binary)];
    if let Some(reserved) = marks.reserved.get(&binary.open.id) {
        files[0].reserve(reserved.clone());
    }
    let addresses = offsets.iter().filter_map(|offset| binary.elf.code_address(*offset));
    let calls =
        addresses.filter_map(|address| CallSite::before(&files, Location { file: 0, address }));
    calls.map(|call| shared(&files, &call, marks.bracket_probe, marks)).collect()
}
