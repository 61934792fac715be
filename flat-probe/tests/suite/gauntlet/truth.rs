//! What really happened in a run, worked out from the program's own log.
//!
//! A call began after the last clock reading before its entry and before the first one after it.
//! Likewise it ended between the last reading inside it and the one that its call site took. A busy
//! machine only widens those bounds.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::rc::Rc;

/// The least and the most nanoseconds that a call can have taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub least: u64,
    pub most: u64,
}

/// A call, and the calls that its own flow has made inside it.
#[derive(Debug, PartialEq)]
pub struct Tree {
    pub function: usize,
    pub children: Vec<Rc<Tree>>,
}

/// The calls of one function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Truth {
    pub returned: Vec<Bounds>,
    /// One for each of those.
    pub trees: Vec<Rc<Tree>>,
    /// Those that were left by an exception, a jump or a thread's end, or whose stack was freed.
    pub unwound: Vec<Bounds>,
    /// Those that were still open when their process ended.
    pub unfinished: usize,
    /// The jumps back to the function's entry within one call, each bounded up to that call's end.
    /// An engine that says that it lost sight of the call may take one for a call.
    pub reentries: Vec<Bounds>,
}

impl Bounds {
    /// An engine's clock may be calibrated against the program's, rather than be the same one.
    pub fn widened(&self) -> Self {
        Self { least: self.least - self.least / 1000, most: self.most + self.most / 1000 }
    }

    pub fn admit(&self, duration: u64) -> bool {
        let Self { least, most } = self.widened();
        (least..=most).contains(&duration)
    }
}

impl Truth {
    /// The numbers of returned, unwound and unfinished calls.
    pub fn fates(&self) -> [usize; 3] {
        [self.returned.len(), self.unwound.len(), self.unfinished]
    }
}

/// flow.h's `struct event`, without its flow.
#[derive(Clone, Copy)]
enum Event {
    Call { time: u64 },
    Enter { function: usize, frame: u64 },
    Clock { time: u64 },
    Return { time: u64 },
    Land { time: u64, depth: usize },
}

struct OpenCall {
    function: usize,
    frame: u64,
    /// How many call sites are waiting, its own among them. A tail call adds none.
    depth: usize,
    before_entry: u64,
    after_entry: Option<u64>,
    is_reentry: bool,
    children: Vec<Rc<Tree>>,
}

#[derive(Default)]
struct Flow {
    open: Vec<OpenCall>,
    depth: usize,
    latest: u64,
}

impl Flow {
    fn apply(&mut self, event: Event, truths: &mut [Truth]) {
        match event {
            Event::Call { time } => {
                self.note_time(time);
                self.depth += 1;
            }
            Event::Enter { function, frame } => self.enter(function, frame),
            Event::Clock { time } => self.note_time(time),
            Event::Return { time } => self.close(self.depth - 1, time, truths, true),
            Event::Land { time, depth } => self.close(depth, time, truths, false),
        }
    }

    fn note_time(&mut self, time: u64) {
        self.latest = time;
        for call in &mut self.open {
            call.after_entry.get_or_insert(time);
        }
    }

    fn enter(&mut self, function: usize, frame: u64) {
        let (depth, before_entry) = (self.depth, self.latest);
        let is_jump_back =
            |call: &OpenCall| (call.function, call.frame, call.depth) == (function, frame, depth);
        let is_reentry = self.open.iter().any(is_jump_back);
        self.open.push(OpenCall {
            function,
            frame,
            depth,
            before_entry,
            after_entry: None,
            is_reentry,
            children: Vec::new(),
        });
    }

    /// Ends the calls that are deeper than `depth`, and adds each to the list of its fate.
    fn close(&mut self, depth: usize, time: u64, truths: &mut [Truth], have_returned: bool) {
        while let Some(call) = self.open.pop_if(|call| call.depth > depth) {
            let least = call.after_entry.map_or(0, |start| self.latest - start);
            let bounds = Bounds { least, most: time - call.before_entry };
            let (truth, mut trees) = (&mut truths[call.function], call.children);
            if call.is_reentry {
                truth.reentries.push(bounds);
            } else {
                trees = vec![Rc::new(Tree { function: call.function, children: trees })];
                if have_returned {
                    truth.returned.push(bounds);
                    truth.trees.extend(trees.clone());
                } else {
                    truth.unwound.push(bounds);
                }
            }
            if let Some(parent) = self.open.last_mut() {
                parent.children.extend(trees);
            }
        }
        self.depth = depth;
        self.note_time(time);
    }
}

fn replay(events: impl Iterator<Item = (u32, Event)>, functions: usize) -> Vec<Truth> {
    let mut truths = vec![Truth::default(); functions];
    let mut flows = HashMap::<u32, Flow>::new();
    for (flow, event) in events {
        flows.entry(flow).or_default().apply(event, &mut truths);
    }
    for call in flows.values().flat_map(|flow| &flow.open) {
        if call.is_reentry {
            truths[call.function].reentries.push(Bounds { least: 0, most: 0 })
        } else {
            truths[call.function].unfinished += 1
        }
    }
    truths
}

/// The truth of each function, by its number.
pub fn read(log: &str, functions: usize) -> Vec<Truth> {
    let mut file = BufReader::new(File::open(log).unwrap());
    let mut word = || {
        let mut bytes = [0; 8];
        file.read_exact(&mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    };
    let (length, _flows) = (word(), word());
    let events = (0..length).map(|_| {
        let (head, value) = (word(), word());
        let (flow, kind, detail) = (head as u32, (head >> 32) as u16, (head >> 48) as usize);
        let event = match kind {
            1 => Event::Call { time: value },
            2 => Event::Enter { function: detail, frame: value },
            3 => Event::Clock { time: value },
            4 => Event::Return { time: value },
            5 => Event::Land { time: value, depth: detail },
            _ => panic!("{log} has an event of kind {kind}"),
        };
        (flow, event)
    });
    replay(events, functions)
}

#[harness::test]
fn a_tail_cycle_is_one_call_and_recursion_is_many() {
    let enter = |function, frame| Event::Enter { function, frame };
    let events = [
        Event::Call { time: 100 },
        enter(0, 64),
        Event::Clock { time: 110 },
        enter(1, 64),
        enter(0, 64),
        Event::Call { time: 130 },
        enter(0, 32),
        Event::Land { time: 150, depth: 1 },
        Event::Return { time: 190 },
        Event::Call { time: 200 },
        enter(1, 64),
    ];
    let bounds = |least, most| vec![Bounds { least, most }];
    let tree = |function, children| vec![Rc::new(Tree { function, children })];
    assert_eq!(
        replay(events.into_iter().map(|event| (1, event)), 2),
        [
            Truth {
                returned: bounds(40, 90),
                trees: tree(0, tree(1, tree(0, vec![]))),
                unwound: bounds(0, 20),
                unfinished: 0,
                reentries: bounds(20, 80)
            },
            Truth {
                returned: bounds(20, 80),
                trees: tree(1, tree(0, vec![])),
                unfinished: 1,
                ..Truth::default()
            },
        ]
    );
}
