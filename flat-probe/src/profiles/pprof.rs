//! Writes the messages of pprof's `profile.proto`. Its tools take them uncompressed too.

use super::Times;
use crate::text::Safe;
use flat_latency::causes::Frame;
use prost::Message;
use std::collections::HashMap;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    /// All text is an index into these, of which the first is empty.
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// The innermost comes first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    number: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

#[derive(Default)]
struct Builder<'a> {
    profile: Profile,
    strings: HashMap<&'a str, i64>,
    locations: HashMap<&'a Frame, u64>,
}

impl<'a> Builder<'a> {
    fn string(&mut self, text: &'a str) -> i64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.profile.strings.push(Safe(text).to_string());
            self.profile.strings.len() as i64 - 1
        })
    }

    /// Each location has a function of its own. Readers join those of one name.
    fn location(&mut self, frame: &'a Frame) -> u64 {
        if let Some(id) = self.locations.get(frame) {
            return *id;
        }
        let id = self.profile.locations.len() as u64 + 1;
        let (name, file) =
            (self.string(&frame.function), self.string(frame.file.as_deref().unwrap_or_default()));
        self.profile.functions.push(Function { id, name, file });
        let line = Line { function: id, number: frame.line.unwrap_or(0).into() };
        self.profile.locations.push(Location { id, lines: vec![line] });
        self.locations.insert(frame, id);
        id
    }
}

pub fn encode(stacks: &HashMap<Vec<Frame>, Times>) -> Vec<u8> {
    let mut builder = Builder::default();
    let [_, slow, typical, unit] =
        ["", "slow", "typical", "nanoseconds"].map(|text| builder.string(text));
    builder.profile.sample_types = [slow, typical].map(|name| ValueType { name, unit }).into();
    builder.profile.default_sample_type = slow;
    for (frames, times) in stacks {
        let locations = frames.iter().rev().map(|frame| builder.location(frame)).collect();
        let values = [times.slow, times.typical].map(|nanos| nanos.try_into().unwrap_or(i64::MAX));
        builder.profile.samples.push(Sample { locations, values: values.into() });
    }
    builder.profile.encode_to_vec()
}
