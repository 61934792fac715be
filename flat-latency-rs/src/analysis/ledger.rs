//! The figures of each row, split into groups.

use crate::event::Reading;
use crate::plan::Style;
use flat::__private::Tally;
use rustc_hash::FxHashMap;

/// The most groups of one row. Further keys share the group `(other)`.
pub(crate) const MAX_GROUPS: usize = 1024;
/// The most groups of a run, since each holds a histogram.
const MAX_GROUPS_IN_ALL: usize = 16 * 1024;
const LONGEST_KEY: usize = 256;

/// The groups that every row has.
const NO_KEY: usize = 0;
const OTHER: usize = 1;
const UNREADABLE: usize = 2;

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupTally {
    pub key: String,
    /// The process's or thread's name.
    pub name: Option<String>,
    pub tally: Tally,
}

#[derive(Debug)]
pub(crate) struct RowTally {
    pub groups: Vec<GroupTally>,
    /// Since the run began.
    pub hits: u64,
    by_number: FxHashMap<u64, usize>,
    /// Whole strings, and cut ones. The target chooses the keys, so the hasher is the safe one.
    by_text: [std::collections::HashMap<Box<[u8]>, usize>; 2],
}

impl RowTally {
    pub fn has_overflowed(&self) -> bool {
        !self.groups[OTHER].tally.is_empty()
    }
}

pub(crate) struct Ledger {
    pub rows: Vec<RowTally>,
    groups_in_all: usize,
}

impl Ledger {
    pub fn new(rows: usize) -> Self {
        let row = |_| {
            let groups = ["(none)", "(other)", "(unreadable)"]
                .map(|key| GroupTally { key: key.into(), ..GroupTally::default() });
            RowTally {
                groups: groups.into(),
                hits: 0,
                by_number: FxHashMap::default(),
                by_text: Default::default(),
            }
        };
        Self { rows: (0..rows).map(row).collect(), groups_in_all: 0 }
    }

    /// The index of the group for `key`. `name` is asked for only if the group is new.
    #[inline]
    pub fn group(
        &mut self,
        row: usize,
        key: Option<Reading>,
        name: impl FnOnce() -> Option<String>,
    ) -> usize {
        let row = &mut self.rows[row];
        let (key, known) = match key {
            None => return NO_KEY,
            Some(Reading::Unreadable) => return UNREADABLE,
            Some(key @ Reading::Number(value, _)) => (key, row.by_number.get(&value)),
            Some(Reading::Text { bytes, is_cut }) => {
                let (bytes, is_cut) =
                    (&bytes[..bytes.len().min(LONGEST_KEY)], is_cut || bytes.len() > LONGEST_KEY);
                (Reading::Text { bytes, is_cut }, row.by_text[usize::from(is_cut)].get(bytes))
            }
        };
        if let Some(index) = known {
            return *index;
        }
        let index = row.groups.len();
        if index > UNREADABLE + MAX_GROUPS || self.groups_in_all >= MAX_GROUPS_IN_ALL {
            return OTHER;
        }
        let key = match key {
            Reading::Text { bytes, is_cut } => {
                row.by_text[usize::from(is_cut)].insert(bytes.into(), index);
                String::from_utf8_lossy(bytes).into_owned() + if is_cut { "…" } else { "" }
            }
            Reading::Number(value, style) => {
                row.by_number.insert(value, index);
                show(value, style)
            }
            Reading::Unreadable => return UNREADABLE,
        };
        row.groups.push(GroupTally { key, name: name(), tally: Tally::default() });
        self.groups_in_all += 1;
        index
    }

    #[inline]
    pub fn tally(&mut self, row: usize, group: usize) -> &mut Tally {
        &mut self.rows[row].groups[group].tally
    }

    /// Starts a new interval. The groups stay, since open calls refer to them.
    pub fn clear(&mut self) {
        for group in self.rows.iter_mut().flat_map(|row| &mut row.groups) {
            group.tally = Tally::default();
        }
    }
}

fn show(value: u64, style: Style) -> String {
    match style {
        Style::Unsigned => value.to_string(),
        Style::Signed => (value as i64).to_string(),
        Style::Address => format!("{value:#x}"),
        Style::Bool => (value != 0).to_string(),
        Style::Char => {
            char::from_u32(value as u32).unwrap_or(char::REPLACEMENT_CHARACTER).to_string()
        }
        Style::Float32 => f32::from_bits(value as u32).to_string(),
        Style::Float64 => f64::from_bits(value).to_string(),
    }
}
