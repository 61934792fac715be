//! The stacks that `why` has found, in the formats of other tools.

mod pprof;

use crate::args;
use crate::output::{Sink, is_same_file};
use crate::text::Safe;
use anyhow::{Result, bail};
use flat_latency::causes::{Frame, Profile, ProfiledStack};
use flat_latency::explain::Reason;
use flat_latency::{Error, Report};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

/// Over many intervals, further stacks are added to their probes alone.
const MAX_STACKS: usize = 100_000;

/// The time that slow calls, and as many typical ones, have spent in a stack.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub slow: u64,
    pub typical: u64,
}

impl Times {
    pub fn add(&mut self, other: Self) {
        self.slow = self.slow.saturating_add(other.slow);
        self.typical = self.typical.saturating_add(other.typical);
    }
}

/// Each stack begins with the probe, and ends with what it waits for as if that were a function.
pub fn stacks_of<'a>(
    probe: &'a str,
    profile: &'a Profile,
) -> impl Iterator<Item = (Vec<Frame>, Times)> {
    profile.stacks.iter().map(move |stack| {
        let known = stack.frames.iter().rev().filter_map(|index| profile.frames.get(*index));
        let mut frames = Vec::from_iter(known.cloned());
        if frames.first().is_none_or(|outermost| outermost.function != probe) {
            frames.insert(0, named(probe.into()));
        }
        frames.extend(state_of(stack).map(named));
        (frames, Times { slow: stack.slow_ns, typical: stack.typical_ns })
    })
}

fn state_of(stack: &ProfiledStack) -> Option<String> {
    match (stack.state, &stack.wait) {
        (Reason::Running, None) => None,
        (Reason::Running, Some(work)) => Some(format!("[{work}]")),
        (state, None) => Some(format!("[{state}]")),
        (state, Some(wait)) => Some(format!("[{state}: {wait}]")),
    }
}

fn named(function: String) -> Frame {
    let mut frame = Frame::default();
    frame.function = function;
    frame
}

pub struct Profiles {
    folded: Option<Sink>,
    pprof: Option<Sink>,
    /// The outermost frame comes first.
    stacks: HashMap<Vec<Frame>, Times>,
    has_any: bool,
}

impl Profiles {
    /// Fails now, rather than after the run, if a file cannot be written or is needed for something else.
    pub fn open(
        arguments: &args::Profiles,
        output: &args::Output,
        inputs: &[PathBuf],
    ) -> Result<Self> {
        let mut taken = Vec::from_iter(output.output.iter().chain(&output.html).chain(inputs));
        for path in arguments.folded.iter().chain(&arguments.pprof) {
            if taken.iter().any(|other| is_same_file(other, path)) {
                bail!(Error::Usage(format!(
                    "{} is named twice: give the stacks another file",
                    path.display()
                )));
            }
            taken.push(path);
        }
        let open =
            |path: &Option<PathBuf>| path.as_deref().map(|path| Sink::open(Some(path))).transpose();
        Ok(Self {
            folded: open(&arguments.folded)?,
            pprof: open(&arguments.pprof)?,
            stacks: HashMap::new(),
            has_any: false,
        })
    }

    fn is_wanted(&self) -> bool {
        self.folded.is_some() || self.pprof.is_some()
    }

    pub fn add(&mut self, report: &Report) {
        let is_wanted = self.is_wanted();
        for probe in report.probes.iter().filter(|_| is_wanted) {
            let Some(why) = probe.explain.as_ref().and_then(|it| it.why.as_ref()) else { continue };
            self.has_any = true;
            for (mut frames, times) in stacks_of(&probe.name, &why.profile) {
                if self.stacks.len() >= MAX_STACKS && !self.stacks.contains_key(&frames) {
                    frames.truncate(1);
                }
                self.stacks.entry(frames).or_default().add(times);
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        if self.is_wanted() && !self.has_any {
            bail!(
                "there are no stacks to write: they come from `flat-probe why`, once a call has ended"
            );
        }
        if let Some(mut sink) = self.folded {
            sink.write(&folded(&self.stacks))?;
        }
        self.pprof.map_or(Ok(()), |mut sink| sink.write_binary(&pprof::encode(&self.stacks)))
    }
}

/// Each line is `slow` or `typical`, the functions, and the nanoseconds.
fn folded(stacks: &HashMap<Vec<Frame>, Times>) -> String {
    let mut lines = BTreeMap::<String, u64>::new();
    for (frames, times) in stacks {
        let name = |frame: &Frame| Safe(&frame.function).to_string().replace(';', ":");
        let path = Vec::from_iter(frames.iter().map(name)).join(";");
        for (set, nanos) in [("slow", times.slow), ("typical", times.typical)] {
            let sum = lines.entry(format!("{set};{path}")).or_default();
            *sum = sum.saturating_add(nanos);
        }
    }
    lines
        .iter()
        .filter(|(_, nanos)| **nanos > 0)
        .map(|(path, nanos)| format!("{path} {nanos}\n"))
        .collect()
}
