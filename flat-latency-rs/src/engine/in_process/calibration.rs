//! What the recorder itself measures and costs, found by running it here.

use crate::engine::recorder::RecorderOverhead;
use crate::engine::recorder::program::{Geometry, Program};
use crate::engine::recorder::reader::floor_of;
use crate::engine::recorder::settings::Settings;
use crate::engine::recorder::snapshot::ArenaSnapshot;
use crate::model::kind::Kind;
use crate::os::clock::monotonic_nanos;
use crate::plan::PlannedProbe;
use flat::__private::{Histogram, Outcome};
use flat_recorder::control::Control;
use flat_recorder::functions::{Function, PositionCache};
use flat_recorder::host::Host;
use flat_recorder::layout::{arena, control, slot};
use flat_recorder::script::{self, layout::kind, nodes::Key, value::Value};
use flat_recorder::timing::Timing;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BATCHES: usize = 15;
const CALLS_IN_BATCH: u64 = 200;

/// One run, in this program's own memory.
#[derive(Clone, Copy)]
struct LocalHost<'a> {
    control: Control<'a>,
    arena: &'a [AtomicU64],
}

impl<'a> Host<'a> for LocalHost<'a> {
    fn control(self) -> Control<'a> {
        self.control
    }

    fn arena(self, _: usize) -> Option<&'a [AtomicU64]> {
        Some(self.arena)
    }

    fn monotonic(self) -> u64 {
        monotonic_nanos()
    }

    fn thread_id(self) -> u32 {
        1
    }

    fn bind(self, program: script::Program, function: &impl Function) -> Option<usize> {
        let owner =
            program.find(Key::new(0, Value::text(function.path().as_bytes(), kind::FUNCTION)))?;
        program.intern(Key::new(owner, Value::text(&[], kind::BINDING)), drop)
    }
}

struct EmptyFunction(PositionCache);

impl Function for EmptyFunction {
    fn stem(&self) -> &str {
        "empty"
    }

    fn path(&self) -> &str {
        "empty"
    }

    fn argument_names(&self) -> &str {
        ""
    }

    fn flags(&self) -> u64 {
        0
    }

    fn positions(&self) -> &PositionCache {
        &self.0
    }
}

/// A recorder that has a program is measured with one like it.
pub(super) fn calibrate(settings: &Settings, program: Option<&Program>) -> RecorderOverhead {
    let probe = PlannedProbe::without_file("empty".into(), Kind::Probe);
    let program = program.and_then(|program| program.for_calibration(&probe).ok());
    let trial = program
        .and_then(|program| Some((Geometry::within(&program, arena::STANDING_WORDS)?, program)));
    let (mut words, end) = match &trial {
        Some((geometry, program)) => (program.image(geometry), geometry.reserved.end),
        None => (settings.header().to_vec(), arena::FIRST_BLOCK),
    };
    words.resize(end + arena::FIRST_BLOCK, 0);
    let words = Vec::from_iter(words.into_iter().map(AtomicU64::new));
    let block = std::array::from_fn(|_| AtomicU64::new(0));
    let control = Control(&block);
    block[control::CLOCK].store(settings.clock.which, Relaxed);
    control.slot(0, slot::EPOCH).store(1, Relaxed);
    control.slot(0, slot::RUN).store(settings.run, Relaxed);
    control.slot(0, slot::FLAGS).store(settings.flags, Relaxed);
    control.set_enabled(0, true);

    let (host, function) =
        (LocalHost { control, arena: &words }, EmptyFunction(PositionCache::new()));
    let mut costs = Histogram::default();
    for _ in 0..BATCHES {
        let start = host.now();
        for _ in 0..CALLS_IN_BATCH {
            let mut timing = Timing::new(1);
            timing.begin(host, control.enabled_runs(), &function, ());
            std::hint::black_box(&mut timing).end(host, false, Outcome::Completed, ());
        }
        costs.record(settings.clock.nanos(host.now().saturating_sub(start)) / CALLS_IN_BATCH);
    }

    let words = Vec::from_iter(words.into_iter().map(AtomicU64::into_inner));
    let cost = costs.percentile(50.0);
    let floor = match &trial {
        Some((geometry, program)) => floor_of(&words, program, geometry),
        None => {
            let (snapshot, _) = ArenaSnapshot::read(&words, settings.shards, 0);
            snapshot.functions.into_values().next().unwrap_or_default().median()
        }
    };
    RecorderOverhead { floor, cost }
}
