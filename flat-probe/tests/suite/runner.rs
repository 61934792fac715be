//! Runs the tests as Rust's own harness does, except that a test can decide to skip.

use libtest_mimic::{Arguments, Completion, Trial};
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

/// Ends the present test, which is then reported as ignored.
pub fn skip(reason: &str) -> ! {
    panic::resume_unwind(Box::new(Skipped(reason.into())))
}

pub fn main() -> ExitCode {
    let mut trials = Vec::from_iter(inventory::iter::<Test>().map(trial));
    trials.sort_by(|one, other| one.name().cmp(other.name()));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trial(test: &'static Test) -> Trial {
    let name = test.path.trim_start_matches("suite::");
    let run = move || {
        let start = Instant::now();
        let outcome = panic::catch_unwind(test.run);
        note_duration(name, start);
        match outcome.map_err(|payload| payload.downcast::<Skipped>()) {
            Ok(()) => Ok(Completion::Completed),
            Err(Ok(skipped)) => Ok(Completion::ignored_with(skipped.0)),
            Err(Err(failure)) => panic::resume_unwind(failure),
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
