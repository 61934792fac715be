//! From a copy of a stack to the names of its callers, and from an address to a variable's name.
//!
//! User stacks are unwound with `.eh_frame`, so they need no frame pointers.

mod module;

use crate::model::event::{Event, EventKind, Registers, Stack};
use crate::model::mapping::{MappedFile, Mapping, replaced_by_patches, without_patches};
use crate::model::stack::{Frame, Symbolizer};
use crate::os::procfs;
use crate::symbols::kallsyms::Symbols;
use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative};
use module::Module;
use rustc_hash::FxHashMap;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Perf marks the parts of a call chain with the highest addresses.
const FIRST_CONTEXT_MARK: u64 = -4095_i64 as u64;

/// What lies past the outermost frame is 0, or the count of the program's arguments.
const FIRST_CODE: u64 = 4096;
/// Each is held open. With this many, those that no process maps are closed.
const MANY_FILES: usize = 100;

struct Region {
    mapping: Mapping,
    module: Arc<Mutex<Module>>,
}

#[derive(Default)]
pub(crate) struct Stacks {
    /// Each process's code, the latest mapping last.
    spaces: FxHashMap<u32, Vec<Arc<Region>>>,
    /// The key is a file's device and inode.
    modules: HashMap<MappedFile, Arc<Mutex<Module>>>,
    kernel: Option<Symbols>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl Stacks {
    /// Reads now what would otherwise stall the reader at the first stack, while the rings fill.
    pub fn prepared(processes: &[u32], with_kernel: bool) -> Self {
        let mut stacks = Self::default();
        for pid in processes {
            stacks.load(*pid);
        }
        for module in stacks.modules.values() {
            // Naming any address reads the symbols.
            lock(module).frame(0);
        }
        // They may map more before they are watched.
        stacks.spaces.clear();
        stacks.kernel = with_kernel.then(|| Symbols::read().unwrap_or_default());
        stacks
    }

    /// Notes the code that a process has now, which it may no longer have when its stack is read.
    pub fn load(&mut self, pid: u32) {
        if let Entry::Vacant(space) = self.spaces.entry(pid) {
            space.insert(Vec::new());
            let all = procfs::all_mappings(pid).unwrap_or_default();
            let replaced = replaced_by_patches(&all);
            for mapping in without_patches(&all).chain(&replaced).filter(|it| it.executable) {
                self.map(pid, mapping);
            }
        }
    }

    fn map(&mut self, pid: u32, mapping: &Mapping) {
        let Some(space) = self.spaces.get_mut(&pid) else { return };
        let new = &mapping.addresses;
        space.retain(|old| {
            old.mapping.addresses.start < new.start || old.mapping.addresses.end > new.end
        });
        // Code without a file comes and goes by the thousand in a program that compiles at run time.
        if mapping.file.inode == 0 {
            return;
        }
        if self.modules.len() >= MANY_FILES && !self.modules.contains_key(&mapping.file) {
            self.modules.retain(|_, module| Arc::strong_count(module) > 1);
            if self.modules.len() >= MANY_FILES {
                let _ = crate::os::sys::allow_most_descriptors();
            }
        }
        let module = self.modules.entry(mapping.file.clone()).or_default();
        lock(module).open(pid, mapping);
        space.push(Arc::new(Region { mapping: mapping.clone(), module: Arc::clone(module) }));
    }

    fn kernel_symbols(&mut self) -> &Symbols {
        self.kernel.get_or_insert_with(|| Symbols::read().unwrap_or_default())
    }
}

impl Symbolizer for Stacks {
    fn observe(&mut self, event: &Event) {
        let task = event.at.task;
        match event.kind {
            // A patched copy of a page has the same frames and names as the page.
            EventKind::Mapped(mapping) if !mapping.is_patch_code() => {
                self.load(task.pid);
                self.map(task.pid, mapping);
            }
            EventKind::Started { parent } if parent.pid != task.pid => {
                match self.spaces.get(&parent.pid) {
                    Some(space) => self.spaces.insert(task.pid, space.clone()),
                    None => self.spaces.remove(&task.pid),
                };
            }
            EventKind::Executed(_) => {
                self.spaces.insert(task.pid, Vec::new());
            }
            EventKind::Exited if task.pid == task.tid => {
                self.spaces.remove(&task.pid);
            }
            _ => {}
        }
    }

    fn user_frames(&mut self, pid: u32, stack: &Stack, most: usize) -> Vec<Frame> {
        let Some(registers) = stack.registers else { return Vec::new() };
        self.load(pid);
        let mut read = |address: u64| {
            let bytes = stack.user.get(address.checked_sub(registers.stack).ok_or(())? as usize..);
            bytes
                .and_then(|bytes| bytes.first_chunk())
                .map(|word| u64::from_ne_bytes(*word))
                .ok_or(())
        };
        let (mut frames, mut state) = (Vec::new(), unwinding_state(registers));
        let mut next = Some(registers.instruction);
        while let Some(address) =
            next.filter(|address| *address >= FIRST_CODE && frames.len() < most)
        {
            let region = self.spaces[&pid]
                .iter()
                .rfind(|region| region.mapping.addresses.contains(&address));
            let Some(Region { mapping, module }) = region.map(Arc::as_ref) else {
                frames.push(Frame::named(&format!("{address:#x}")));
                break;
            };
            let mut module = lock(module);
            let in_file = module.address_in_file(mapping, address);
            let at = FrameAddress::from_return_address(in_file).filter(|_| !frames.is_empty());
            let at = at.unwrap_or(FrameAddress::from_instruction_pointer(in_file));
            frames.push(module.frame(at.address_for_lookup()));
            next = module.caller(at, &mut state, &mut self.cache, &mut read);
        }
        frames
    }

    fn kernel_frames(&mut self, stack: &Stack) -> Vec<Frame> {
        let symbols = self.kernel_symbols();
        let addresses = stack
            .kernel
            .iter()
            .map(|word| u64::from_ne_bytes(*word))
            .filter(|address| (1..FIRST_CONTEXT_MARK).contains(address));
        let frame = |address: u64| match symbols.at(address - 1) {
            Some(symbol) => Frame::named(symbol.name.split('.').next().unwrap_or_default()),
            None => Frame::named(&format!("{address:#x}")),
        };
        addresses.map(frame).collect()
    }

    /// A file's variables follow its code.
    fn variable(&mut self, pid: u32, address: u64) -> Option<String> {
        self.load(pid);
        let below =
            self.spaces[&pid].iter().filter(|region| region.mapping.addresses.start <= address);
        let Region { mapping, module } =
            below.max_by_key(|region| region.mapping.addresses.start)?.as_ref();
        let (mut module, start) = (lock(module), mapping.addresses.end - 1);
        let in_file =
            module.address_in_file(mapping, start).wrapping_add(address.wrapping_sub(start));
        module.variable(in_file)
    }

    fn kernel_variable(&mut self, address: u64) -> Option<String> {
        let symbol = self.kernel_symbols().at(address).filter(|symbol| !symbol.is_function)?;
        Some(symbol.name.clone())
    }
}

/// One thread at a time has the stacks, so this never waits.
fn lock(module: &Mutex<Module>) -> MutexGuard<'_, Module> {
    module.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(target_arch = "x86_64")]
fn unwinding_state(registers: Registers) -> UnwindRegsNative {
    UnwindRegsNative::new(registers.instruction, registers.stack, registers.frame)
}

#[cfg(target_arch = "aarch64")]
fn unwinding_state(registers: Registers) -> UnwindRegsNative {
    let mask = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
    UnwindRegsNative::new_with_ptr_auth_mask(mask, registers.link, registers.stack, registers.frame)
}
