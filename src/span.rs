//! Timing a block.

use core::fmt;
use core::marker::PhantomData;

/// Times a block, from here until the guard is dropped.
///
/// ```
/// fn load(bytes: &[u8]) -> usize {
///     let _span = flat::span!("decode", length = bytes.len());
///     bytes.iter().filter(|byte| byte.is_ascii()).count()
/// }
///
/// let results = flat::measure("decode", || load(b"GET /"));
/// assert_eq!(results.get("load::decode").unwrap().count(), 1);
/// ```
///
/// The span is a probe like an annotated function: it has markers, and its path is that of the
/// function around it, followed by its name. Its arguments are those of the attribute's `args`.
///
/// Bind the guard to a name such as `_span`, since `let _ = ...` drops it at once. It belongs to its
/// thread, so a future that holds it across an `.await` is not `Send`. Use
/// [`probed`](crate::ProbeFuture::probed) there.
#[macro_export]
macro_rules! span {
    ($($input:tt)*) => { $crate::__private::span!($crate; $($input)*) };
}

/// The guard that [`span!`] gives.
#[must_use = "the span ends when this is dropped"]
pub struct Span {
    #[cfg(flat_live)]
    #[doc(hidden)]
    pub __call: crate::marker::call::Call,
    on_one_thread: PhantomData<*const ()>,
}

impl Span {
    #[doc(hidden)]
    #[inline]
    pub fn __idle() -> Self {
        Self {
            #[cfg(flat_live)]
            __call: crate::marker::call::Call::idle(),
            on_one_thread: PhantomData,
        }
    }
}

// A build without markers must accept and refuse the same programs, and `drop(span)` is no mistake.
impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {}
}

impl fmt::Debug for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Span").finish_non_exhaustive()
    }
}
