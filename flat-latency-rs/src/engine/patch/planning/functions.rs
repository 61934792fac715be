//! Makes room for the hooks of timed functions, and of those that their frames pass through.

use crate::engine::patch::code::{Event, Hook, JumpTarget, Words};
use crate::symbols::decode::patching::{
    Departure, Destination, Edge, Entry, Faults, FrameKind, MemoryOperand, Obstacle, Outline,
    RETURN_ADDRESS_BYTES, Windows,
};
use crate::symbols::decode::{Callers, Code, Location, Reserved};
use flat_recorder::patch::layout::Site;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::rc::Rc;

/// The most followers that are patched for one function, and for all.
const MAX_FOLLOWERS: usize = 64;
const MAX_FOLLOWERS_IN_ALL: usize = 20_000;
/// The most functions that one function's frame is followed through.
const MAX_REACH: usize = 512;
/// The most return sites that are patched for one function.
const MAX_CALLERS: usize = 256;
/// If a file takes the addresses of no more functions than this, all of them are followers of a
/// function that jumps through a pointer.
const MAX_GUESSES: usize = 48;

const NO_ROOM: &str = "it has no room for a jump at its entry or at an exit";
const MAY_FAULT: &str =
    "a jump would displace an instruction that may fault, and the program may recover from faults";
const RESERVED: &str = "its code is too close to that of a function which needs uprobes";
pub(super) const OPEN_TAIL: &str =
    "it ends in a tail call that cannot be followed, and not all of its callers can be patched";

/// Remembers what is known of the code, since planning starts again whenever a function is left out.
#[derive(Default)]
pub(super) struct Outlines {
    known: HashMap<Location, Result<Rc<Outline>, &'static str>>,
    /// For each file, the functions that a jump through a pointer is guessed to lead to.
    guesses: HashMap<usize, Vec<Location>>,
}

impl Outlines {
    pub fn get(&mut self, files: &[Code], function: Location) -> Result<Rc<Outline>, &'static str> {
        self.known
            .entry(function)
            .or_insert_with(|| Outline::of(files, function).map(Rc::new))
            .clone()
    }

    fn guesses_in(&mut self, files: &[Code], file: usize) -> &Vec<Location> {
        self.guesses.entry(file).or_insert_with(|| {
            let taken = Callers::functions_taken_in(files, file);
            if taken.len() <= MAX_GUESSES { taken } else { Vec::new() }
        })
    }
}

pub(super) struct Patched {
    pub outline: Rc<Outline>,
    pub entry: Entry,
    /// The exits that stay in place, by their addresses, each with every way that leads to it.
    in_place: BTreeMap<u64, Vec<Edge>>,
}

impl Patched {
    pub fn begins_late(&self) -> bool {
        self.entry.address != self.outline.first_instruction()
    }
}

/// The windows of every file, and the functions that they serve.
pub(super) struct Functions<'a, 'b> {
    files: &'a [Code<'a>],
    outlines: &'b mut Outlines,
    pub windows: Vec<Windows<'a>>,
    pub patched: BTreeMap<Location, Patched>,
    /// The functions that were tried as followers, and cannot be patched.
    refused: BTreeSet<Location>,
    pub return_sites: BTreeSet<Location>,
    /// Fails unless the run's hooks can run in the code at this place.
    pub check: &'b dyn Fn(Location) -> Result<(), &'static str>,
}

impl<'a, 'b> Functions<'a, 'b> {
    /// `reserved` gives what must stay as it is in each file.
    pub fn new(
        files: &'a [Code<'a>],
        outlines: &'b mut Outlines,
        faults: Faults,
        reserved: impl Fn(usize) -> Reserved,
    ) -> Self {
        let windows =
            files.iter().enumerate().map(|(file, code)| Windows::new(code, faults, reserved(file)));
        let (patched, refused, return_sites) = Default::default();
        Self {
            files,
            outlines,
            windows: windows.collect(),
            patched,
            refused,
            return_sites,
            check: &|_| Ok(()),
        }
    }

    pub fn outline(&mut self, function: Location) -> Result<Rc<Outline>, &'static str> {
        self.outlines.get(self.files, function)
    }

    pub fn checkpoints(&self) -> Vec<usize> {
        self.windows.iter().map(Windows::checkpoint).collect()
    }

    pub fn roll_back(&mut self, checkpoints: Vec<usize>) {
        for (windows, checkpoint) in self.windows.iter_mut().zip(checkpoints) {
            windows.roll_back(checkpoint);
        }
    }

    /// Patches all of these functions, or none.
    pub fn patch_together(&mut self, functions: &BTreeSet<Location>) -> Result<(), &'static str> {
        let checkpoints = self.checkpoints();
        let new = Vec::from_iter(functions.iter().filter(|it| !self.patched.contains_key(it)));
        let outcome = new.iter().try_for_each(|function| self.patch(**function));
        if outcome.is_err() {
            self.roll_back(checkpoints);
            for function in new {
                self.patched.remove(function);
            }
        }
        outcome
    }

    /// Covers a function's entry and all its exits, or nothing.
    pub fn patch(&mut self, function: Location) -> Result<(), &'static str> {
        if self.patched.contains_key(&function) {
            return Ok(());
        }
        let outline = self.outline(function)?;
        (self.check)(function)?;
        let windows = &mut self.windows[function.file];
        let checkpoint = windows.checkpoint();
        let patched = cover(windows, outline).inspect_err(|_| windows.roll_back(checkpoint));
        self.patched.insert(function, patched.map_err(describe)?);
        Ok(())
    }

    /// Patches what this function may jump to. Returns whether every call is sure to be seen to end.
    pub fn follow(&mut self, function: Location) -> bool {
        if self.add_followers(function) {
            return true;
        }
        // Go moves stacks, and a return site does not know the goroutine.
        if self.patched[&function].outline.frame != FrameKind::Plain {
            return false;
        }
        let callers = Callers::of(self.files, function);
        let mut has_all = !callers.is_address_taken
            && !callers.direct.is_empty()
            && callers.direct.len() <= MAX_CALLERS
            && callers.relayed.is_empty();
        for &after in callers.direct.iter().take(MAX_CALLERS) {
            if (self.check)(after).is_ok()
                && self.windows[after.file].cover_return_site(after.address).is_ok()
            {
                self.return_sites.insert(after);
            } else {
                has_all = false;
            }
        }
        has_all
    }

    /// Returns whether the function's frame can go only to code that is patched.
    fn add_followers(&mut self, function: Location) -> bool {
        let (mut reached, mut pending) = (BTreeSet::from([function]), VecDeque::from([function]));
        let (mut is_closed, limit) =
            (true, MAX_FOLLOWERS_IN_ALL.min(self.patched.len() + MAX_FOLLOWERS));
        while let Some(holder) = pending.pop_front() {
            let outline = Rc::clone(&self.patched[&holder].outline);
            for departure in &outline.departures {
                let mut targets = departure.functions().to_vec();
                is_closed &= !targets.is_empty();
                if matches!(departure.destination, Destination::Computed) {
                    targets.clone_from(self.outlines.guesses_in(self.files, holder.file));
                }
                for target in targets {
                    let may_add = self.patched.len() < limit && !self.refused.contains(&target);
                    if may_add && self.patch(target).is_err() {
                        self.refused.insert(target);
                    }
                    if !self.can_follow(&outline, target) || reached.len() >= MAX_REACH {
                        is_closed = false;
                    } else if reached.insert(target) {
                        pending.push_back(target);
                    }
                }
            }
        }
        is_closed
    }

    /// Whether the hooks of `target` will know a frame that comes from this function.
    fn can_follow(&self, from: &Outline, target: Location) -> bool {
        let is_in_goroutine = |outline: &Outline| outline.frame == FrameKind::Goroutine;
        self.patched
            .get(&target)
            .is_some_and(|it| is_in_goroutine(&it.outline) == is_in_goroutine(from))
    }

    /// The hooks of each file, by address. `site_of` gives the tally and flags of a function.
    pub fn hooks(
        &self,
        site_of: impl Fn(Location) -> Site,
        entry_words: impl Fn(Location) -> Words,
        exit_words: Words,
    ) -> Vec<BTreeMap<u64, Vec<Hook>>> {
        let numbers = HashMap::<_, _>::from_iter(self.patched.keys().copied().zip(1_u32..));
        let mut hooks = vec![BTreeMap::<u64, Vec<Hook>>::new(); self.files.len()];
        for (&function, Patched { outline, entry, in_place }) in &self.patched {
            let mut site = Site { function: numbers[&function], ..site_of(function) };
            if outline.frame == FrameKind::Goroutine {
                site.flags |= Site::IS_IN_GOROUTINE;
            }
            let hook = |event| Hook {
                is_filtered: site.tally == 0 && outline.frame != FrameKind::Goroutine,
                words: exit_words,
                ..Hook::new(event, site, outline.frame == FrameKind::Plain)
            };
            let mut add =
                |address, hook| hooks[function.file].entry(address).or_default().push(hook);
            add(
                entry.address,
                Hook {
                    frame_offset: entry.stack_bytes,
                    words: entry_words(function),
                    ..hook(Event::Enter)
                },
            );
            let returns = outline.returns.iter().map(|address| (*address, Event::Exit));
            let jumps = outline
                .departures
                .iter()
                .map(|it| (it.address, self.event_of(outline, it, &numbers)));
            for (address, event) in returns.chain(jumps) {
                let Some(edges) = in_place.get(&address) else {
                    add(address, hook(event));
                    continue;
                };
                let hook = before_exit(&self.files[function.file], address, hook(event));
                for &Edge { from, is_taken } in edges {
                    add(from, Hook { is_trailing: !is_taken, ..hook });
                }
            }
        }
        for &after in &self.return_sites {
            hooks[after.file].entry(after.address).or_default().push(Hook {
                frame_offset: -RETURN_ADDRESS_BYTES,
                is_filtered: true,
                words: exit_words,
                ..Hook::new(Event::Returned, Site { tally: 0, ..site_of(after) }, true)
            });
        }
        hooks
    }

    fn event_of(
        &self,
        outline: &Outline,
        departure: &Departure,
        numbers: &HashMap<Location, u32>,
    ) -> Event {
        let can_follow = |target: &Location| self.can_follow(outline, *target);
        match &departure.destination {
            Destination::Direct { function, address } if can_follow(function) => {
                let entry = self.patched[function].entry.address;
                if *function == outline.location && *address == entry {
                    Event::Restart
                } else if *address <= entry {
                    Event::Jump(JumpTarget::Function(numbers[function]))
                } else {
                    Event::Join(numbers[function])
                }
            }
            Destination::Imported(functions) if functions.iter().all(can_follow) => {
                match &functions[..] {
                    [function] => Event::Jump(JumpTarget::Function(numbers[function])),
                    _ => Event::Jump(JumpTarget::Import),
                }
            }
            Destination::Computed => Event::Jump(JumpTarget::Operand),
            _ => Event::Jump(JumpTarget::Unpatched),
        }
    }
}

/// The form of an exit's hook that runs on the way to it.
fn before_exit(code: &Code, address: u64, hook: Hook) -> Hook {
    let event = match hook.event {
        // It passes the entry's hook, which must know that no new call begins.
        Event::Restart => Event::Jump(JumpTarget::Function(hook.site.function)),
        Event::Jump(JumpTarget::Operand) => match MemoryOperand::of_jump(code, address) {
            Some(operand) => Event::Jump(JumpTarget::InMemory(operand)),
            None => Event::Jump(JumpTarget::Unpatched),
        },
        other => other,
    };
    let data = code.static_data();
    let readable_bytes = (data.end - data.start).saturating_sub(size_of::<u64>() as u64);
    Hook { event, site: Site { address: data.start, readable_bytes, ..hook.site }, ..hook }
}

fn cover(windows: &mut Windows, outline: Rc<Outline>) -> Result<Patched, Obstacle> {
    let (entry, mut in_place) = (windows.cover_entry(&outline)?, BTreeMap::new());
    let departures = outline.departures.iter().map(|departure| &departure.address);
    for &address in outline.returns.iter().chain(departures) {
        if let Err(obstacle) = windows.cover(&outline, address) {
            in_place.insert(address, windows.cover_edges(&outline, address).ok_or(obstacle)?);
        }
    }
    Ok(Patched { outline, entry, in_place })
}

pub(super) fn describe(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::NoRoom => NO_ROOM,
        Obstacle::MayFault => MAY_FAULT,
        Obstacle::Reserved => RESERVED,
    }
}
