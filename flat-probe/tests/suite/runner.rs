//! Runs the tests as Rust's own harness does, except that a test can decide to skip.

use libtest_mimic::{Arguments, Completion, Trial};
use std::cell::RefCell;
use std::io::Write;
use std::panic;
use std::process::ExitCode;
use std::time::Instant;

/// What `#[harness::test]` registers.
pub struct Test {
    pub path: &'static str,
    pub run: fn(),
    pub is_slow: bool,
}

inventory::collect!(Test);

struct Skipped(String);

thread_local! {
    /// While a test runs on this thread, the message of its latest panic. The test may catch that.
    static LATEST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// A test's panic is shown with its name if it fails. Those of other threads are shown at once.
fn hold_back_panics() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        LATEST_PANIC.with_borrow_mut(|latest| match latest {
            Some(latest) => *latest = panic.to_string(),
            None => usual(panic),
        })
    }));
}

/// Ends the present test, which is then reported as ignored.
pub fn skip(reason: &str) -> ! {
    panic::resume_unwind(Box::new(Skipped(reason.into())))
}

/// The options whose values are not filters.
const WITH_VALUES: [&str; 6] =
    ["--skip", "--test-threads", "--color", "--format", "--logfile", "-Z"];

pub fn main() -> ExitCode {
    // Rust's harness takes any number of filters, and `libtest_mimic` only one.
    let (mut words, mut filters) = (Vec::<String>::new(), Vec::new());
    for word in std::env::args() {
        let is_value = words.last().is_none_or(|last| WITH_VALUES.contains(&last.as_str()));
        if is_value || word.starts_with('-') {
            words.push(word);
        } else {
            filters.push(word);
        }
    }
    let arguments = Arguments::from_iter(words);
    let is_wanted = |trial: &Trial| {
        let names_it = |filter: &String| {
            if arguments.exact { trial.name() == filter } else { trial.name().contains(filter) }
        };
        filters.is_empty() || filters.iter().any(names_it)
    };
    let mut trials = Vec::from_iter(inventory::iter::<Test>().map(trial).filter(is_wanted));
    trials.sort_by(|one, other| one.name().cmp(other.name()));
    hold_back_panics();
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn trial(test: &'static Test) -> Trial {
    let name = test.path.trim_start_matches("suite::");
    let run = move || {
        let start = Instant::now();
        LATEST_PANIC.set(Some("a thread of the test panicked".into()));
        let outcome = panic::catch_unwind(test.run);
        let message = LATEST_PANIC.take().unwrap_or_default();
        note_duration(name, start);
        match outcome.map_err(|payload| payload.downcast::<Skipped>()) {
            Ok(()) => Ok(Completion::Completed),
            Err(Ok(skipped)) => Ok(Completion::ignored_with(skipped.0)),
            Err(Err(_)) => Err(message.into()),
        }
    };
    Trial::ignorable_test(name, run).with_ignored_flag(test.is_slow)
}

/// With `FLAT_TEST_TIMES=FILE`, each test appends its seconds and its name to that file.
fn note_duration(name: &str, start: Instant) {
    if let Some(path) = std::env::var_os("FLAT_TEST_TIMES") {
        let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
        let line = format!("{:.1} {name}\n", start.elapsed().as_secs_f64());
        file.write_all(line.as_bytes()).unwrap();
    }
}
