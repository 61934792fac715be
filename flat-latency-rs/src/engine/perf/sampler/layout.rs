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

use super::fields::{Fields, Surroundings};
use super::record::Sample;
use super::slots::{ActionAt, Fetches, OperandAt, PairingAt};
use crate::model::event::{Hit, InterruptLevel};
use crate::model::register::Register;
use crate::plan::{Action, Fetch};
use std::cell::OnceCell;
use std::fmt::Write;

pub(super) const SITE_FIELD: &str = "site";
/// The longest array that the kernel copies. It cannot add two registers, so an indexed operand is
/// cut from one of these.
pub(super) const WINDOW_BYTES: usize = 512;
/// What a uprobe copies of a string, and of one that is only a group's key.
const TEXT_BYTES: usize = 1024;
const KEY_BYTES: usize = 264;
/// The room that the kernel gives all of a probe's arguments, less a margin.
const ALL_ARGUMENTS: usize = 3000;
/// What a kprobe copies of a string.
pub(super) const KERNEL_TEXT_BYTES: usize = 4096;

pub(crate) struct Layout {
    sites: Vec<(Fetches, Vec<ActionAt>)>,
    words: usize,
    strings: usize,
    /// The size of each string's copy; `None` for the kernel's string type.
    text_bytes: Option<usize>,
    windows: usize,
    reads_memory: bool,
}

impl Layout {
    /// Takes each site's actions.
    pub fn new<'a>(sites: impl Iterator<Item = &'a [Action]>, is_uprobe: bool) -> Self {
        let mut reads_memory = false;
        let compile = |site: &[Action]| {
            reads_memory |= site.iter().any(Action::reads_memory);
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
                && !matches!(action.group, Some(OperandAt::Statement(_)))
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
            reads_memory,
        }
    }

    /// An upper bound on a record's size, headers included.
    pub fn largest_record(&self) -> usize {
        256 + 8 * self.words
            + self.text_bytes.unwrap_or(4 + KERNEL_TEXT_BYTES) * self.strings
            + WINDOW_BYTES * self.windows
    }

    /// Whether any site reads through a pointer of the target's.
    pub fn reads_memory(&self) -> bool {
        self.reads_memory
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
                let source = pointer.map_or("+0(%sp)".into(), |pointer| {
                    spelled(&pointer.clone().follow(start as i64))
                });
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
        surroundings: &dyn Surroundings,
        mut sink: impl FnMut(Hit),
    ) -> Option<()> {
        let (words, rest) = sample.raw.get(arguments_at..)?.split_at_checked(8 * self.words)?;
        let (strings, windows) =
            rest.split_at_checked(self.text_bytes.unwrap_or(4) * self.strings)?;
        let made_text = OnceCell::new();
        let fields = Fields {
            raw: sample.raw,
            words: words.as_chunks().0,
            strings,
            text_bytes: self.text_bytes,
            windows,
            surroundings,
            made_text: &made_text,
        };
        for action in &self.sites.get(site)?.1 {
            let shown = Vec::from_iter(
                action.shown.iter().map(|(name, value)| (name.as_str(), fields.value(value))),
            );
            let verdict = fields.pass(&action.filters);
            sink(Hit {
                probe: action.probe,
                step: action.step,
                call: fields.call(&action.pairing)?,
                level,
                argument: action.group.as_ref().map(|group| fields.value(group)),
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

/// A fetch in the syntax of tracefs, for a site at `site_offset` in its file.
fn spelled(fetch: &Fetch, site_offset: u64) -> String {
    match fetch {
        Fetch::Constant(value) => format!("\\{value}"),
        Fetch::Register(register) => format!("%{}", kernel_name(*register)),
        // The kernel cannot add, so that is done when the record is read.
        Fetch::Sum(word, _) => spelled(word, site_offset),
        Fetch::Load(address, offset) | Fetch::Follow(address, offset) => {
            format!("{offset:+}({})", spelled(address, site_offset))
        }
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
