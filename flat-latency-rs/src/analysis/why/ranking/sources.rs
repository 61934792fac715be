//! Gives the frames of a catalog their files and lines, and their inlined functions.

use crate::analysis::why::activity::{ActivityId, Catalog, StackId};
use crate::model::stack::{self, SourcePlace};
use crate::results::causes::Frame;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

const LIBRARY_DIRECTORIES: [&str; 4] =
    ["/rustc/", "/usr/include/", "/usr/lib/gcc/", "/usr/bin/../lib/gcc/"];
/// Rust's standard library and what runs a task or an annotation, and the parts of Go's that wait.
const LIBRARY_PREFIXES: [&str; 15] = [
    "std::",
    "core::",
    "alloc::",
    "__rust_",
    "tokio::",
    "flat::",
    "runtime.",
    "runtime/",
    "internal/",
    "sync.",
    "sync/",
    "syscall.",
    "time.",
    "os.",
    "net.",
];

/// Whether it is in one of the files of Go's garbage collector.
pub(super) fn is_collector(frame: &Frame) -> bool {
    frame.file.as_ref().is_some_and(|file| file.contains("runtime/mgc"))
}

/// The key is a frame's index in the catalog.
pub(super) struct Sources(FxHashMap<u32, Vec<Rc<Frame>>>);

impl Sources {
    /// Each file is asked once, for all that these activities need of it.
    pub fn look_up(catalog: &Catalog, activities: impl Iterator<Item = ActivityId>) -> Self {
        let activities =
            FxHashSet::from_iter(activities).into_iter().map(|id| catalog.activity(id));
        let stacks = FxHashSet::from_iter(activities.flat_map(|it| [it.stack, it.waker]));
        let frames = FxHashMap::from_iter(stacks.into_iter().flat_map(|it| catalog.frames(it)));

        let (mut known, mut by_origin) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for (index, frame) in frames {
            known.insert(index, expand(frame, Vec::new()));
            if let Some(instruction) = &frame.instruction {
                by_origin.entry(instruction.origin_id()).or_default().push((
                    index,
                    frame,
                    instruction,
                ));
            }
        }
        for wanted in by_origin.into_values() {
            let addresses =
                Vec::from_iter(wanted.iter().map(|(.., instruction)| instruction.address));
            for ((index, frame, _), places) in
                wanted.iter().zip(wanted[0].2.origin.places(&addresses))
            {
                known.insert(*index, expand(frame, places));
            }
        }
        Self(known)
    }

    /// The innermost frame comes first.
    pub fn stack(&self, catalog: &Catalog, stack: StackId) -> Vec<Rc<Frame>> {
        catalog
            .frames(stack)
            .filter_map(|(index, _)| self.0.get(&index))
            .flatten()
            .cloned()
            .collect()
    }
}

fn expand(frame: &stack::Frame, mut places: Vec<SourcePlace>) -> Vec<Rc<Frame>> {
    if places.is_empty() {
        places.push(SourcePlace::default());
    }
    let outermost = places.len() - 1;
    let expanded = |(index, SourcePlace { function, file, line })| {
        let function = function.unwrap_or_else(|| frame.label.to_string());
        let is_in =
            |directory: &&str| file.as_ref().is_some_and(|file| file.starts_with(directory));
        let is_library = frame.is_runtime
            || LIBRARY_DIRECTORIES.iter().any(is_in)
            || file.as_ref().is_some_and(|file| file.contains("/tokio-1."))
            || LIBRARY_PREFIXES
                .iter()
                .any(|prefix| function.trim_start_matches('<').starts_with(prefix));
        let mut frame = Frame { function, file, line, is_inlined: index < outermost, is_library };
        frame.is_library &= !is_collector(&frame);
        Rc::new(frame)
    };
    places.into_iter().enumerate().map(expanded).collect()
}
