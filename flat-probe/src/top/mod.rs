//! The `top` view: the same figures as `latency`, live. It ends with the whole run's report.

mod board;
mod screen;

use crate::args::{self, Streams};
use crate::latency::{self, Results};
use crate::output::Output;
use crate::run::{self, Progress};
use anyhow::{Result, bail};
use board::Board;
pub use board::{Key, Line};
use screen::Screen;
use std::io::{self, IsTerminal};
use std::time::Duration;

const USUAL_INTERVAL: Duration = Duration::from_secs(1);

/// Where the board is shown, and where its keys come from.
pub trait Terminal {
    /// The next key that is waiting.
    fn key(&mut self) -> io::Result<Option<Key>>;

    /// `draw` is given the columns and the rows.
    fn show(&mut self, draw: impl FnOnce([usize; 2]) -> Vec<Line>) -> io::Result<()>;
}

pub fn run(arguments: &args::Timing) -> Result<u8> {
    if !std::io::stdout().is_terminal() {
        bail!(flat_latency::Error::Usage(
            "top needs a terminal: for a file or a pipe, use `latency -i 1`".into()
        ));
    }
    run_on(arguments, Screen::take)
}

/// `take_terminal` is called once the probes are attached, so that an error is shown as usual.
pub fn run_on<T: Terminal>(
    arguments: &args::Timing,
    take_terminal: impl Fn() -> Result<T>,
) -> Result<u8> {
    let mut results =
        Results::new(Output::open(&arguments.run.output)?, &arguments.budgets, &arguments.buckets);
    let (mut board, mut screen) = (Board::new(arguments.buckets.scale()), None);
    let interval = arguments.run.interval.or(Some(USUAL_INTERVAL));
    let code = run::follow(
        latency::options(arguments),
        &arguments.run,
        interval,
        Streams::OffTerminal,
        |progress| {
            let mut has_changed = screen.is_none();
            match progress {
                Progress::Tick => {}
                Progress::Interval(report) => {
                    results.series.add(report);
                    board.add(report);
                    has_changed = true;
                }
                Progress::Last(report) => {
                    screen = None;
                    results.series.add(report);
                    return results.conclude(None).map(|()| false);
                }
            }
            let screen = match &mut screen {
                Some(screen) => screen,
                None => screen.insert(take_terminal()?),
            };
            // A terminal that has gone ends the run as `q` does, so that its report is not lost.
            while let Some(key) = screen.key().unwrap_or(Some(Key::Quit)) {
                if !board.press(key) {
                    return Ok(false);
                }
                has_changed = true;
            }
            Ok(!has_changed || screen.show(|size| board.draw(results.series.total(), size)).is_ok())
        },
    );
    drop(screen);
    results.finish(code?)
}
