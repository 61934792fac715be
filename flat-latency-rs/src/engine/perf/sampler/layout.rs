//! The arguments that each site fetches, and how a record turns back into hits.
//!
//! Sites that share a trace event must agree in their arguments' names and types: each record has
//! the site's number, and as many words, strings and array windows as the hungriest site needs. A
//! tracepoint fetches nothing, since its record has its fields.
//!
//! A uprobe copies a string as an array of fixed size. The kernel's own string type gives nothing
//! for one longer than a page, and one a little shorter overruns the kernel's buffer, with a warning
//! in its log at best. A kprobe has neither fault, and its arrays hold stale bytes after a bad
//! pointer, so it uses the string type.

use super::record::{Sample, until_nul, word};
use crate::model::event::{CallId, Hit, InterruptLevel, Reading, Style, Undecided};
use crate::model::register::Register;
use crate::model::step::Step;
use crate::os::kernel::{Storage, syscalls};
use crate::plan::{Action, Fetch, Number, Operand, Pairing};
use crate::spec::Filter;
use std::fmt::Write;
use std::hash::BuildHasher;

pub(super) const SITE_FIELD: &str = "site";
/// The longest array that the kernel copies. It cannot add two registers, so an indexed operand is
/// cut from one of these.
const WINDOW_BYTES: usize = 512;
/// What a uprobe copies of a string, and of one that is only a group's key.
const TEXT_BYTES: usize = 1024;
const KEY_BYTES: usize = 264;
/// The room that the kernel gives all of a probe's arguments, less a margin.
const ALL_ARGUMENTS: usize = 3000;
/// What a kprobe copies of a string.
const KERNEL_TEXT_BYTES: usize = 4096;

/// Where a record holds a word. A constant is not worth the kernel's time.
#[derive(Clone, Copy)]
enum Word {
    Constant(u64),
    Slot(usize),
    Field { offset: usize, size: usize },
}

#[derive(Clone, Copy)]
struct NumberAt {
    word: Word,
    /// The window, and the scale of `word`, which is then the index.
    element: Option<(usize, u8)>,
    shift: u8,
    size: u8,
    style: Style,
    is_syscall_result: bool,
}

#[derive(Clone, Copy)]
enum OperandAt {
    Number(NumberAt),
    /// A fault on the way to `pointer` leaves it 0, and stale bytes in the string's place.
    Text {
        string: usize,
        pointer: Word,
        length: Option<NumberAt>,
    },
    Array {
        offset: usize,
        size: usize,
        storage: Storage,
        is_text: bool,
    },
}

#[derive(Clone, Copy)]
enum PairingAt {
    Fixed(CallId),
    Key(OperandAt, fn(u64) -> CallId),
    Frame { address: Word, popped: u64 },
    Goroutine { id: Word, stack_top: Word, stack_pointer: Word },
}

struct ActionAt {
    probe: usize,
    step: Step,
    pairing: PairingAt,
    group: Option<OperandAt>,
    filters: Vec<(OperandAt, Filter)>,
    shown: Vec<(String, OperandAt)>,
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
            &Fetch::Field { offset, size } => Word::Field { offset, size },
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
        let &Number { shift, size, style, is_syscall_result, .. } = number;
        NumberAt { word, element, shift, size, style, is_syscall_result }
    }

    fn value(&mut self, value: &Operand) -> OperandAt {
        match value {
            Operand::Number(number) => OperandAt::Number(self.number(number)),
            Operand::Text { pointer, length } => OperandAt::Text {
                string: slot(&mut self.strings, pointer),
                pointer: self.word(pointer),
                length: length.as_ref().map(|length| self.number(length)),
            },
            &Operand::Array { offset, size, storage, is_text } => {
                OperandAt::Array { offset, size, storage, is_text }
            }
        }
    }

    fn action(&mut self, action: &Action) -> ActionAt {
        let pairing = match &action.pairing {
            Pairing::Thread => PairingAt::Fixed(CallId::Thread),
            Pairing::Nested => PairingAt::Fixed(CallId::Nested),
            Pairing::ThreadKey(key) => PairingAt::Key(self.value(key), CallId::ThreadKey),
            Pairing::Key(key) => PairingAt::Key(self.value(key), CallId::Key),
            Pairing::MachineKey(key) => PairingAt::Key(self.value(key), CallId::MachineKey),
            Pairing::Frame { address, popped } => {
                PairingAt::Frame { address: self.word(address), popped: *popped }
            }
            Pairing::Goroutine { id, stack_top, stack_pointer } => PairingAt::Goroutine {
                id: self.word(id),
                stack_top: self.word(stack_top),
                stack_pointer: self.word(stack_pointer),
            },
        };
        let arguments = &action.arguments;
        ActionAt {
            probe: action.probe,
            step: action.step,
            pairing,
            group: arguments.group.as_ref().map(|value| self.value(value)),
            filters: arguments
                .filters
                .iter()
                .map(|(value, filter)| (self.value(value), filter.clone()))
                .collect(),
            shown: arguments
                .shown
                .iter()
                .map(|(name, value)| (name.clone(), self.value(value)))
                .collect(),
            return_address: action.return_address.as_ref().map(|fetch| self.word(fetch)),
        }
    }
}

pub(crate) struct Layout {
    sites: Vec<(Fetches, Vec<ActionAt>)>,
    words: usize,
    strings: usize,
    /// The size of each string's copy; `None` for the kernel's string type.
    text_bytes: Option<usize>,
    windows: usize,
}

impl Layout {
    /// Takes each site's actions.
    pub fn new<'a>(sites: impl Iterator<Item = &'a [Action]>, is_uprobe: bool) -> Self {
        let compile = |site: &[Action]| {
            let mut fetches = Fetches::default();
            let actions = site.iter().map(|action| fetches.action(action)).collect();
            (fetches, actions)
        };
        let sites: Vec<_> = sites.map(compile).collect();
        let most = |count: fn(&Fetches) -> usize| {
            sites.iter().map(|(fetches, _)| count(fetches)).max().unwrap_or(0)
        };
        let (words, strings, windows) = (
            most(|site| site.words.len()),
            most(|site| site.strings.len()),
            most(|site| site.windows.len()),
        );
        let is_key_alone = |action: &ActionAt| {
            action.shown.is_empty()
                && action.filters.is_empty()
                && !matches!(action.pairing, PairingAt::Key(..))
        };
        let wanted = if sites.iter().flat_map(|(_, actions)| actions).all(is_key_alone) {
            KEY_BYTES
        } else {
            TEXT_BYTES
        };
        let share =
            ALL_ARGUMENTS.saturating_sub(8 * words + WINDOW_BYTES * windows) / strings.max(1);
        Self {
            sites,
            words,
            strings,
            text_bytes: is_uprobe.then_some(wanted.min(share / 8 * 8).max(8)),
            windows,
        }
    }

    /// An upper bound on a record's size, headers included.
    pub fn largest_record(&self) -> usize {
        256 + 8 * self.words
            + self.text_bytes.unwrap_or(4 + KERNEL_TEXT_BYTES) * self.strings
            + WINDOW_BYTES * self.windows
    }

    pub fn has_strings(&self) -> bool {
        self.strings > 0
    }

    pub fn has_probe(&self, probe: usize) -> bool {
        self.sites.iter().flat_map(|(_, actions)| actions).any(|action| action.probe == probe)
    }

    /// One site's arguments in the syntax of `uprobe_events` and `kprobe_events`.
    pub fn definition(&self, site: usize, site_offset: u64) -> String {
        let spelled = |fetch: &Fetch| spelled(fetch, site_offset);
        let fetches = &self.sites[site].0;
        let mut text = format!("{SITE_FIELD}=\\{site}:u32");
        for slot in 0..self.words {
            let _ = write!(
                text,
                " w{slot}={}:u64",
                spelled(fetches.words.get(slot).unwrap_or(&Fetch::Constant(0)))
            );
        }
        for slot in 0..self.strings {
            let pointer = fetches.strings.get(slot);
            let Some(size) = self.text_bytes else {
                let _ = write!(
                    text,
                    " s{slot}=+0({}):string",
                    spelled(pointer.unwrap_or(&Fetch::Constant(0)))
                );
                continue;
            };
            for start in (0..size).step_by(WINDOW_BYTES) {
                let source = pointer
                    .map_or("+0(%sp)".into(), |pointer| format!("+{start}({})", spelled(pointer)));
                let _ = write!(
                    text,
                    " s{slot}_{start}={source}:u64[{}]",
                    WINDOW_BYTES.min(size - start) / 8
                );
            }
        }
        for slot in 0..self.windows {
            let start = fetches.windows.get(slot).map_or("+0(%sp)".into(), spelled);
            let _ = write!(text, " a{slot}={start}:u64[{}]", WINDOW_BYTES / 8);
        }
        text
    }

    /// Calls `sink` with each hit that a sample of `site` stands for.
    #[inline]
    pub fn decode(
        &self,
        site: usize,
        sample: &Sample,
        arguments_at: usize,
        level: InterruptLevel,
        is_readable: &dyn Fn(u64) -> bool,
        mut sink: impl FnMut(Hit),
    ) -> Option<()> {
        let (words, rest) = sample.raw.get(arguments_at..)?.split_at_checked(8 * self.words)?;
        let (strings, windows) =
            rest.split_at_checked(self.text_bytes.unwrap_or(4) * self.strings)?;
        let fields = Fields {
            raw: sample.raw,
            words: words.as_chunks().0,
            strings,
            text_bytes: self.text_bytes,
            windows,
            is_readable,
        };
        for action in &self.sites.get(site)?.1 {
            let shown = Vec::from_iter(
                action.shown.iter().map(|(name, value)| (name.as_str(), fields.value(*value))),
            );
            let verdict = fields.pass(&action.filters);
            sink(Hit {
                probe: action.probe,
                step: action.step,
                call: fields.call(&action.pairing)?,
                level,
                argument: action.group.map(|group| fields.value(group)),
                is_wanted: verdict == Ok(true),
                undecided: verdict.err(),
                shown: &shown,
                return_address: action.return_address.map(|word| fields.word(word)),
                stack: &sample.stack,
                cost: 0,
            });
        }
        Some(())
    }
}

struct Fields<'a> {
    raw: &'a [u8],
    words: &'a [[u8; 8]],
    strings: &'a [u8],
    text_bytes: Option<usize>,
    windows: &'a [u8],
    /// Tells whether an address in the process can be read.
    is_readable: &'a dyn Fn(u64) -> bool,
}

impl<'a> Fields<'a> {
    #[inline]
    fn word(&self, word: Word) -> u64 {
        match word {
            Word::Constant(value) => value,
            Word::Slot(slot) => u64::from_ne_bytes(self.words[slot]),
            Word::Field { offset, size } => {
                little_endian(self.raw.get(offset..offset + size).unwrap_or_default())
            }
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
            PairingAt::Key(key, id) => id(match self.value(key) {
                Reading::Number(value, _) => value,
                Reading::Text { bytes, .. } | Reading::Bytes(bytes) => {
                    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default()
                        .hash_one(bytes)
                }
                Reading::Unreadable => return None,
            }),
        })
    }

    #[inline]
    fn pass(&self, filters: &[(OperandAt, Filter)]) -> Result<bool, Undecided> {
        let mut verdict = Ok(true);
        for (value, filter) in filters {
            match filter.accepts(self.value(*value)) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                undecided => verdict = undecided,
            }
        }
        verdict
    }

    fn number(&self, number: NumberAt) -> Option<u64> {
        let mut bits = self.word(number.word);
        if number.is_syscall_result {
            bits = syscalls::result_as_seen(bits);
        }
        if let Some((window, scale)) = number.element {
            let window = self.windows.chunks_exact(WINDOW_BYTES).nth(window)?;
            let element = window
                .get(usize::try_from(bits).ok()?.checked_mul(scale.into())?..)?
                .get(..number.size.into())?;
            bits = little_endian(element);
        }
        let unused = 64 - 8 * u32::from(number.size);
        let at_top = bits >> number.shift << unused;
        Some(if number.style == Style::Signed {
            (at_top as i64 >> unused) as u64
        } else {
            at_top >> unused
        })
    }

    fn value(&self, value: OperandAt) -> Reading<'a> {
        match value {
            OperandAt::Number(number) => {
                self.number(number).map(|value| Reading::Number(value, number.style))
            }
            OperandAt::Text { string, pointer, length } => {
                self.text(string, self.word(pointer), length)
            }
            OperandAt::Array { offset, size, storage, is_text } => {
                self.array(offset, size, storage).map(|bytes| {
                    if is_text {
                        Reading::Text { bytes: until_nul(bytes), is_cut: false }
                    } else {
                        Reading::Bytes(bytes)
                    }
                })
            }
        }
        .unwrap_or(Reading::Unreadable)
    }

    fn array(&self, offset: usize, size: usize, storage: Storage) -> Option<&'a [u8]> {
        let origin = match storage {
            Storage::Located => 0,
            Storage::Relative => offset + size,
            _ => return self.raw.get(offset..offset + size),
        };
        let locator = word(self.raw, offset)? as usize;
        self.raw.get(origin + (locator & 0xffff)..)?.get(..locator >> 16)
    }

    fn text(&self, string: usize, pointer: u64, length: Option<NumberAt>) -> Option<Reading<'a>> {
        if pointer == 0 {
            return None;
        }
        let length = length.map_or(Some(None), |length| self.number(length).map(Some))?;
        if length == Some(0) {
            return Some(Reading::Text { bytes: &[], is_cut: false });
        }
        let Some(size) = self.text_bytes else {
            // The length, with the NUL, above the offset. A fault leaves the length 0.
            let locator = word(self.strings, 4 * string)? as usize;
            let bytes = self.raw.get(locator & 0xffff..)?.get(..(locator >> 16).checked_sub(1)?)?;
            return Some(Reading::Text { bytes, is_cut: bytes.len() + 1 >= KERNEL_TEXT_BYTES });
        };
        // A fault leaves zeroes, just as an empty string in a cleared buffer does.
        let copy = self
            .strings
            .chunks_exact(size)
            .nth(string)
            .filter(|copy| copy.iter().any(|byte| *byte != 0) || (self.is_readable)(pointer))?;
        Some(match length {
            Some(length) => Reading::Text {
                bytes: copy.get(..length as usize).unwrap_or(copy),
                is_cut: length > size as u64,
            },
            None => Reading::Text { bytes: until_nul(copy), is_cut: !copy.contains(&0) },
        })
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}

/// A fetch in the syntax of tracefs, for a site at `site_offset` in its file.
fn spelled(fetch: &Fetch, site_offset: u64) -> String {
    match fetch {
        Fetch::Constant(value) => format!("\\{value}"),
        Fetch::Register(register) => format!("%{}", kernel_name(*register)),
        Fetch::Load(address, offset) => format!("{offset:+}({})", spelled(address, site_offset)),
        // The syntax `@+OFFSET` is meant for this, but most kernels add its offset twice.
        Fetch::Static(offset) => {
            let distance = offset.wrapping_sub(site_offset as i64);
            format!("{distance:+}(%{})", kernel_name(Register::InstructionPointer))
        }
        // Only a tracepoint has fields, and it needs no definition.
        Fetch::Field { .. } => "\\0".into(),
    }
}

/// The kernel calls x86's `rax` `ax`, and `r8` `r8`.
fn kernel_name(register: Register) -> &'static str {
    let name = register.name();
    name.strip_prefix('r').filter(|rest| rest.starts_with(char::is_alphabetic)).unwrap_or(name)
}
