//! The procedural macros of `flat-sdt`. Use them through that crate, which documents them.
//!
//! They parse, validate and expand; the assembly and the run-time types live in `flat`.

#![forbid(unsafe_code)]

mod attribute;
mod body;
mod future;
mod mark;
mod options;
mod parameters;
mod site;

use attribute::Mode;
use proc_macro::TokenStream;

#[allow(missing_docs, reason = "documented where `flat` exports it")]
#[proc_macro_attribute]
pub fn probe(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute::expand(options.into(), item.into(), Mode::Live).into()
}

#[allow(missing_docs, reason = "documented where `flat` exports it")]
#[proc_macro_attribute]
pub fn probe_inert(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute::expand(options.into(), item.into(), Mode::Inert).into()
}

/// See `flat::mark!`.
#[proc_macro]
pub fn mark(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as mark::Mark).eager().into()
}

/// See `flat::mark_lazy!`.
#[proc_macro]
pub fn mark_lazy(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as mark::Mark).lazy().into()
}

/// See `flat::enabled!`.
#[proc_macro]
pub fn enabled(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as mark::Mark).enabled().into()
}
