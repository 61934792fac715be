//! What an empty function measures under a program.

use super::nodes::Nodes;
use super::tasks::Tasks;
use crate::engine::recorder::Mode;
use crate::engine::recorder::program::{Geometry, Program};
use crate::engine::recorder::snapshot::ArenaParser;
use flat::__private::Histogram;
use flat_recorder::script::layout::{record, ring};

/// `words` are an arena in which one thread has called the one function of `program`.
pub(in crate::engine) fn floor_of(words: &[u64], program: &Program, geometry: &Geometry) -> u64 {
    if program.mode != Mode::Events {
        let mut parser = ArenaParser::new(words, 0..0, program.settings.shards);
        let nodes = Nodes::default().read(&mut parser, program, &mut Tasks::new());
        return nodes.and_then(|nodes| Some(nodes.first()?.totals.median())).unwrap_or(0);
    }
    let mut times = Vec::new();
    for index in 0..geometry.rings {
        let used = words[geometry.ring_header(index) + ring::HEAD] as usize;
        let records = words[geometry.ring(index)..][..used].chunks_exact(record::VALUES);
        times.extend(records.map(|record| record[record::TIME]));
    }
    times.sort_unstable();
    let mut lengths = Histogram::default();
    for [start, end] in times.as_chunks().0 {
        lengths.record(program.settings.clock.nanos(end - start));
    }
    lengths.percentile(50.0)
}
