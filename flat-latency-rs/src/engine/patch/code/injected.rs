//! The recorder as machine code, which `build.rs` has compiled from `injected/`.

use super::PAGE;
use super::machine::{QuickHooks, STUB_STACK_BYTES, is_self_contained, stack_bytes};
use std::collections::HashMap;
use std::sync::LazyLock;

const FILE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/injected.elf"));
const THUNKS: [&str; 8] =
    ["enter", "exit", "jump", "jump_to", "jump_through", "join", "returned", "wait"];

pub(in crate::engine::patch) struct Injected {
    /// It runs at any address.
    pub bytes: Vec<u8>,
    /// The offset of each thunk, by its symbol.
    thunks: HashMap<String, usize>,
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    pub(super) quick_hooks: QuickHooks,
}

impl Injected {
    /// Fails if this build has none, or its compiler has made code that must not be injected.
    pub fn get() -> Result<&'static Self, &'static str> {
        if nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE) != Ok(Some(PAGE as i64)) {
            return Err("patching needs a kernel with pages of 4 KiB");
        }
        static LOADED: LazyLock<Option<Injected>> = LazyLock::new(Injected::load);
        let injected = LOADED.as_ref().ok_or("flat-probe was built without the patch engine")?;
        static IS_SOUND: LazyLock<bool> =
            LazyLock::new(|| LOADED.as_ref().is_some_and(|it| is_self_contained(&it.bytes)));
        if !*IS_SOUND {
            return Err("the compiler that built flat-probe made code that cannot be injected");
        }
        Ok(injected)
    }

    fn load() -> Option<Self> {
        let elf = sdt_reader::Elf::from_bytes(FILE).ok()?;
        let start = elf.section_range(".text")?.start;
        let offset_of = |symbol: &str| elf.symbol_address(symbol).ok()??.checked_sub(start);
        let mut thunks = HashMap::new();
        for is_filtered in [false, true] {
            for symbol in THUNKS.map(|name| symbol(name, is_filtered)) {
                let offset = offset_of(&symbol)?;
                thunks.insert(symbol, offset as usize);
            }
        }
        let bytes = elf.section_data(".text").ok()??.to_vec();
        Some(Self { quick_hooks: QuickHooks::find(&bytes, offset_of)?, bytes, thunks })
    }

    /// The most stack that any hook takes. It depends on the compiler.
    pub fn stack_bytes(&self) -> i64 {
        let each = self.thunks.values().map(|offset| stack_bytes(&self.bytes, *offset as u64));
        STUB_STACK_BYTES + each.max().unwrap_or(0)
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
        let bytes = Injected::get().unwrap().stack_bytes();
        assert!((200..=HOOK_STACK_BYTES).contains(&bytes), "{bytes}");
    }
}
