//! The probes that follow a call once its function has jumped to another.
//!
//! A tail call hands the frame on, so the call ends when the frame does. There are two ways to see
//! that. One is to watch each function that the frame passes through. The other is a *bracket*: a
//! probe on the caller's call instruction, and one where that returns to.

use crate::model::step::BracketId;
use crate::plan::{Arguments, Site};
use crate::symbols::binaries::FileId;
use crate::symbols::decode::Reserved;
use std::collections::HashMap;

#[derive(Clone, Debug)]
pub(crate) struct Bracket {
    pub id: BracketId,
    pub sites: Vec<Site>,
}

/// The marks that calls of other functions pass as well. They are kept apart from a plan's own
/// sites, so that they can be given up when those calls pay too much.
#[derive(Clone, Debug)]
pub(crate) struct SharedMarks {
    /// The probes whose calls may go on in another function.
    pub jumping_probes: Vec<usize>,
    /// The sites in the functions that are jumped to, and at the calls through pointers.
    pub callee_sites: Vec<Site>,
    /// The probe that stands for those sites.
    pub callee_probe: usize,
    /// The probes that need them.
    pub followed_probes: Vec<usize>,
    /// The brackets among them.
    pub guessed: Vec<BracketId>,
    /// Around calls that need not lead to a timed function, or whose return address is jumped to.
    pub brackets: Vec<Bracket>,
    /// The probe that stands for these.
    pub bracket_probe: usize,
    pub next_bracket: BracketId,
    /// Whether call instructions may be probed at all.
    pub may_bracket: bool,
    /// Where no bracket can go, since the code has been rewritten.
    pub reserved: HashMap<FileId, Reserved>,
    /// What is read where a call returns.
    pub result: Arguments,
}

impl SharedMarks {
    pub fn bracket_sites(&self) -> impl Iterator<Item = Site> {
        self.brackets.iter().flat_map(|bracket| &bracket.sites).cloned()
    }

    pub fn new_bracket_id(&mut self) -> BracketId {
        let id = self.next_bracket;
        self.next_bracket.0 += 1;
        id
    }
}
