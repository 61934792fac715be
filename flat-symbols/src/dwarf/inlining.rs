//! The places at which functions were inlined.

use super::DebugInfo;
use super::entry::Entry;
use crate::{Error, Line};
use gimli::{DW_TAG_inlined_subroutine, DW_TAG_subprogram};
use std::collections::HashMap;

/// One place at which a function was inlined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inlining<'a> {
    /// The function's symbol, or its plain name if it has none.
    pub symbol: &'a str,
    /// The same for the function in whose code it lies.
    pub caller: &'a str,
    /// Where it is called.
    pub line: Option<Line>,
}

impl<'a> DebugInfo<'a> {
    /// Where the functions were inlined whose symbols are wanted. It reads the units that hold `first`,
    /// and then others until it has read `budget` bytes.
    pub fn inlinings(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        first: &[u64],
        mut budget: u64,
    ) -> Result<Vec<Inlining<'a>>, Error> {
        let mut own = Vec::new();
        for address in first {
            own.extend(self.unit_at(*address)?);
        }
        let (mut found, mut verdicts) = (Vec::new(), HashMap::new());
        let mut is_wanted =
            |symbol: &'a str| *verdicts.entry(symbol).or_insert_with(|| is_wanted(symbol));
        for index in 0..self.units.len() {
            if budget == 0 && !own.contains(&index) {
                continue;
            }
            let unit = match self.compiled_unit(index) {
                Err(Error::Missing(_)) => continue,
                unit => unit?,
            };
            budget = budget.saturating_sub(unit.unit.header.unit_length() as u64);
            // The functions and inlined calls around the present entry, with their depths.
            let mut around = Vec::<(Entry, isize)>::new();
            for (offset, depth) in unit.find(&[DW_TAG_subprogram, DW_TAG_inlined_subroutine])? {
                let entry = unit.entry(offset)?;
                around.truncate(around.partition_point(|(_, outer)| *outer < depth));
                if entry.tag() == DW_TAG_inlined_subroutine
                    && let Some(symbol) = entry.symbol()?.filter(|symbol| is_wanted(symbol))
                    && let Some((caller, _)) =
                        around.iter().rfind(|(it, _)| it.tag() == DW_TAG_subprogram)
                    && unit
                        .unit
                        .die_ranges(&caller.die)?
                        .next()?
                        .is_some_and(|code| code.begin != 0)
                {
                    let line =
                        entry.line(gimli::DW_AT_call_file, entry.number(gimli::DW_AT_call_line))?;
                    found.push(Inlining {
                        symbol,
                        caller: caller.symbol()?.unwrap_or_default(),
                        line,
                    });
                }
                around.push((entry, depth));
            }
        }
        Ok(found)
    }
}
