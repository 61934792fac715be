//! From a copy of a stack to the names of its callers, and from an address to a variable's name.
//!
//! User stacks are unwound with `.eh_frame`, so they need no frame pointers.

mod late;
mod module;
mod origins;
mod unwinding;

use crate::model::event::{Event, EventKind, Registers, Stack, Task};
use crate::model::mapping::{MappedFile, Mapping, replaced_by_patches, without_patches};
use crate::model::stack::{CodeOrigin, DEEPEST_STACK, Frame, LateStacks, Symbolizer};
use crate::os::procfs;
use crate::symbols::kallsyms::Symbols;
use framehop::{CacheNative, MayAllocateDuringUnwind};
use late::LateReader;
use module::Module;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Each is held open. With this many, those that no process maps are closed.
const MANY_FILES: usize = 100;
const MAX_ANONYMOUS_REGIONS: usize = 1024;

struct Region {
    mapping: Mapping,
    module: Arc<Mutex<Module>>,
}

/// The code of one process.
#[derive(Clone, Default)]
struct Space {
    /// The latest mapping comes last.
    regions: Vec<Arc<Region>>,
    /// The code that has no file, the latest last. Code that is compiled at run time comes and goes
    /// by the thousand, so only some of it is remembered.
    anonymous: VecDeque<AnonymousCode>,
    /// It is opened with the first frame of such code.
    perf_map: Option<Arc<dyn CodeOrigin>>,
}

#[derive(Clone)]
struct AnonymousCode {
    addresses: Range<u64>,
    is_vdso: bool,
}

#[derive(Default)]
pub(crate) struct Stacks {
    spaces: FxHashMap<u32, Space>,
    /// The key is a file's device and inode.
    modules: HashMap<MappedFile, Arc<Mutex<Module>>>,
    kernel: Option<Symbols>,
    kernel_frames: FxHashMap<u64, Frame>,
    cache: CacheNative<MayAllocateDuringUnwind>,
    late: LateReader,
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
            space.insert(Space::default());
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
        space.regions.retain(|old| {
            old.mapping.addresses.start < new.start || old.mapping.addresses.end > new.end
        });
        if mapping.file.inode == 0 {
            space
                .anonymous
                .retain(|old| old.addresses.start < new.start || old.addresses.end > new.end);
            if space.anonymous.len() == MAX_ANONYMOUS_REGIONS {
                space.anonymous.pop_front();
            }
            let is_vdso = mapping.path.as_os_str() == "[vdso]";
            space.anonymous.push_back(AnonymousCode { addresses: new.clone(), is_vdso });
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
        space
            .regions
            .push(Arc::new(Region { mapping: mapping.clone(), module: Arc::clone(module) }));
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
                    Some(space) => {
                        self.spaces.insert(task.pid, Space { perf_map: None, ..space.clone() })
                    }
                    None => self.spaces.remove(&task.pid),
                };
            }
            EventKind::Executed(_) => {
                self.spaces.insert(task.pid, Space::default());
            }
            EventKind::Exited if task.pid == task.tid => {
                self.spaces.remove(&task.pid);
            }
            _ => {}
        }
    }

    fn user_frames(&mut self, pid: u32, stack: &Stack, most: usize) -> Vec<Frame> {
        self.load(pid);
        let space = self.spaces.entry(pid).or_default();
        unwinding::unwind(pid, space, stack, most, &mut self.cache)
    }

    fn kernel_frames(&mut self, stack: &Stack) -> Vec<Frame> {
        let symbols = self.kernel.get_or_insert_with(|| Symbols::read().unwrap_or_default());
        let describe = |address: &u64| match symbols.at(address - 1) {
            Some(symbol) => kernel_frame(&symbol.name),
            None => Frame::named(&format!("{address:#x}")),
        };
        let frame =
            |address| self.kernel_frames.entry(address).or_insert_with_key(describe).clone();
        stack.kernel_chain().map(frame).collect()
    }

    /// A file's variables follow its code.
    fn variable(&mut self, pid: u32, address: u64) -> Option<String> {
        self.load(pid);
        let below = self.spaces[&pid]
            .regions
            .iter()
            .filter(|region| region.mapping.addresses.start <= address);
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

    fn read_sleeper(&mut self, task: Task, registers: Registers) -> Option<LateStacks> {
        let (user, names, read_at) = self.late.sleeper(task, registers.stack)?;
        let stack = Stack { registers: Some(registers), user: &user, ..Stack::NONE };
        let user = self.user_frames(task.pid, &stack, DEEPEST_STACK);
        Some(LateStacks {
            user,
            kernel: names.iter().map(|name| kernel_frame(name)).collect(),
            read_at,
        })
    }

    fn read_goroutine(&mut self, pid: u32, record: u64) -> Option<LateStacks> {
        let (registers, user, read_at) = self.late.goroutine(pid, record)?;
        let stack = Stack { registers: Some(registers), user: &user, ..Stack::NONE };
        Some(LateStacks {
            user: self.user_frames(pid, &stack, DEEPEST_STACK),
            kernel: Vec::new(),
            read_at,
        })
    }

    fn read_descriptor(
        &mut self,
        task: Task,
        descriptor: u32,
        since: u64,
    ) -> Option<(String, u64)> {
        self.late.descriptor(task, descriptor, since)
    }
}

/// The compiler's clones of a function go by its name.
fn kernel_frame(symbol: &str) -> Frame {
    Frame::named(symbol.split('.').next().unwrap_or_default())
}

/// One thread at a time has the stacks, so this never waits.
fn lock(module: &Mutex<Module>) -> MutexGuard<'_, Module> {
    module.lock().unwrap_or_else(PoisonError::into_inner)
}
