//! Where a call of a function begins, and every way by which control leaves the function.

use super::body::{Body, BodyPart};
use super::{Code, CodeSite, Flow, GoFrame, Instruction, Location, TrapCost, go};
use sdt_reader::Import;

const THROUGH_POINTER: &str = "it ends in a tail call through a pointer";

pub(crate) struct FunctionSites {
    pub entry: CodeSite,
    /// Its `ret` instructions, those of its cold parts included.
    pub returns: Vec<CodeSite>,
    /// Its jumps to other functions, and to its own entry.
    pub jumps: Vec<TailJump>,
    /// Why it may also leave in a way that is in neither list.
    pub missed_exit_reason: Option<String>,
    /// What tells its calls apart, if it is written in Go or in Go's assembly.
    pub go_frame: Option<GoFrame>,
}

pub(crate) struct TailJump {
    pub place: CodeSite,
    /// The next instruction, if the jump is conditional.
    pub otherwise: Option<CodeSite>,
    /// The first instruction of each function that it may lead to.
    pub targets: Vec<Location>,
    /// It arrives in the middle of its target, as hand-written code may.
    pub skips_entry: bool,
}

impl FunctionSites {
    /// Fails with the reason why the function cannot be probed.
    pub fn of(files: &[Code], function: Location, needs_arguments: bool) -> Result<Self, String> {
        let Location { file, address } = function;
        let code = &files[file];
        let body = Body::around(code, address)
            .ok_or("neither a symbol nor unwinding information gives its size")?;
        let go_frame = GoFrame::of(code, address, &body);
        let first = match go_frame {
            Some(GoFrame::StackPointer) => go::after_stack_check(&body).unwrap_or(address),
            _ => address,
        };
        let instructions = &body.parts[0].instructions;
        let from_first = &instructions[instructions.partition_point(|it| it.address < first)..];
        let (entry, cost) = entry_site(from_first, first, needs_arguments)?;
        let mut function_sites = Self {
            entry: CodeSite { file, address: entry, cost },
            returns: Vec::new(),
            jumps: Vec::new(),
            missed_exit_reason: None,
            go_frame,
        };
        if !body.is_whole {
            function_sites.blind("part of its code could not be decoded");
        }
        if go_frame == Some(GoFrame::StackPointer) && go::may_move_stack(&body) {
            function_sites
                .blind("it does not keep its goroutine in R14, and Go may move its stack");
        }
        for part in &body.parts {
            function_sites.scan(files, &body, part, first);
        }
        Ok(function_sites)
    }

    /// A place that each call passes once with its arguments, although Go starts a function again after
    /// it has grown the stack.
    pub fn single_entry(&self, files: &[Code], function: Location) -> Result<CodeSite, String> {
        let body =
            Body::around(&files[function.file], function.address).ok_or("its size is not known")?;
        let after_check = self.go_frame.and_then(|_| go::after_stack_check(&body));
        let first = after_check.unwrap_or(function.address);
        let instructions = &body.parts[0].instructions;
        let from_first = &instructions[instructions.partition_point(|it| it.address < first)..];
        let (address, cost) = entry_site(from_first, first, true)?;
        Ok(CodeSite { file: function.file, address, cost })
    }

    /// Whether each call that returns does so by one of [`Self::returns`], and enters only once.
    pub fn is_plain(&self) -> bool {
        self.jumps.is_empty() && self.missed_exit_reason.is_none()
    }

    fn blind(&mut self, reason: impl Into<String>) {
        self.missed_exit_reason.get_or_insert_with(|| reason.into());
    }

    /// A jump to `first` passes the entry's probe again.
    fn scan(&mut self, files: &[Code], body: &Body, part: &BodyPart, first: u64) {
        let file = self.entry.file;
        let code = &files[file];
        for (index, instruction) in part.instructions.iter().enumerate() {
            let targets = match instruction.flow {
                Flow::Next | Flow::Call(_) | Flow::Trap => continue,
                Flow::Return => {
                    match instruction.place(file) {
                        Some(place) => self.returns.push(place),
                        None => self.blind("the kernel cannot probe one of its returns"),
                    }
                    continue;
                }
                Flow::Jump(to) | Flow::Branch(to) if to != first && body.contains(to) => continue,
                Flow::Jump(address) | Flow::Branch(address) => match code.stub_slot(address) {
                    Some(slot) => through(files, file, slot),
                    None => Ok(vec![Location { file, address }]),
                },
                Flow::JumpThrough(slot) => through(files, file, slot),
                // Go makes no tail call through a pointer, and has no `.eh_frame` to show that.
                _ if self.go_frame == Some(GoFrame::Goroutine) => continue,
                _ if body.keeps_jump(code, part, index) => continue,
                _ => Err(THROUGH_POINTER.into()),
            };
            let next = part.instructions.get(index + 1);
            match targets.and_then(|targets| tail_jump(files, file, instruction, next, targets)) {
                Ok(jump) => self.jumps.push(jump),
                Err(reason) => self.blind(reason),
            }
        }
        let last = part.instructions.iter().rfind(|instruction| !instruction.is_hint);
        if last.is_some_and(|last| last.flow == Flow::Next) {
            self.blind("it runs on into the code after it");
        }
    }
}

/// The first instruction, or a later one that is as good and that the kernel takes or emulates.
fn entry_site(
    body: &[Instruction],
    address: u64,
    needs_arguments: bool,
) -> Result<(u64, TrapCost), &'static str> {
    body.first().filter(|first| first.address == address).ok_or("its code cannot be decoded")?;
    let is_target = |address| body.iter().any(|instruction| instruction.target() == Some(address));
    let mut best: Option<(u64, TrapCost)> = None;
    for instruction in body {
        if let Some(cost) =
            instruction.cost.filter(|cost| best.is_none_or(|(_, best)| *cost < best))
        {
            best = Some((instruction.address, cost));
        }
        let is_harmless = instruction.flow == Flow::Next && !instruction.moves_stack;
        let may_skip = instruction.is_hint || (best.is_none() && is_harmless && !needs_arguments);
        if !may_skip
            || best.is_some_and(|(_, cost)| cost == TrapCost::Emulated)
            || is_target(instruction.end())
        {
            break;
        }
    }
    best.ok_or("the kernel cannot probe its first instruction")
}

/// Fails with the reason why the jump cannot be followed.
fn tail_jump(
    files: &[Code],
    file: usize,
    instruction: &Instruction,
    next: Option<&Instruction>,
    mut targets: Vec<Location>,
) -> Result<TailJump, String> {
    let unprobed = "the kernel cannot probe one of its tail calls";
    let place = instruction.place(file).ok_or(unprobed)?;
    let otherwise = if instruction.falls_through() {
        Some(next.and_then(|next| next.place(file)).ok_or(unprobed)?)
    } else {
        None
    };
    let mut skips_entry = false;
    for target in &mut targets {
        let code = &files[target.file];
        let start = code.extent(target.address).ok_or("it jumps to code of unknown size")?.start;
        if code.at(start).iter().any(|function| is_retpoline(function.symbol)) {
            return Err(THROUGH_POINTER.into());
        }
        skips_entry |= std::mem::replace(&mut target.address, start) != start;
    }
    if skips_entry && targets.len() > 1 {
        return Err(THROUGH_POINTER.into());
    }
    Ok(TailJump { place, otherwise, targets, skips_entry })
}

/// These jump through a pointer by means of a `ret`.
pub(super) fn is_retpoline(symbol: &str) -> bool {
    symbol.starts_with("__x86_indirect_thunk") || symbol.starts_with("__llvm_retpoline")
}

/// Every function that the pointer in `slot` may lead to.
pub(super) fn through(files: &[Code], file: usize, slot: u64) -> Result<Vec<Location>, String> {
    let symbol = match files[file].import(slot) {
        Some(Import::Local(address)) => return Ok(vec![Location { file, address }]),
        Some(Import::Indirect(address)) => {
            return choices(files, Location { file, address }).ok_or(THROUGH_POINTER.into());
        }
        Some(Import::Symbol(symbol)) => symbol,
        _ => return Err(THROUGH_POINTER.into()),
    };
    let unknown = || format!("it ends in a tail call to {symbol}, which is chosen at load time");
    let mut targets = Vec::new();
    for (file, code) in files.iter().enumerate() {
        for function in code.named(symbol) {
            let found = Location { file, address: function.address };
            if function.is_indirect {
                targets.extend(choices(files, found).ok_or_else(unknown)?)
            } else {
                targets.push(found)
            }
        }
    }
    if targets.is_empty() { Err(unknown()) } else { Ok(targets) }
}

/// The implementations that an IFUNC's resolver picks from. One that calls or jumps out, as those
/// that search the vDSO do, may pick anything.
pub(crate) fn choices(files: &[Code], resolver: Location) -> Option<Vec<Location>> {
    let code = &files[resolver.file];
    let body = Body::around(code, resolver.address).filter(|body| body.is_whole)?;
    let stays = |instruction: &Instruction| match instruction.flow {
        Flow::Next | Flow::Return | Flow::Trap => true,
        Flow::Jump(target) | Flow::Branch(target) => body.contains(target),
        // The resolvers that compilers make first have this look at the CPU.
        Flow::Call(Some(target)) => {
            code.at(target).iter().any(|it| it.symbol == "__cpu_indicator_init")
        }
        _ => false,
    };
    if !body.instructions().all(stays) {
        return None;
    }
    let taken = body.instructions().filter_map(|instruction| instruction.takes);
    let functions =
        taken.filter(|address| code.extent(*address).is_some_and(|it| it.start == *address));
    let mut choices = Vec::from_iter(functions.map(|address| Location { address, ..resolver }));
    choices.sort_unstable();
    choices.dedup();
    (!choices.is_empty()).then_some(choices)
}
