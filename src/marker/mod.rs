//! The run-time half of the macros. `docs/marker-format.md` specifies what they emit.

// Without markers, only the checking of arguments is left to use this.
#![cfg_attr(not(flat_live), allow(dead_code))]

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
