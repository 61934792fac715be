//! Properties that hold for any bytes. `fuzz/` explores them, and the tests run them on seeded input.

use crate::analysis::{Calls, RowRules};
use crate::event::{CallId, Event, EventKind, Hit, Reading, Task};
use crate::in_process::harvest::{Harvest, Recorded};
use crate::name::Name;
use crate::perf::layout::Layout;
use crate::perf::{record, tracefs};
use crate::plan::{Action, Fetch, Number, Pairing, Step, Style, Value};
use crate::resolve::Pattern;
use crate::spec::{Arg, By, Probe, parse_duration};
use flat::__private::layout::arena;
use flat::__private::{declared_rust_path, matches, names_function};

/// What is typed, and the names that it is matched against.
pub fn specs(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (typed, symbol) = text.split_once('\n').unwrap_or((&text, ""));
    for probe in [Probe::uprobe, Probe::annotated, Probe::sdt]
        .into_iter()
        .filter_map(|parse| parse(typed).ok())
    {
        assert!(probe.file.is_none_or(|file| !file.is_empty() && typed.starts_with(&file)));
    }
    if let Ok(argument) = typed.parse::<Arg>() {
        assert_eq!(argument.to_string().parse::<Arg>().ok(), Some(argument));
    }
    assert!(parse_duration(typed).is_err() || typed.contains(|digit: char| digit.is_ascii_digit()));
    let path = Name::demangle(symbol).path;
    assert!(names_function(&path, &path) && matches("*", &declared_rust_path(symbol)));
    assert!(!matches(typed, &path) || Pattern::new(typed).names_annotated(&path, ""));
}

/// A trace event's description.
pub fn formats(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Some(event) = tracefs::parse_format(&text, "site") {
        assert!(
            text.contains(&event.id.to_string()) && text.contains(&event.arguments_at.to_string())
        );
    }
}

/// A record of a ring, and the raw data of a sample.
pub fn records(bytes: &[u8]) {
    assert!(record::measure(bytes).is_none_or(|(size, time_at)| time_at + 8 <= size));
    if let Some(record::Record::Sample { raw, .. }) = record::parse(bytes) {
        assert!(raw.len() < bytes.len());
    }
    let register = Fetch::Register("ax");
    let number =
        |index| Number { word: register.clone(), index, shift: 0, size: 2, style: Style::Signed };
    let action = |group| Action {
        row: 0,
        step: Step::Begin,
        pairing: Pairing::Thread,
        group: Some(group),
        return_address: None,
    };
    let text = Value::Text { pointer: register.clone(), length: Some(number(None)) };
    let actions = [text, Value::Number(number(Some((register.clone(), 8))))].map(action);
    Layout::new([&actions[..]].into_iter()).decode(bytes, 0, 0, |hit| match hit.argument {
        Some(Reading::Number(value, _)) => assert!(i16::try_from(value as i64).is_ok()),
        Some(Reading::Text { bytes: text, .. }) => assert!(text.len() <= bytes.len()),
        _ => {}
    });
}

/// A target's arena. Each three bytes set a word to a position, a small number or a huge one.
pub fn arenas(bytes: &[u8]) {
    let mut words = vec![0; arena::FIRST_BLOCK + 1024];
    words[arena::CHAINS] = arena::FIRST_BLOCK as u64;
    for &[place, kind, value] in bytes.as_chunks().0 {
        let at =
            if kind & 4 == 0 { arena::FIRST_BLOCK } else { arena::OPEN - 128 } + usize::from(place);
        let value = u64::from(value);
        words[at] =
            [arena::FIRST_BLOCK as u64 + value, value, !value, value << 56][usize::from(kind & 3)];
    }
    let (mut harvest, places) = Harvest::read(&words, 2, 0);
    harvest.merge(&harvest.clone());
    assert!(
        places
            .extremes
            .iter()
            .chain(places.ignore_flags.iter().map(|(_, at)| at))
            .all(|at| *at < words.len())
    );
    for times in
        harvest.functions.values().map(|recorded| recorded.since(&Recorded::default()).completed)
    {
        assert!(times.min() <= times.percentile(50.0) && times.percentile(50.0) <= times.max());
    }
}

/// Any order of events. Each beginning is counted exactly once.
pub fn pairing(bytes: &[u8]) {
    let mut calls =
        Calls::new(vec![RowRules { is_future: true, sees_every_return: true }], Some(By::Thread));
    let mut begun = 0;
    for (time, &[who, what]) in (0..).zip(bytes.as_chunks().0) {
        let task = Task { pid: u32::from(who & 1), tid: u32::from(who & 7) };
        let ids = [
            CallId::Thread,
            CallId::Nested,
            CallId::Key(1),
            CallId::Frame { stack: 0, position: u64::from(who >> 7) },
        ];
        let (call, return_address) =
            (ids[usize::from(who >> 3 & 3)], Some(u64::from(who >> 5 & 3)));
        let hit = |step| {
            EventKind::Hit(Hit { row: 0, step, call, cpu: 0, argument: None, return_address })
        };
        let steps =
            [Step::Begin, Step::Begin, Step::End, Step::Unwind, Step::Suspend, Step::Resume]
                .map(hit);
        let others = [
            EventKind::Exited,
            EventKind::Executed(b"x"),
            EventKind::Started { parent: Task::default() },
            EventKind::Gap,
        ];
        let choice = usize::from(what) % (steps.len() + others.len());
        calls.accept(&Event { time, task, kind: [&steps[..], &others].concat()[choice] });
        begun += u64::from(choice < 2);
    }
    calls.close(bytes.len() as u64, |_| true);
    let tallies = calls.ledger.rows[0].groups.iter().map(|group| &group.tally);
    assert_eq!(
        tallies
            .map(|tally| tally.completed.count() + tally.unwound + tally.unfinished)
            .sum::<u64>()
            + calls.forgotten,
        begun
    );
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn binary_input(bytes in prop::collection::vec(prop_oneof![0..12_u8, Just(0), any::<u8>()], 0..700)) {
            [super::records, super::arenas, super::pairing].iter().for_each(|property| property(&bytes));
        }

        #[test]
        fn textual_input(text in r"(ID: | site;|offset:|arg|:str|ms|_ZN|17h| as |impl |::|[\n:,;<>()\[\]*?@.a-c0-9é]){0,20}") {
            [super::specs, super::formats].iter().for_each(|property| property(text.as_bytes()));
        }
    }
}
