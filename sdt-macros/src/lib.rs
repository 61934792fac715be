//! The procedural macros of `flat-sdt`. Use them through that crate, which documents them.
//!
//! They parse, validate and expand; the assembly and the run-time types live in `flat`. Each has an
//! inert twin for builds without markers, which validates alike and emits the plain code.

#![forbid(unsafe_code)]

mod arguments;
mod attribute;
mod blocks;
mod body;
mod future;
mod mark;
mod options;
mod parameters;
mod probe;
mod site;
mod span;

use proc_macro::TokenStream;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Live,
    Inert,
}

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
    syn::parse_macro_input!(input as mark::Mark).eager(Mode::Live).into()
}

/// See `flat::mark_lazy!`.
#[proc_macro]
pub fn mark_lazy(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as mark::Mark).lazy(Mode::Live).into()
}

/// See `flat::enabled!`.
#[proc_macro]
pub fn enabled(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as mark::Mark).enabled(Mode::Live).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn span(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as span::BlockSpan).expand(Mode::Live).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn begin_future(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as mark::Mark).begin_future().into()
}

#[doc(hidden)]
#[proc_macro]
pub fn mark_inert(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as mark::Mark).eager(Mode::Inert).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn mark_lazy_inert(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as mark::Mark).lazy(Mode::Inert).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn enabled_inert(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as mark::Mark).enabled(Mode::Inert).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn span_inert(input: TokenStream) -> TokenStream {
    syn::parse_macro_input!(input as span::BlockSpan).expand(Mode::Inert).into()
}
