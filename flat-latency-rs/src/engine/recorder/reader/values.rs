//! The values in records, trees and the keys of groups.

use crate::engine::recorder::program::{Field, Reads, STYLES};
use crate::model::queued::OwnedReading;
use flat_recorder::script::layout::kind;
use std::sync::Arc;

/// The text of so many bytes that these words hold.
pub(super) fn text_of(words: &[u64], length: usize) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).take(length).collect()
}

/// `None` if the function has no such value.
pub(super) fn reading(
    kind: u8,
    bits: u64,
    text: Vec<u8>,
    field: Option<&Field>,
) -> Option<OwnedReading> {
    if let Some(&style) = STYLES.get(usize::from(kind)) {
        let name = field.and_then(|field| field.enumerators.as_ref()?.get(&bits));
        let named = name.map(|name| OwnedReading::Named(bits, style, name.clone()));
        return Some(named.unwrap_or(OwnedReading::Number(bits, style)));
    }
    match kind {
        kind::TEXT | kind::CUT_TEXT => {
            Some(OwnedReading::Text { bytes: text, is_cut: kind == kind::CUT_TEXT })
        }
        kind::MISSING => None,
        _ => Some(OwnedReading::Unreadable),
    }
}

/// Takes one value off the front.
pub(super) fn take_value(words: &mut &[u64], field: &Field) -> Option<OwnedReading> {
    let tag = *words.split_off_first()?;
    let (kind, length) = (tag as u8, (tag >> 8) as usize);
    let bits = if kind < kind::TEXT { *words.split_off_first()? } else { 0 };
    let text = text_of(words.split_off(..length.div_ceil(8))?, length);
    reading(kind, bits, text, Some(field))
}

/// The values to show, with their names. `argument_names` are the annotated function's.
pub(super) fn shown(
    mut words: &[u64],
    reads: &Reads,
    argument_names: &[Arc<str>],
) -> Vec<(Arc<str>, OwnedReading)> {
    let named = reads.shown.iter().enumerate().filter_map(|(index, (label, field))| {
        let value = take_value(&mut words, field)?;
        Some((Arc::clone(label.as_ref().or(argument_names.get(index))?), value))
    });
    named.collect()
}
