//! What a program knows about one of its annotated functions.

use crate::once::LeakedOnce;
use crate::path::declared_rust_path;
use flat_recorder::functions::{self, PositionCache};

const FLAG_FUTURE: u8 = 2;

/// A static, one for each annotated function and shared by its generic instances.
pub struct Function {
    /// The markers' name without `__entry`.
    pub(crate) stem: &'static str,
    /// The flags that the function's site records carry.
    pub(crate) flags: u8,
    /// The names in its `args`, separated by commas.
    argument_names: &'static str,
    positions: PositionCache,
    /// The `type_name` of an item nested in it.
    nested: fn() -> &'static str,
    path: LeakedOnce<String>,
}

impl Function {
    pub const fn new(
        stem: &'static str,
        flags: u8,
        argument_names: &'static str,
        nested: fn() -> &'static str,
    ) -> Self {
        Self {
            stem,
            flags,
            argument_names,
            positions: PositionCache::new(),
            nested,
            path: LeakedOnce::new(),
        }
    }

    /// The path with generic arguments. It does not allocate.
    pub(crate) fn raw_path(&self) -> &'static str {
        let nested = (self.nested)();
        nested
            .rsplit_once("::")
            .map_or(nested, |(outer, _)| outer)
            .trim_end_matches("::{{closure}}")
    }

    /// The path as reports give it.
    pub(crate) fn path(&self) -> &str {
        self.path.get_or_init(|| declared_rust_path(self.raw_path()))
    }

    pub(crate) fn is_future(&self) -> bool {
        self.flags & FLAG_FUTURE != 0
    }
}

impl functions::Function for Function {
    fn stem(&self) -> &str {
        self.stem
    }

    fn path(&self) -> &str {
        self.raw_path()
    }

    fn argument_names(&self) -> &str {
        self.argument_names
    }

    fn flags(&self) -> u64 {
        self.flags.into()
    }

    #[inline(always)]
    fn positions(&self) -> &PositionCache {
        &self.positions
    }
}
