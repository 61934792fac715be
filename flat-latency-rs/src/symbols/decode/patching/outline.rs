//! Every instruction by which control leaves a function.

use super::{go_stack, machine};
use crate::symbols::binaries::NATIVE;
use crate::symbols::decode::body::{Body, BodyPart};
use crate::symbols::decode::function_sites::{is_retpoline, through};
use crate::symbols::decode::{Code, Flow, GoFrame, Location};

/// How the calls of a function are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameKind {
    /// By the stack pointer, below which the function may keep data.
    Plain,
    /// By the stack pointer, in Go code that makes no call and so cannot have its stack moved.
    GoLeaf,
    Goroutine,
}

pub(crate) struct Outline {
    pub location: Location,
    pub frame: FrameKind,
    pub returns: Vec<u64>,
    pub departures: Vec<Departure>,
    pub(super) body: Body,
}

/// A jump to another function, or to the start of this one.
pub(crate) struct Departure {
    pub address: u64,
    pub destination: Destination,
}

pub(crate) enum Destination {
    /// This address, in the function that starts at the location.
    Direct {
        function: Location,
        address: u64,
    },
    /// One of these functions, as the loader decides.
    Imported(Vec<Location>),
    /// Wherever the instruction's operand leads. That may be inside the function.
    Computed,
    Unknown,
}

impl Departure {
    pub fn functions(&self) -> &[Location] {
        match &self.destination {
            Destination::Direct { function, .. } => std::slice::from_ref(function),
            Destination::Imported(functions) => functions,
            Destination::Computed | Destination::Unknown => &[],
        }
    }
}

impl Outline {
    /// Fails with the reason why the function is not understood well enough to patch.
    pub fn of(files: &[Code], location: Location) -> Result<Self, &'static str> {
        let code = &files[location.file];
        let body = movable_body(code, location.address)?;
        let frame = frame_kind(code, location.address, &body)?;
        let mut outline =
            Self { location, frame, returns: Vec::new(), departures: Vec::new(), body };
        outline.find_exits(files)?;
        Ok(outline)
    }

    fn find_exits(&mut self, files: &[Code]) -> Result<(), &'static str> {
        let (body, file) = (&self.body, self.location.file);
        let code = &files[file];
        let imported = |slot| through(files, file, slot).map(Destination::Imported);
        let first = self.first_instruction();
        for part in &body.parts {
            for (index, instruction) in part.instructions.iter().enumerate() {
                let destination = match instruction.flow {
                    Flow::Next | Flow::Call(_) | Flow::Trap => continue,
                    Flow::Return => {
                        self.returns.push(instruction.address);
                        continue;
                    }
                    Flow::Jump(to) | Flow::Branch(to) => {
                        let is_restart = to == first || to == self.location.address;
                        match code.stub_slot(to) {
                            Some(slot) => imported(slot).unwrap_or(Destination::Unknown),
                            None if !is_restart && body.contains(to) => continue,
                            None => direct(code, file, to),
                        }
                    }
                    Flow::JumpThrough(slot) => imported(slot).unwrap_or(Destination::Computed),
                    _ if body.keeps_jump(code, part, index) => continue,
                    _ if self.frame != FrameKind::Plain && is_go_switch(part, index) => continue,
                    _ => Destination::Computed,
                };
                self.departures.push(Departure { address: instruction.address, destination });
            }
            let last = part.instructions.iter().rfind(|instruction| !instruction.is_hint);
            if last.is_some_and(|last| matches!(last.flow, Flow::Next | Flow::Branch(_))) {
                return Err("it runs on into the code after it");
            }
        }
        Ok(())
    }

    /// The first instruction that may be replaced. An indirect branch must find its landing in place.
    pub fn first_instruction(&self) -> u64 {
        self.body.first_instruction()
    }
}

/// The body of the function at `address`, or the reason why nothing in it may be moved.
pub(super) fn movable_body(code: &Code, address: u64) -> Result<Body, &'static str> {
    let elf = &code.binary.elf;
    if (elf.architecture(), elf.address_size()) != (NATIVE, 8) {
        return Err("its code is not for this machine");
    }
    if code.binary.has_text_relocations() {
        return Err("the loader writes to the code of its file");
    }
    // V8 runs these from a copy near its heap, where a jump to a stub would lead nowhere.
    if code.at(address).iter().any(|function| function.symbol.starts_with("Builtins_")) {
        return Err("it is one of V8's builtins, which V8 copies elsewhere");
    }
    let body = Body::around(code, address).ok_or("its size is not known")?;
    if !body.is_whole {
        return Err("part of its code could not be decoded");
    }
    if body.parts[0].extent.start != address {
        return Err("it starts inside another function");
    }
    let sequences = elf.section_range("__rseq_cs").unwrap_or_default();
    if body.instructions().filter_map(|it| it.takes).any(|it| sequences.contains(&it)) {
        return Err("it has a restartable sequence");
    }
    if has_jump_into_own_code(code, &body) {
        return Err("it computes the address of a jump, which could land anywhere in it");
    }
    Ok(body)
}

fn direct(code: &Code, file: usize, address: u64) -> Destination {
    match code.extent(address) {
        Some(extent) if !code.at(extent.start).iter().any(|it| is_retpoline(it.symbol)) => {
            Destination::Direct { function: Location { file, address: extent.start }, address }
        }
        _ => Destination::Unknown,
    }
}

/// Go loads the address of a table, and jumps through one of its elements.
fn is_go_switch(part: &BodyPart, index: usize) -> bool {
    part.instructions[..index].last().is_some_and(|before| before.takes.is_some())
}

/// Whether it adds something to one of its own labels, other than an offset from a table.
fn has_jump_into_own_code(code: &Code, body: &Body) -> bool {
    let mut labels = body.instructions().filter(|it| it.reads.is_some()).filter_map(|it| it.takes);
    body.instructions().any(|it| it.flow == Flow::Switch)
        && labels.any(|label| {
            let is_inside = body.contains(label) && label != body.parts[0].extent.start;
            is_inside && !code.targets().is_table_base(label)
        })
}

fn frame_kind(code: &Code, address: u64, body: &Body) -> Result<FrameKind, &'static str> {
    let Some(go_frame) = GoFrame::of(code, address, body) else {
        if code.binary.is_go() && code.at(address).is_empty() {
            return Err("it has no name, so it is not known whether Go may move its stack");
        }
        if machine::calls_without_frame(code, body) {
            return Err("it makes calls without a frame, so theirs cannot be told from its own");
        }
        return Ok(FrameKind::Plain);
    };
    let is_assembly = |function: &sdt_reader::Function| {
        function.symbol.ends_with(".abi0") || !function.symbol.contains('.')
    };
    let kind = if !machine::makes_calls(code, body) {
        FrameKind::GoLeaf
    } else if go_frame == GoFrame::Goroutine
        && (go_stack::checks_stack(code, address)
            || code.has_go_registers() && !code.at(address).iter().any(is_assembly))
    {
        FrameKind::Goroutine
    } else {
        return Err("it does not keep its goroutine in a register, and Go may move its stack");
    };
    if !go_stack::has_room(code, address) {
        return Err("its goroutine's stack may have no room left for a probe");
    }
    Ok(kind)
}
