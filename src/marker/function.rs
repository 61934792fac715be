//! What a program knows about one of its annotated functions.

use super::call::Sites;
use super::guard::{flag, site};
use super::operands::MAX_OPERANDS;
use crate::once::LeakedOnce;
use crate::path::declared_rust_path;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU64;
use flat_recorder::functions::{self, PositionCache};

/// A static, one for each annotated function and shared by its generic instances.
pub struct Function {
    /// The markers' name without `__entry`, or the whole name of a probe that has no markers.
    pub(crate) stem: &'static str,
    pub(super) flags: u8,
    /// The names in its `args`, separated by commas.
    pub(super) argument_names: &'static str,
    positions: PositionCache,
    /// It gives the `type_name` of an item nested in the function. A probe that is named at run time
    /// has none.
    nested: Option<Sites>,
    path: LeakedOnce<String>,
    /// Who inside the program may listen to it, as `hooks` has last found.
    pub(crate) audience: AtomicU64,
}

impl Function {
    pub const fn new(
        stem: &'static str,
        flags: u8,
        argument_names: &'static str,
        nested: Option<Sites>,
    ) -> Self {
        Self {
            stem,
            flags,
            argument_names,
            positions: PositionCache::new(),
            nested,
            path: LeakedOnce::new(),
            audience: AtomicU64::new(0),
        }
    }

    /// The path with generic arguments. It does not allocate.
    pub(crate) fn raw_path(&self) -> &'static str {
        let Some(sites) = self.nested else { return self.stem };
        let nested = sites(site::NONE, 0, &[MaybeUninit::uninit(); MAX_OPERANDS]);
        nested
            .rsplit_once("::")
            .map_or(nested, |(outer, _)| outer)
            .trim_end_matches("::{{closure}}")
    }

    /// The path as reports give it.
    pub(crate) fn path(&self) -> &'static str {
        self.path.get_or_init(|| declared_rust_path(self.raw_path()))
    }

    #[inline(always)]
    pub(crate) fn is_future(&self) -> bool {
        self.flags & flag::FUTURE != 0
    }
}

impl functions::Function for Function {
    fn stem(&self) -> &str {
        if self.nested.is_some() { self.stem } else { "" }
    }

    fn path(&self) -> &str {
        self.raw_path()
    }

    fn argument_names(&self) -> &str {
        self.argument_names
    }

    fn flags(&self) -> u64 {
        (self.flags & !flag::MOVES).into()
    }

    #[inline(always)]
    fn positions(&self) -> &PositionCache {
        &self.positions
    }
}
