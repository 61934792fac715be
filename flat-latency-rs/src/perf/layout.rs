//! The arguments that each site fetches, and how a record turns back into hits.
//!
//! Closing a trace event takes the kernel tens of milliseconds, so all sites share one. They must
//! then agree in their arguments' names and types: each record has the site's number, and as many
//! words, strings and array windows as the hungriest site needs.

use crate::event::{CallId, Hit, Reading};
use crate::plan::{Action, Fetch, Number, Pairing, Step, Style, Value};
use std::fmt::{self, Write};
use std::hash::BuildHasher;

pub(super) const SITE_FIELD: &str = "site";
/// The kernel cannot add two registers, so an indexed operand is cut from a copy of this much.
const WINDOW_BYTES: usize = 512;
/// The most bytes that the kernel copies of a string.
const LONGEST_STRING: usize = 4096;

/// Where a record holds a word. A constant is not worth the kernel's time.
#[derive(Clone, Copy)]
enum Word {
    Constant(u64),
    Slot(usize),
}

#[derive(Clone, Copy)]
struct NumberAt {
    word: Word,
    /// The window, and the scale of `word`, which is then the index.
    element: Option<(usize, u8)>,
    shift: u8,
    size: u8,
    style: Style,
}

#[derive(Clone, Copy)]
enum ValueAt {
    Number(NumberAt),
    Text { string: usize, length: Option<NumberAt> },
}

#[derive(Clone, Copy)]
enum PairingAt {
    Fixed(CallId),
    Key(ValueAt),
    Frame { address: Word, popped: u64 },
    Goroutine { id: Word, stack_top: Word, stack_pointer: Word },
}

struct ActionAt {
    row: usize,
    step: Step,
    pairing: PairingAt,
    group: Option<ValueAt>,
    return_address: Option<Word>,
}

/// What one site fetches.
#[derive(Default)]
struct Fetches {
    words: Vec<Fetch>,
    strings: Vec<Fetch>,
    windows: Vec<Fetch>,
}

fn slot(list: &mut Vec<Fetch>, fetch: &Fetch) -> usize {
    list.iter().position(|known| known == fetch).unwrap_or_else(|| {
        list.push(fetch.clone());
        list.len() - 1
    })
}

impl Fetches {
    fn word(&mut self, fetch: &Fetch) -> Word {
        match fetch {
            Fetch::Constant(value) => Word::Constant(*value),
            _ => Word::Slot(slot(&mut self.words, fetch)),
        }
    }

    fn number(&mut self, number: &Number) -> NumberAt {
        let (word, element) = match &number.index {
            Some((index, scale)) => {
                (self.word(index), Some((slot(&mut self.windows, &number.word), *scale)))
            }
            None => (self.word(&number.word), None),
        };
        NumberAt { word, element, shift: number.shift, size: number.size, style: number.style }
    }

    fn value(&mut self, value: &Value) -> ValueAt {
        match value {
            Value::Number(number) => ValueAt::Number(self.number(number)),
            Value::Text { pointer, length } => ValueAt::Text {
                string: slot(&mut self.strings, pointer),
                length: length.as_ref().map(|length| self.number(length)),
            },
        }
    }

    fn action(&mut self, action: &Action) -> ActionAt {
        let pairing = match &action.pairing {
            Pairing::Thread => PairingAt::Fixed(CallId::Thread),
            Pairing::Nested => PairingAt::Fixed(CallId::Nested),
            Pairing::Key(key) => PairingAt::Key(self.value(key)),
            Pairing::Frame { address, popped } => {
                PairingAt::Frame { address: self.word(address), popped: *popped }
            }
            Pairing::Goroutine { id, stack_top, stack_pointer } => PairingAt::Goroutine {
                id: self.word(id),
                stack_top: self.word(stack_top),
                stack_pointer: self.word(stack_pointer),
            },
        };
        let group = action.group.as_ref().map(|value| self.value(value));
        let return_address = action.return_address.as_ref().map(|fetch| self.word(fetch));
        ActionAt { row: action.row, step: action.step, pairing, group, return_address }
    }
}

pub(crate) struct Layout {
    sites: Vec<(Fetches, Vec<ActionAt>)>,
    words: usize,
    strings: usize,
    windows: usize,
}

impl Layout {
    /// Takes each site's actions.
    pub fn new<'a>(sites: impl Iterator<Item = &'a [Action]>) -> Self {
        let compile = |site: &[Action]| {
            let mut fetches = Fetches::default();
            let actions = site.iter().map(|action| fetches.action(action)).collect();
            (fetches, actions)
        };
        let sites: Vec<_> = sites.map(compile).collect();
        let most = |count: fn(&Fetches) -> usize| {
            sites.iter().map(|(fetches, _)| count(fetches)).max().unwrap_or(0)
        };
        Self {
            words: most(|site| site.words.len()),
            strings: most(|site| site.strings.len()),
            windows: most(|site| site.windows.len()),
            sites,
        }
    }

    /// An upper bound on a record's size, headers included.
    pub fn largest_record(&self) -> usize {
        256 + 8 * self.words + (4 + LONGEST_STRING) * self.strings + WINDOW_BYTES * self.windows
    }

    /// One site's arguments in the syntax of `uprobe_events`.
    pub fn definition(&self, site: usize) -> String {
        let fetches = &self.sites[site].0;
        let mut text = format!("{SITE_FIELD}=\\{site}:u32");
        for slot in 0..self.words {
            let _ = write!(
                text,
                " w{slot}={}:u64",
                fetches.words.get(slot).unwrap_or(&Fetch::Constant(0))
            );
        }
        for slot in 0..self.strings {
            let pointer = fetches
                .strings
                .get(slot)
                .map_or("\\\"-\"".into(), |pointer| format!("+0({pointer})"));
            let _ = write!(text, " s{slot}={pointer}:string");
        }
        for slot in 0..self.windows {
            let start = fetches.windows.get(slot).map_or("+0(%sp)".into(), Fetch::to_string);
            let _ = write!(text, " a{slot}={start}:u64[{}]", WINDOW_BYTES / 8);
        }
        text
    }

    /// Calls `sink` with each hit that the raw data of a sample stands for, and returns the site.
    #[inline]
    pub fn decode<'a>(
        &self,
        raw: &'a [u8],
        arguments_at: usize,
        cpu: u32,
        mut sink: impl FnMut(Hit<'a>),
    ) -> Option<usize> {
        let (site, rest) = raw.get(arguments_at..)?.split_first_chunk()?;
        let site = u32::from_ne_bytes(*site) as usize;
        let (words, rest) = rest.split_at_checked(8 * self.words)?;
        let (strings, windows) = rest.split_at_checked(4 * self.strings)?;
        let fields =
            Fields { raw, words: words.as_chunks().0, strings: strings.as_chunks().0, windows };
        for action in &self.sites.get(site)?.1 {
            sink(Hit {
                row: action.row,
                step: action.step,
                call: fields.call(&action.pairing)?,
                cpu,
                argument: action.group.map(|group| fields.value(group)),
                return_address: action.return_address.map(|word| fields.word(word)),
            });
        }
        Some(site)
    }
}

struct Fields<'a> {
    raw: &'a [u8],
    words: &'a [[u8; 8]],
    strings: &'a [[u8; 4]],
    windows: &'a [u8],
}

impl<'a> Fields<'a> {
    #[inline]
    fn word(&self, word: Word) -> u64 {
        match word {
            Word::Constant(value) => value,
            Word::Slot(slot) => u64::from_ne_bytes(self.words[slot]),
        }
    }

    #[inline]
    fn call(&self, pairing: &PairingAt) -> Option<CallId> {
        Some(match *pairing {
            PairingAt::Fixed(call) => call,
            PairingAt::Frame { address, popped } => {
                CallId::Frame { stack: 0, position: self.word(address).wrapping_sub(popped) }
            }
            PairingAt::Goroutine { id, stack_top, stack_pointer } => CallId::Frame {
                stack: self.word(id),
                position: self.word(stack_top).wrapping_sub(self.word(stack_pointer)),
            },
            PairingAt::Key(key) => CallId::Key(match self.value(key) {
                Reading::Number(value, _) => value,
                Reading::Text { bytes, .. } => {
                    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default()
                        .hash_one(bytes)
                }
                Reading::Unreadable => return None,
            }),
        })
    }

    fn number(&self, number: NumberAt) -> Option<u64> {
        let mut bits = self.word(number.word);
        if let Some((window, scale)) = number.element {
            let window = self.windows.chunks_exact(WINDOW_BYTES).nth(window)?;
            let element = window
                .get(usize::try_from(bits).ok()?.checked_mul(scale.into())?..)?
                .get(..number.size.into())?;
            bits = element.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        }
        let unused = 64 - 8 * u32::from(number.size);
        let at_top = bits >> number.shift << unused;
        Some(if number.style == Style::Signed {
            (at_top as i64 >> unused) as u64
        } else {
            at_top >> unused
        })
    }

    fn value(&self, value: ValueAt) -> Reading<'a> {
        match value {
            ValueAt::Number(number) => {
                self.number(number).map(|value| Reading::Number(value, number.style))
            }
            ValueAt::Text { string, length } => self.text(string, length),
        }
        .unwrap_or(Reading::Unreadable)
    }

    fn text(&self, string: usize, length: Option<NumberAt>) -> Option<Reading<'a>> {
        let length = length.map_or(Some(None), |length| self.number(length).map(Some))?;
        if length == Some(0) {
            return Some(Reading::Text { bytes: &[], is_cut: false });
        }
        // The length, with the NUL, above the offset. A fault leaves the length 0.
        let locator = u32::from_ne_bytes(self.strings[string]) as usize;
        let copied = self.raw.get(locator & 0xffff..)?.get(..(locator >> 16).checked_sub(1)?)?;
        Some(match length.map(|length| length as usize) {
            Some(length) => Reading::Text {
                bytes: &copied[..length.min(copied.len())],
                is_cut: length > copied.len(),
            },
            None => Reading::Text { bytes: copied, is_cut: copied.len() + 1 >= LONGEST_STRING },
        })
    }
}

impl fmt::Display for Fetch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(out, "\\{value}"),
            Self::Register(name) => write!(out, "%{name}"),
            Self::Load(address, offset) => write!(out, "{offset:+}({address})"),
            Self::Static(offset) => write!(out, "@+{offset}"),
        }
    }
}
