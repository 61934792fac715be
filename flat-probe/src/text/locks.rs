//! Draws lock waits: contention first, then the waits that may be, and then those that are not.

use super::table::{Table, more};
use super::{Safe, opening, warnings};
use flat_latency::locks::{Contention, Lock, LockKind, Waiting};
use std::fmt::Write;

const MAX_LOCKS: usize = 20;
const MAX_OTHER_WAITS: usize = 5;
const MAX_CALLERS: usize = 5;

pub fn draw(contention: &Contention) -> String {
    let mut out = opening(&contention.coverage);
    if contention.locks.is_empty() {
        out.push_str(
            "No wait for a lock was seen. Waits that began before the run, async mutexes and\npure spinning cannot be.\n",
        );
    }
    section(&mut out, "lock", &Vec::from_iter(&contention.locks), MAX_LOCKS);
    let (unclassified, idle): (Vec<_>, Vec<_>) =
        contention.other_waits.iter().partition(|wait| wait.waiting == Some(Waiting::Unclassified));
    for (heading, waits) in [("unclassified", unclassified), ("not contention", idle)] {
        out.push_str(if waits.is_empty() { "" } else { "\n" });
        section(&mut out, heading, &waits, MAX_OTHER_WAITS);
    }
    warnings::draw(&mut out, &contention.coverage.warnings);
    out
}

fn section(out: &mut String, heading: &str, locks: &[&Lock], most: usize) {
    if locks.is_empty() {
        return;
    }
    let mut table = Table::new(out, heading, locks.iter().map(|lock| &lock.figures));
    for lock in locks.iter().take(most) {
        table.figures(
            "",
            &if lock.is_static { lock.name.clone() } else { format!("in {}", lock.name) },
            &lock.figures,
        );
        let _ = writeln!(table.out, "  {}", Safe(&describe(lock)));
        for caller in lock.callers.iter().take(MAX_CALLERS) {
            let Some((first, outer)) = caller.stack.split_first() else { continue };
            match lock.callers.len() {
                1 if !lock.is_static => {}
                1 => table.out.push_str(&format!("  from {}\n", Safe(first))),
                _ => table.figures("  ", &format!("from {first}"), &caller.figures),
            }
            table.out.extend(outer.iter().map(|frame| format!("    from {}\n", Safe(frame))));
        }
        more(table.out, lock.callers.len(), MAX_CALLERS, "caller");
        table.groups(&lock.groups);
    }
    more(out, locks.len(), most, "line");
}

fn describe(lock: &Lock) -> String {
    let space = if lock.kind == LockKind::Kernel { "kernel " } else { "" };
    let state = if lock.waiting == Some(Waiting::TimedOut) { ", timed out," } else { "" };
    let others = if lock.has_other_addresses { " and others" } else { "" };
    let process = lock.process.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    format!(
        "{space}{}{state} at {:#x}{others}, in process {}{process}",
        lock.type_name, lock.address, lock.pid
    )
}
