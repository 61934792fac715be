//! Whether a hit passes the conditions of `--where`.

use super::layout::{LONGEST_LIST, LONGEST_TEXT, filter, kind, node};
use super::value::{Source, rank, read};
use super::{Hit, Program};
use core::cmp::Ordering;

impl Program<'_> {
    /// `function` is the node that notes an argument which could not be judged.
    #[inline(always)]
    pub(super) fn passes(self, filters: usize, function: usize, hit: &impl Hit) -> bool {
        filters == 0 || self.passes_all(filters, function, hit)
    }

    #[inline(never)]
    fn passes_all(self, filters: usize, function: usize, hit: &impl Hit) -> bool {
        let mut filters = self.items(filters, LONGEST_LIST);
        filters.all(|filter| self.passes_one(filter as u32 as usize, function, hit))
    }

    #[inline(always)]
    fn passes_one<H: Hit>(self, at: usize, function: usize, hit: &H) -> bool {
        let value = read(hit, Source(self.get(at + filter::SOURCE)));
        let style = usize::from(value.kind);
        if style < kind::STYLES {
            let range = at + filter::RANGES + 2 * style;
            let is_in_range = |rank: u64| rank.wrapping_sub(self.get(range)) <= self.get(range + 1);
            return self.get(at + filter::STYLES) >> style & 1 != 0
                && rank(value.bits, value.kind).is_some_and(is_in_range);
        }
        if H::HAS_TEXT && value.kind == kind::TEXT {
            return self.get(at + filter::PASSING) & self.compare_text(at, value.text, hit) != 0;
        }
        let is_missing = value.kind == kind::MISSING;
        self.flag(function, if is_missing { node::LACKS_ARGUMENT } else { node::HAS_UNREADABLE });
        is_missing
    }

    #[inline(never)]
    fn compare_text(self, at: usize, text: &[u8], hit: &impl Hit) -> u64 {
        let mut buffer = [0; LONGEST_TEXT];
        let glob = self.text(at + filter::TEXT, &mut buffer);
        match text.cmp(glob) {
            Ordering::Equal => filter::EQUAL,
            _ if hit.matches(glob, text) => filter::EQUAL,
            Ordering::Less => filter::LESS,
            Ordering::Greater => filter::GREATER,
        }
    }
}
