//! Rewriting a function's body so that it fires its markers.

use crate::arguments::mentions;
use crate::attribute::is_named;
use crate::future;
use crate::parameters;
use crate::probe::{Calls, Probe, Report, guard};
use crate::site::flag;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, Expr, Item, Macro, Pat, ReturnType, Signature, Stmt, Type};

/// The parts of a function, wherever it is declared.
pub struct Function<'a> {
    pub attrs: &'a mut Vec<Attribute>,
    pub sig: &'a mut Signature,
    pub block: &'a mut Block,
}

pub fn instrument(probe: &Probe, Function { attrs, sig, block }: Function) {
    // `tracing::instrument` would record a parameter that got a name, and miss those that lost theirs.
    let is_traced = attrs.iter().any(may_trace);
    let output = match &sig.output {
        ReturnType::Type(_, output) => Some((**output).clone()),
        ReturnType::Default => None,
    };
    if sig.asyncness.is_some() {
        let moves = parameters::move_all(sig, &probe.args, is_traced);
        return instrument_async_block(probe, block, quote!(move), moves, output);
    }
    // With an early `return`, the block at the end is only one of the futures returned.
    if future::tail_block(block).is_some() && !Exits::of(block, |_| ()).returns {
        return instrument_maker(probe, sig, block);
    }
    if probe.report == Report::Failures {
        let moves = parameters::move_all(sig, &probe.args, is_traced);
        return instrument_closure(probe, block, moves, output);
    }
    instrument_call(probe, sig, block);
    hide_from_lints_of_shape(sig, block);
}

fn may_trace(attribute: &Attribute) -> bool {
    is_named(attribute, "instrument")
        || is_named(attribute, "cfg_attr")
            && mentions(attribute.to_token_stream(), &|name| name == "instrument")
}

/// Whether the body begins as those that are made here do.
pub fn is_instrumented(body: &Block) -> bool {
    let [Stmt::Expr(Expr::Block(inner), None)] = &body.stmts[..] else { return false };
    inner.block.stmts.iter().take(2).any(|statement| {
        matches!(statement, Stmt::Local(local) if matches!(&local.pat, Pat::Ident(it) if it.ident == guard()))
    })
}

/// Clippy wants these methods to be one expression, unless a macro has written their braces.
fn hide_from_lints_of_shape(signature: &Signature, body: &mut Block) {
    if signature.ident == "clone" || signature.ident == "partial_cmp" {
        body.brace_token = syn::token::Brace(Span::call_site());
    }
}

fn instrument_call(probe: &Probe, signature: &mut Signature, body: &mut Block) {
    let (private, call, reporter) = (probe.private(), guard(), probe.reporter());
    let notes_returns =
        (probe.report == Report::Value || !probe.is_gated) && !never_returns(signature);
    let returning = |value| quote!(#private::returning(#value, &mut #call, #reporter));

    let exits = Exits::of(body, |value| {
        if notes_returns && !value.as_deref().is_some_and(is_closure) {
            let plain = value.take().map_or_else(|| quote!(()), ToTokens::into_token_stream);
            *value = Some(Box::new(Expr::Verbatim(returning(plain))));
        }
    });
    let tail = if notes_returns && !ends_in_closure(body) {
        returning(quote!(if true #body else { #private::absent() }))
    } else {
        nested(body)
    };

    let flags = if future::is_named_in(&signature.output) { flag::MAKES_FUTURE } else { 0 };
    let begin = probe.begin(&Calls { flags, has_unseen_returns: exits.macros, ..Calls::default() });
    let moves = parameters::move_trailing(signature, &probe.args);
    replace_statements(body, quote!(#begin #moves #tail));
}

/// A guard cannot see what `?` or a macro returns, so for `err` the body runs in a closure.
fn instrument_closure(probe: &Probe, body: &mut Block, moves: TokenStream, output: Option<Type>) {
    let (private, call, reporter) = (probe.private(), guard(), probe.reporter());
    let begin = probe.begin(&Calls::default());
    let (output, nested) = (output.map(future::inferable), nested(body));
    let result = quote!(#private::call_once(move || -> #output { #moves #nested }));
    replace_statements(body, quote!(#begin #private::returning(#result, &mut #call, #reporter)));
}

/// A function that ends in an `async` block.
fn instrument_maker(probe: &Probe, signature: &mut Signature, body: &mut Block) {
    let (output, is_only_block) =
        (future::declared_output(&signature.output), body.stmts.len() == 1);
    let Some(future) = future::tail_block(body) else { return };
    let Expr::Async(block) = future else { return };
    if is_only_block && future::owns_arguments(signature, block, &probe.args) {
        let capture = block.capture.to_token_stream();
        return instrument_async_block(
            probe,
            &mut block.block,
            capture,
            TokenStream::new(),
            output,
        );
    }
    // The call begins with the function's own work, and its future takes the guard along.
    let (private, call, reporter) = (probe.private(), guard(), probe.reporter());
    if let Some(hint) = output_hint(probe, output.filter(|it| !matches!(it, Type::Never(_)))) {
        block.block.stmts.insert(0, Stmt::Expr(Expr::Verbatim(hint), None));
    }
    *future = Expr::Verbatim(quote!(#private::continue_in(#future, #call, #reporter)));
    let begin = probe.begin(&Calls { flags: flag::FUTURE | flag::MOVES, ..Calls::default() });
    let nested = nested(body);
    replace_statements(body, quote!(#begin #nested));
}

fn instrument_async_block(
    probe: &Probe,
    body: &mut Block,
    capture: TokenStream,
    moves: TokenStream,
    output: Option<Type>,
) {
    let (private, call, reporter) = (probe.private(), guard(), probe.reporter());
    let begin = probe.begin(&Calls { flags: flag::FUTURE, ..Calls::default() });
    let diverges = matches!(output, Some(Type::Never(_)));
    let hint = output_hint(probe, output);
    let nested = nested(body);
    let mut result = quote!(#private::drive(&mut #call, #reporter, async #capture { #moves #hint #nested }).await);
    if diverges {
        result = quote!(match #result {});
    }
    replace_statements(body, quote!(#begin #result));
}

/// An async block has no signature: its first `return` gives `?` and coercions their type.
fn output_hint(probe: &Probe, output: Option<Type>) -> Option<TokenStream> {
    let private = probe.private();
    let output = match output? {
        Type::Never(_) => syn::parse_quote!(#private::Never),
        other => future::inferable(other),
    };
    Some(quote!(if false { return #private::absent::<#output>(); }))
}

pub fn never_returns(signature: &Signature) -> bool {
    matches!(&signature.output, ReturnType::Type(_, output) if matches!(**output, Type::Never(_)))
}

/// Passing a closure through a function would hide its expected signature from it.
fn is_closure(expression: &Expr) -> bool {
    match expression {
        Expr::Block(inner) => ends_in_closure(&inner.block),
        Expr::Unsafe(inner) => ends_in_closure(&inner.block),
        Expr::Paren(inner) => is_closure(&inner.expr),
        _ => matches!(expression, Expr::Closure(_)),
    }
}

fn ends_in_closure(block: &Block) -> bool {
    matches!(block.stmts.last(), Some(Stmt::Expr(tail, None)) if is_closure(tail))
}

/// The body as an expression. The label keeps `unused_braces` quiet; with any other span than
/// the author's, it would change the block's edition.
fn nested(body: &Block) -> TokenStream {
    let label = syn::Lifetime::new("'__flat_body", body.brace_token.span.open());
    quote!(#label: #body)
}

/// The outer braces stay the author's, so that lints still see the function as theirs. The inner
/// ones are of this crate's edition, which drops the body's temporaries before the guard.
fn replace_statements(body: &mut Block, statements: TokenStream) {
    body.stmts = vec![Stmt::Expr(Expr::Verbatim(quote!({ #statements })), None)];
}

/// The ways out of a body that its syntax shows.
struct Exits<F> {
    returns: bool,
    /// A macro may hold a `return` that cannot be seen from here.
    macros: bool,
    on_return: F,
}

impl<F: FnMut(&mut Option<Box<Expr>>)> Exits<F> {
    fn of(body: &mut Block, on_return: F) -> Self {
        let mut exits = Self { returns: false, macros: false, on_return };
        exits.visit_block_mut(body);
        exits
    }
}

impl<F: FnMut(&mut Option<Box<Expr>>)> VisitMut for Exits<F> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        if matches!(expression, Expr::Closure(_) | Expr::Async(_) | Expr::Const(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expression);
        if let Expr::Return(exit) = expression {
            self.returns = true;
            (self.on_return)(&mut exit.expr);
        }
    }

    fn visit_macro_mut(&mut self, _: &mut Macro) {
        self.macros = true;
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}
