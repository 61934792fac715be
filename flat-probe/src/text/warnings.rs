//! The warnings under a result, with their repeats folded together.

use super::{counted, paragraph};
use flat_latency::report::Coverage;

/// Fewer warnings than this are each shown in full.
const FEWEST_FOLDED: usize = 3;
const MAX_LISTED_NAMES: usize = 8;
/// The most words that a name has, as in `<Type as Trait>::method`.
const LONGEST_NAME: usize = 4;
/// So many words around a name must agree for two warnings to say the same.
const SHARED_WORDS: usize = 7;

pub fn draw(out: &mut String, warnings: &[String]) {
    out.push_str(if warnings.is_empty() { "" } else { "\n" });
    let mut waiting = Vec::from_iter(warnings);
    while !waiting.is_empty() {
        let first = waiting.remove(0);
        let names = Vec::from_iter(waiting.iter().filter_map(|other| other_name(first, other)));
        if names.len() + 1 < FEWEST_FOLDED {
            paragraph(out, "warning: ", first);
            continue;
        }
        waiting.retain(|other| other_name(first, other).is_none());
        let mut list = names[..names.len().min(MAX_LISTED_NAMES)].join(", ");
        if names.len() > MAX_LISTED_NAMES {
            list += &format!(" and {} more", names.len() - MAX_LISTED_NAMES);
        }
        paragraph(out, "warning: ", first);
        paragraph(out, "         ", &format!("Likewise for {list}. --json has each in full."));
    }
}

/// The name of which `other` says what `first` says of another, if that is how the two begin.
fn other_name(first: &str, other: &str) -> Option<String> {
    let [first, other] = [first, other].map(|text| Vec::from_iter(text.split(' ')));
    let shared =
        |one: &[&str], two: &[&str]| one.iter().zip(two).take_while(|(a, b)| a == b).count();
    let before = shared(&first, &other);
    // A difference that comes late is one of detail, such as a reason.
    if before > SHARED_WORDS {
        return None;
    }
    for length in 1..=LONGEST_NAME {
        for first_length in 1..=LONGEST_NAME {
            let (Some(rest), Some(other_rest)) =
                (first.get(before + first_length..), other.get(before + length..))
            else {
                continue;
            };
            let after = shared(rest, other_rest);
            if after > 0 && before + after >= SHARED_WORDS {
                return Some(
                    other[before..][..length].join(" ").trim_end_matches([',', '.', ':']).into(),
                );
            }
        }
    }
    None
}

/// The warnings that earlier intervals have shown.
#[derive(Default)]
pub struct Shown(Vec<String>);

impl Shown {
    /// Whether no warning like this one has been noted before.
    pub fn note(&mut self, warning: &str) -> bool {
        let is_new = !self.0.iter().any(|known| Coverage::is_same_warning(known, warning));
        if is_new {
            self.0.push(warning.into());
        }
        is_new
    }

    /// Draws the warnings that are new, and counts the others.
    pub fn draw(&mut self, out: &mut String, warnings: &[String]) {
        let is_known =
            |warning: &String| self.0.iter().any(|it| Coverage::is_same_warning(it, warning));
        let (known, new): (Vec<_>, Vec<_>) = warnings.iter().cloned().partition(is_known);
        draw(out, &new);
        if !known.is_empty() {
            out.push_str(if new.is_empty() { "\n" } else { "" });
            let repeats = counted(known.len() as u64, "warning");
            paragraph(out, "warning: ", &format!("as above, for this interval too ({repeats})"));
        }
        self.0.extend(new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inlined(name: &str) -> String {
        format!("{name} is also inlined, and those calls are not timed: in {name}_caller")
    }

    #[test]
    fn repeats_are_folded_and_keep_their_names() {
        let lost = "7 events were lost".to_owned();
        let mut out = String::new();
        draw(&mut out, &[inlined("a"), lost, inlined("<T as U>::b"), inlined("c")]);
        assert_eq!(
            out,
            "\nwarning: a is also inlined, and those calls are not timed: in a_caller\n         \
             Likewise for <T as U>::b, c. --json has each in full.\nwarning: 7 events were lost\n"
        );
    }

    #[test]
    fn two_of_a_kind_and_different_reasons_stay_apart() {
        let skipped =
            |reason| format!("skipped f. It cannot be timed in this run: {reason} is amiss");
        let mut out = String::new();
        draw(&mut out, &[inlined("a"), inlined("b"), skipped("x"), skipped("y"), skipped("z")]);
        assert_eq!(out.matches("warning: ").count(), 5, "{out}");
    }

    #[test]
    fn an_interval_only_counts_what_was_said_before() {
        let (mut shown, mut out) = (Shown::default(), String::new());
        shown.draw(&mut String::new(), &["7 events were lost".into()]);
        shown.draw(&mut out, &["9 events were lost".into(), "the gate never opened".into()]);
        assert_eq!(
            out,
            "\nwarning: the gate never opened\nwarning: as above, for this interval too (1 warning)\n"
        );
    }
}
