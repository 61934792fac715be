//! Lists of CPUs, as users and the kernel write them.

use super::error::Error;

/// Parses a list of CPUs as the kernel writes one: `0,2-5`.
pub fn parse_cpus(text: &str) -> Result<Vec<u32>, Error> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let [first, last] =
            [first, last].map(|number| number.trim().parse::<u16>().ok().map(u32::from));
        Some(first?..=last?).filter(|range| !range.is_empty())
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    let ranges = ranges
        .ok_or_else(|| Error::Usage(format!("`{text}` is not a list of CPUs, such as 0,2-5")))?;
    Ok(Vec::from_iter(std::collections::BTreeSet::from_iter(ranges.into_iter().flatten())))
}
