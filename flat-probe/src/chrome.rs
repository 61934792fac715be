//! A trace in Chrome's Trace Event format, which Perfetto opens.

use crate::output::json_line;
use crate::trace::finished;
use anyhow::Result;
use flat_latency::causes::Stretch;
use flat_latency::trace::{Batch, Entry, State};
use serde_json::{Map, Value, json};
use std::collections::HashMap;

/// Writes one document over many batches. Readers accept one that a killed run left open.
#[derive(Default)]
pub struct Timeline {
    /// The name that each track has been given.
    named: HashMap<(u32, u32), String>,
    events: u64,
}

impl Timeline {
    pub fn draw(&mut self, batch: &Batch, is_last: bool) -> Result<String> {
        let mut out = String::new();
        for entry in finished(batch) {
            for event in self.events_of(entry) {
                out += if self.events == 0 { "{\"traceEvents\":[\n" } else { ",\n" };
                out += json_line(&event)?.trim_end();
                self.events += 1;
            }
        }
        if is_last {
            out += if self.events == 0 { "{\"traceEvents\":[" } else { "\n" };
            let about = json!({ "flat": batch.coverage.header, "files": batch.coverage.files });
            out += &format!(
                "],\"displayTimeUnit\":\"ns\",\"otherData\":{}}}\n",
                json_line(&about)?.trim_end()
            );
        }
        Ok(out)
    }

    fn events_of(&mut self, entry: &Entry) -> Vec<Value> {
        // Every CPU's idle task has the id 0, and calls on one track must nest.
        let (pid, tid) =
            (entry.pid, if entry.tid == 0 { i32::MAX as u32 - entry.cpu } else { entry.tid });
        let mut events = Vec::new();
        if let Some(name) =
            entry.thread.as_ref().filter(|name| self.named.get(&(pid, tid)) != Some(name))
        {
            self.named.insert((pid, tid), name.clone());
            let kinds =
                std::iter::once("thread_name").chain((pid == tid).then_some("process_name"));
            events.extend(kinds.map(|kind| json!({ "name": kind, "ph": "M", "pid": pid, "tid": tid, "args": { "name": name } })));
        }
        let event = |phase: &str, at_ns: u64, key: &str, value: Value| json!({ "name": &*entry.name, "cat": entry.kind, "ph": phase, "ts": microseconds(at_ns), "pid": pid, "tid": tid, key: value, "args": arguments(entry) });
        match entry.duration_ns {
            None => events.push(event("i", entry.at_ns, "s", "t".into())),
            // It overlaps its thread's other calls, so it gets a track of its own.
            Some(length) if entry.is_async => {
                let id = json!({ "local": format!("{:#x}", self.events) });
                events.extend([
                    event("b", entry.at_ns, "id2", id.clone()),
                    event("e", entry.at_ns + length, "id2", id),
                ]);
            }
            Some(length) => {
                events.push(event("X", entry.at_ns, "dur", microseconds(length).into()))
            }
        }
        if let Some(explanation) = &entry.explain {
            let track = json!({ "local": format!("{:#x}.explain", self.events) });
            let slice = |phase: &str, name: &str, category: &str, offset: u64| json!({ "name": name, "cat": "explain", "ph": phase, "ts": microseconds(entry.at_ns + offset), "pid": pid, "tid": tid, "id2": track, "args": { "flat.part": category } });
            let title = format!("why {}", entry.name);
            events.push(slice("b", &title, "call", 0));
            for stretch in &explanation.timeline {
                let layers = layers_of(stretch);
                let (start, end) = (stretch.offset_ns, stretch.offset_ns + stretch.duration_ns);
                events.extend(layers.iter().map(|(name, part)| slice("b", name, part, start)));
                events.extend(layers.iter().rev().map(|(name, part)| slice("e", name, part, end)));
            }
            events.push(slice("e", &title, "call", entry.duration_ns.unwrap_or(0)));
        }
        events
    }
}

/// The state of a stretch, and below that its stack from the outermost function in.
fn layers_of(stretch: &Stretch) -> Vec<(String, &'static str)> {
    let wait = stretch.wait.as_ref().map(|wait| format!(": {wait}")).unwrap_or_default();
    let functions = stretch.functions.iter().rev().map(|function| (function.clone(), "function"));
    std::iter::once((format!("{}{wait}", stretch.state), "state")).chain(functions).collect()
}

fn microseconds(nanos: u64) -> f64 {
    nanos as f64 / 1000.0
}

fn arguments(entry: &Entry) -> Map<String, Value> {
    let facts = [
        (!matches!(entry.state, State::Completed | State::Instant))
            .then(|| ("state", json!(entry.state))),
        entry.interrupt.as_ref().map(|context| ("interrupt", json!(context))),
        entry.polls.map(|polls| ("polls", json!(polls))),
        entry.group.as_ref().map(|group| ("group", json!(group))),
        (entry.omitted_calls > 0).then(|| ("omitted_calls", json!(entry.omitted_calls))),
        entry.explain.as_ref().map(|explanation| {
            ("causes", explanation.causes.causes.iter().map(|it| &*it.summary).collect())
        }),
        (!entry.stack.is_empty()).then(|| ("stack", json!(entry.stack))),
    ];
    let own = entry.args.iter().map(|(name, value)| (name.clone(), json!(value)));
    own.chain(facts.into_iter().flatten().map(|(name, value)| (format!("flat.{name}"), value)))
        .collect()
}
