//! Warnings that take too long to find before a run begins.

use crate::model::warning::{Warning, WarningCode};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// For how long the last report waits for them.
const PATIENCE: Duration = Duration::from_secs(5);

/// A thread that is looking for them. Every clone stands for the same one.
#[derive(Clone, Debug, Default)]
pub(crate) struct LateWarnings(Option<Arc<Mutex<Receiver<Vec<Warning>>>>>);

impl LateWarnings {
    pub fn search(search: impl FnOnce() -> Vec<Warning> + Send + 'static) -> Self {
        let (sender, receiver) = channel();
        let thread = std::thread::Builder::new().name("flat-dwarf".into());
        Self(
            thread
                .spawn(move || sender.send(search()))
                .ok()
                .map(|_| Arc::new(Mutex::new(receiver))),
        )
    }

    /// Returns them once, as soon as they have been found.
    pub fn take(&self, is_last_chance: bool) -> Vec<Warning> {
        let Some(receiver) = &self.0 else { return Vec::new() };
        let receiver = receiver.lock().unwrap_or_else(PoisonError::into_inner);
        match receiver.recv_timeout(if is_last_chance { PATIENCE } else { Duration::ZERO }) {
            Err(RecvTimeoutError::Timeout) if is_last_chance => {
                vec![Warning::new(
                    WarningCode::Inlined,
                    "the search of the debug information did not end in time, so these functions may also be inlined, and such calls are not timed: measure for longer",
                )]
            }
            found => found.unwrap_or_default(),
        }
    }
}
