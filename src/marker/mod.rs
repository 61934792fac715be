//! The run-time half of the macros. `docs/marker-format.md` specifies what they emit.

#[cfg(flat_live)]
pub mod call;
#[cfg(flat_live)]
mod emit;
pub mod function;
#[cfg(flat_live)]
pub mod future;
pub mod operands;
pub mod value;

#[cfg(not(flat_live))]
mod inert {
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __site {
        (operands: $operands:expr, $($rest:tt)*) => {{
            let _ = $operands;
        }};
    }

    #[doc(hidden)]
    #[macro_export]
    macro_rules! __semaphore_raised {
        ($($marker:tt)*) => {
            false
        };
    }
}
