//! Results as text for a terminal of 80 columns.

pub mod doctor;
pub mod latency;
pub mod list;

use flat::__private::Count;
use std::fmt::{self, Write};

const WIDTH: usize = 80;

/// Whether a terminal would act on this character: controls, and those that reorder or break text.
pub fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text from a target, shown so that it stays text.
pub struct Safe<'a>(pub &'a str);

impl fmt::Display for Safe<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return out.pad(self.0);
        }
        let mut escaped = String::new();
        for letter in self.0.chars() {
            if is_unsafe(letter) {
                escaped.extend(letter.escape_default())
            } else {
                escaped.push(letter)
            }
        }
        out.pad(&escaped)
    }
}

/// Appends `text` after `prefix`, broken at spaces, with later lines indented to match.
fn paragraph(out: &mut String, prefix: &str, text: &str) {
    let indent = prefix.chars().count();
    let mut column = indent;
    out.push_str(prefix);
    for word in Safe(text).to_string().split(' ') {
        let length = word.chars().count();
        if column > indent && column + 1 + length > WIDTH {
            let _ = write!(out, "\n{:indent$}", "");
            column = indent;
        } else if column > indent {
            out.push(' ');
            column += 1;
        }
        out.push_str(word);
        column += length;
    }
    out.push('\n');
}

/// `1 call`, `2,000 calls`.
fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", Count(count), if count == 1 { "" } else { "s" })
}
