//! The recorder as machine code, which `build.rs` has compiled from `injected/`.

use super::PAGE;
use super::machine::{QuickHooks, STUB_STACK_BYTES, is_self_contained, stack_bytes};
use flat_recorder::patch::layout::{SCRIPT_STACK_BYTES, Site};
use std::collections::HashMap;
use std::sync::LazyLock;

const PLAIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plain.elf"));
const SCRIPTED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/scripted.elf"));
const THUNKS: [&str; 8] =
    ["enter", "exit", "jump", "jump_to", "jump_through", "join", "returned", "wait"];
const THUNKS_OF_SCRIPTS: [&str; 2] = ["point", "count"];

pub(in crate::engine::patch) struct Injected {
    /// It runs at any address.
    pub bytes: Vec<u8>,
    /// Whether it follows a program.
    pub is_scripted: bool,
    /// The offset of each thunk, by its symbol.
    thunks: HashMap<String, usize>,
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    pub(super) quick_hooks: QuickHooks,
}

type Loaded = LazyLock<Result<Injected, &'static str>>;

impl Injected {
    /// Fails if this build has none, or its compiler has made code that must not be injected.
    pub fn get(is_scripted: bool) -> Result<&'static Self, &'static str> {
        if nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE) != Ok(Some(PAGE as i64)) {
            return Err("patching needs a kernel with pages of 4 KiB");
        }
        static BOTH: [Loaded; 2] =
            [LazyLock::new(|| Injected::checked(false)), LazyLock::new(|| Injected::checked(true))];
        BOTH[usize::from(is_scripted)].as_ref().map_err(|reason| *reason)
    }

    fn checked(is_scripted: bool) -> Result<Self, &'static str> {
        let injected =
            Self::load(is_scripted).ok_or("flat-probe was built without the code to inject")?;
        if !is_self_contained(&injected.bytes) || injected.stack_bytes() > SCRIPT_STACK_BYTES as i64
        {
            return Err("the compiler that built flat-probe made code that cannot be injected");
        }
        Ok(injected)
    }

    fn load(is_scripted: bool) -> Option<Self> {
        let elf = sdt_reader::Elf::from_bytes(if is_scripted { SCRIPTED } else { PLAIN }).ok()?;
        let start = elf.section_range(".text")?.start;
        let offset_of = |symbol: &str| elf.symbol_address(symbol).ok()??.checked_sub(start);
        let mut thunks = HashMap::new();
        for name in THUNKS.iter().chain(THUNKS_OF_SCRIPTS.iter().filter(|_| is_scripted)) {
            for symbol in [false, true].map(|is_filtered| symbol(name, is_filtered)) {
                let offset = offset_of(&symbol)?;
                thunks.insert(symbol, offset as usize);
            }
        }
        let bytes = elf.section_data(".text").ok()??.to_vec();
        Some(Self { quick_hooks: QuickHooks::find(&bytes, offset_of), bytes, is_scripted, thunks })
    }

    /// The most stack that any hook takes. It depends on the compiler.
    pub fn stack_bytes(&self) -> i64 {
        self.stack_bytes_without(&[])
    }

    /// The same where the goroutine is known, so that scripts can leave its stack. On the way they
    /// take no more than the other hooks do.
    pub fn goroutine_stack_bytes(&self) -> i64 {
        self.stack_bytes_without(&["enter", "exit", "returned", "point"])
    }

    fn stack_bytes_without(&self, names: &[&str]) -> i64 {
        let is_left_out = |known: &str| {
            names.iter().any(|name| known == symbol(name, false) || known == symbol(name, true))
        };
        let offsets = self.thunks.iter().filter(|(known, _)| !is_left_out(known));
        let each = offsets.map(|(_, offset)| stack_bytes(&self.bytes, *offset as u64));
        let words = if self.is_scripted { 8 * Site::MAX_WORDS as i64 } else { 0 };
        STUB_STACK_BYTES + words + each.max().unwrap_or(0)
    }

    /// `name` is one of [`THUNKS`].
    pub fn thunk(&self, name: &str, is_filtered: bool) -> usize {
        self.thunks[&symbol(name, is_filtered)]
    }
}

fn symbol(name: &str, is_filtered: bool) -> String {
    format!("flat_{name}{}", if is_filtered { "_filtered" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::decode::patching::HOOK_STACK_BYTES;

    #[test]
    fn a_hook_takes_no_more_stack_than_a_goroutine_is_checked_for() {
        let bytes = Injected::get(false).unwrap().stack_bytes();
        assert!((200..=HOOK_STACK_BYTES).contains(&bytes), "{bytes}");
        let bytes = Injected::get(true).unwrap().goroutine_stack_bytes();
        assert!((200..=HOOK_STACK_BYTES).contains(&bytes), "{bytes}");
    }
}
