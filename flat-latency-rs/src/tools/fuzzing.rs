//! Properties that hold for any bytes. `fuzz/` explores them, and the tests run them on seeded input.

use crate::analysis::{CallMatcher, Latencies, ProbeRules};
use crate::engine::perf::sampler::fields::Unknown;
use crate::engine::perf::sampler::layout::Layout;
use crate::engine::perf::sampler::record::{self, Sample};
use crate::engine::recorder::snapshot::{ArenaSnapshot, FunctionTotals};
use crate::model::cpu_list::parse_cpus;
use crate::model::event::{
    CallId, Event, EventKind, Hit, InterruptLevel, Moment, Reading, Style, Task,
};
use crate::model::statement::without_literals;
use crate::model::step::Step;
use crate::os::kernel::{Format, Storage};
use crate::os::sys::perf::Shape;
use crate::plan::{Action, Fetch, Number, Operand, Pairing};
use crate::spec::pattern::Pattern;
use crate::spec::{Arg, By, Filter, Point, Probe, parse_duration};
use crate::symbols::binaries::{self, Binary};
use crate::symbols::decode::{Code, Spills};
use crate::symbols::name::Name;
use flat::__private::{declared_rust_path, matches, names_function};
use flat_recorder::layout::arena;
use flat_symbols::{Request, Root, Step as PathStep, SymbolSource, Value};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::io::Write;

/// What is typed, and the names that it is matched against.
pub fn specs(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (typed, symbol) = text.split_once('\n').unwrap_or((&text, ""));
    for probe in [
        Probe::uprobe,
        Probe::annotated,
        Probe::sdt,
        Probe::span,
        Probe::kprobe,
        Probe::syscall,
        Probe::tracepoint,
    ]
    .into_iter()
    .filter_map(|parse| parse(typed).ok())
    {
        assert!(probe.file.is_none_or(|file| !file.is_empty() && typed.starts_with(&file)));
    }
    if let Ok(argument) = typed.parse::<Arg>() {
        assert_eq!(argument.to_string().parse::<Arg>().ok(), Some(argument));
    }
    assert!(typed.parse::<Filter>().ok().is_none_or(|filter| typed.ends_with(&filter.value)));
    assert!(Point::parse_list(typed).ok().is_none_or(|points| points.len() <= typed.len()));
    assert!(parse_cpus(typed).ok().is_none_or(|cpus| cpus.is_sorted() && !cpus.is_empty()));
    assert!(parse_duration(typed).is_err() || typed.contains(|digit: char| digit.is_ascii_digit()));
    let path = Name::demangle(symbol).path;
    assert!(names_function(&path, &path) && matches("*", &declared_rust_path(symbol)));
    assert!(!matches(typed, &path) || Pattern::new(typed).names_annotated(&path, ""));
}

/// A trace event's description.
pub fn formats(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for field in Format::parse(&text).iter().flat_map(|format| &format.fields) {
        assert!(text.contains(&field.name) && text.contains(&field.offset.to_string()));
    }
}

/// A statement of a target's.
pub fn statements(bytes: &[u8]) {
    assert!(without_literals(bytes).len() <= bytes.len());
}

/// A program, with its DWARF and Go's table. Its corpus should start from real ones.
pub fn debug_info(bytes: &[u8]) {
    let mut file = File::from(memfd_create("program", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    let Ok(binary) = Binary::new(file, "program".into(), binaries::Root::Ours) else { return };
    let _ = binary.read_further_names();
    let code = Code::new(&binary);
    let Ok(Some(info)) = code.debug_info() else { return };
    let _ = info.inlinings(|_| true, &[], u64::MAX);
    let paths = [vec![], vec![PathStep::Index(1)], vec![PathStep::Field("next".into())]];
    for function in code.functions().unwrap_or_default().iter().take(50) {
        let _ = (info.line_at(function.address), info.signature_at(function.address));
        let spills = Spills::of(&code, function.address);
        for (index, path) in (0..3).flat_map(|index| paths.iter().map(move |path| (index, path))) {
            let request =
                Request::new(Root::Register(index), path, [None, Some(true), Some(false)][index]);
            if let Ok(Some(Value::Number(bits, _))) =
                info.argument(function.address, request, &spills)
            {
                assert!(bits.width > 0 && bits.shift + bits.width <= 64);
            }
        }
    }
}

/// A record of a ring, and the raw data of a sample.
pub fn records(bytes: &[u8]) {
    assert!(record::measure(bytes).is_none_or(|(size, time_at)| time_at + 8 <= size));
    if let Some(record::Record::Sample { body, .. }) = record::parse(bytes) {
        assert!(body.len() < bytes.len());
    }
    assert!(
        record::mapping(bytes).is_none_or(|mapping| mapping.path.as_os_str().len() < bytes.len())
    );
    let shape = Shape {
        period: true,
        counters: true,
        kernel_stack: true,
        user_chain: true,
        raw: true,
        registers: true,
        stack_bytes: 8,
    };
    if let Some(Sample { raw, stack, .. }) = Sample::parse(bytes, &shape) {
        assert!(raw.len() + stack.user.len() + 8 * stack.chain.len() < bytes.len());
    }
    let register = Fetch::Register(crate::model::register::Register::General(0));
    let number = |index| Number { index, ..Number::new(register.clone(), 2, Style::Signed) };
    let action = |group| {
        let mut action = Action::new(0, Step::Begin, Pairing::Thread);
        action.arguments.group = Some(group);
        action
    };
    let text = Operand::Text { pointer: register.clone(), length: Some(number(None)) };
    let array = Operand::Array { offset: 8, size: 4, storage: Storage::Relative, is_text: true };
    let actions = [text, array, Operand::Number(number(Some((register.clone(), 8))))].map(action);
    let sample = Sample { counters: &[], raw: bytes, stack: crate::model::event::Stack::NONE };
    Layout::new([&actions[..]].into_iter(), bytes.len().is_multiple_of(2)).decode(
        0,
        &sample,
        0,
        InterruptLevel::Task,
        &Unknown,
        |hit| match hit.argument {
            Some(Reading::Number(value, _)) => assert!(i16::try_from(value as i64).is_ok()),
            Some(Reading::Text { bytes: text, .. }) => assert!(text.len() <= bytes.len()),
            _ => {}
        },
    );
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
    let (mut snapshot, places) = ArenaSnapshot::read(&words, 2, 0);
    snapshot.merge(&snapshot.clone());
    assert!(
        places
            .extremes
            .iter()
            .chain(places.ignore_flags.iter().map(|(_, at)| at))
            .all(|at| *at < words.len())
    );
    for times in snapshot
        .functions
        .values()
        .map(|recorded| recorded.since(&FunctionTotals::default()).completed)
    {
        assert!(times.min() <= times.percentile(50.0) && times.percentile(50.0) <= times.max());
    }
}

/// Any order of events. Each beginning is counted exactly once.
pub fn pairing(bytes: &[u8]) {
    let rules = [ProbeRules {
        is_future: true,
        sees_every_return: true,
        is_plain_function: true,
        ..ProbeRules::default()
    }];
    let mut calls = CallMatcher::new(rules.into(), Latencies::new(&rules, Some(By::Thread), None));
    let mut begun = 0;
    for (time, &[who, what]) in (0..).zip(bytes.as_chunks().0) {
        let task = Task { pid: u32::from(who & 1), tid: u32::from(who & 7) };
        let ids = [
            CallId::Thread,
            CallId::Nested,
            if who & 2 == 0 { CallId::Key(1) } else { CallId::MachineKey(1) },
            CallId::Frame { stack: 0, position: u64::from(who >> 7) },
        ];
        let (call, return_address) =
            (ids[usize::from(who >> 3 & 3)], Some(u64::from(who >> 5 & 3)));
        let hit = |step| EventKind::Hit(Hit { return_address, ..Hit::new(0, step, call) });
        let steps = [
            Step::Begin,
            Step::Begin,
            Step::End,
            Step::Unwind,
            Step::Suspend,
            Step::Resume,
            Step::Throw,
            Step::Catch,
        ]
        .map(hit);
        let others = [
            EventKind::Exited,
            EventKind::Executed(b"x"),
            EventKind::Started { parent: Task::default() },
            EventKind::Gap,
        ];
        let choice = usize::from(what) % (steps.len() + others.len());
        calls.accept(&Event {
            at: Moment { time, task, cpu: 0 },
            kind: [&steps[..], &others].concat()[choice],
        });
        begun += u64::from(choice < 2);
    }
    calls.close(bytes.len() as u64, |_| true);
    let tally = calls.analysis.aggregator.probes[0].merged();
    assert_eq!(tally.completed.count() + tally.unwound + tally.unfinished + calls.forgotten, begun);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use std::sync::LazyLock;

    /// A small program with DWARF.
    static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let script = "echo 'struct node { struct node *next; int bits : 3; }; enum side { LEFT };
            static inline __attribute__((always_inline)) int bits_of(struct node *node) { return node->bits; }
            int _start(struct node *node, char *text, enum side side) { return bits_of(node) + *text + side; }' |
            gcc -g -nostdlib -static -Wl,-n -x c - -o $0";
        let file = tempfile::NamedTempFile::new().unwrap();
        let status =
            std::process::Command::new("sh").args(["-c", script]).arg(file.path()).status();
        assert!(status.unwrap().success());
        std::fs::read(file.path()).unwrap()
    });

    proptest! {
        #[test]
        fn damaged_programs(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..12)) {
            let mut bytes = PROGRAM.clone();
            for (place, byte) in changes {
                *place.get_mut(&mut bytes) = byte;
            }
            super::debug_info(&bytes);
        }

        #[test]
        fn binary_input(bytes in prop::collection::vec(prop_oneof![0..12_u8, Just(0), any::<u8>()], 0..700)) {
            for property in [super::records, super::arenas, super::pairing].iter() { property(&bytes); }
        }

        #[test]
        fn textual_input(text in r"(ID: |field:| site;|offset:|size:1;signed:0;|=|-|arg|:str|ms|_ZN|17h| as |impl |::|->|:sql|in |/\*|[\n:,;<>()\[\]*?@.a-e0-9é+'$\\-]){0,20}") {
            for property in [super::specs, super::formats, super::statements].iter() { property(text.as_bytes()); }
        }
    }
}
