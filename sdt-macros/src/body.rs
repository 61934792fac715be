//! Rewriting a function's body so that it fires its markers.

use crate::attribute::is_named;
use crate::site::{self, Name, Role, Site, flag};
use crate::{future, parameters};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, ImplItemFn, Item, Macro, Result, ReturnType, Signature, Stmt, Type};

/// The validated options of one function.
pub struct Probe {
    pub flat: TokenStream,
    pub provider: Name,
    pub name: Name,
    pub args: Vec<Ident>,
    pub ret: bool,
    pub gated: bool,
}

impl Probe {
    pub fn instrument(&self, function: &mut ImplItemFn) -> Result<()> {
        let ImplItemFn { attrs, sig, block, .. } = function;
        if sig.asyncness.is_some() {
            // `tracing::instrument` would record a parameter that got a name.
            let traced = attrs.iter().any(|attribute| is_named(attribute, "instrument"));
            let moves = parameters::move_all(sig, !traced);
            let output = match &sig.output {
                ReturnType::Type(_, output) => Some((**output).clone()),
                ReturnType::Default => None,
            };
            self.instrument_future(block, quote!(move), moves, output);
            return Ok(());
        }
        // With an early `return`, the block at the end is only one of the futures returned.
        let returns_early = Exits::of(block, |_| ()).returns;
        if !returns_early {
            future::check_captures(sig, block, &self.args)?;
        }
        match future::tail_block(block) {
            Some(tail) if !returns_early => {
                let output = future::declared_output(&sig.output);
                let capture = tail.capture.to_token_stream();
                self.instrument_future(&mut tail.block, capture, TokenStream::new(), output);
            }
            _ => self.instrument_call(sig, block),
        }
        Ok(())
    }

    fn instrument_call(&self, signature: &mut Signature, body: &mut Block) {
        let (flat, call) = (&self.flat, guard());
        let notes_returns = (self.ret || !self.gated) && !never_returns(signature);
        let returning = |value| quote!(#flat::__private::Call::returning(#value, &mut #call));

        let exits = Exits::of(body, |value| {
            if notes_returns && !value.as_deref().is_some_and(is_closure) {
                let plain = value.take().map_or_else(|| quote!(()), ToTokens::into_token_stream);
                *value = Some(Box::new(Expr::Verbatim(returning(plain))));
            }
        });
        let tail = if notes_returns && !ends_in_closure(body) {
            returning(quote!(if true #body else { #flat::__private::absent() }))
        } else {
            nested(body)
        };

        let mut flags = if self.gated { flag::IDENTITY } else { 0 };
        if future::is_named_in(&signature.output) {
            flags |= flag::MAKES_FUTURE;
        }
        let extra_roles: &[Role] =
            if self.ret && exits.macros { &[Role::ReturnUnseen] } else { &[] };
        let idle = self.idle_call(flags, extra_roles);
        let moves = parameters::move_trailing(signature);
        let enter = self.enter(&call.to_token_stream());
        replace_statements(body, quote!(let mut #call = #idle; #moves #enter #tail));
    }

    fn instrument_future(
        &self,
        body: &mut Block,
        capture: TokenStream,
        moves: TokenStream,
        output: Option<Type>,
    ) {
        let (flat, call) = (&self.flat, guard());
        let idle = self.idle_call(flag::IDENTITY | flag::FUTURE, &[Role::Resume, Role::Suspend]);
        let enter = self.enter(&quote!(#call.0));
        // An async block has no signature: its first `return` gives `?` and coercions their type.
        let hint = output
            .map(future::inferable)
            .map(|output| quote!(if false { return #flat::__private::absent::<#output>(); }));
        let nested = nested(body);
        let statements = quote! {
            let mut #call = #flat::__private::FutureCall(#idle);
            #enter
            #call.drive(async #capture { #moves #hint #nested }).await
        };
        replace_statements(body, statements);
    }

    fn enter(&self, call: &TokenStream) -> TokenStream {
        let flat = &self.flat;
        let list = site::list(&quote!(#flat::__private), &self.args);
        quote!(if #call.wanted() { #call.enter(#list); })
    }

    /// A block that defines the function's sites, out of the body's sight, and yields its guard.
    fn idle_call(&self, flags: u8, extra_roles: &[Role]) -> TokenStream {
        let Self { flat, gated, .. } = self;
        let flags = if *gated { flags } else { flags | flag::UNGATED };
        let stem = self.name.as_str();
        // One semaphore serves all of a function's markers, so listening to any one fires it.
        let suffix = if *gated { "entry" } else { "ungated" };
        let semaphore = site::semaphore_symbol(&self.provider, &format!("{stem}__{suffix}"));
        let raised =
            if *gated { quote!(#flat::__semaphore_raised!(#semaphore)) } else { quote!(false) };
        let roles = [Role::Entry, Role::Return, Role::Unwind].iter().chain(extra_roles);
        let sites = roles.map(|&role| self.site_method(role, flags, &semaphore));
        let function = quote!(#flat::__private::Function);
        let names = self.argument_names();
        let described =
            quote!(#function::new(#stem, #flags, #names, ::core::any::type_name::<__Flat>));
        let path_function = site::path_function(function.clone(), described);
        let report = if self.ret { quote!(TheValue<_>) } else { quote!(NoValue) };
        quote! {{
            #path_function
            struct __Flat;
            impl #flat::__private::Sites for __Flat {
                const GATED: bool = #gated;

                #[inline(always)]
                fn function() -> &'static #function { __flat() }

                #[inline(always)]
                fn semaphore_raised() -> bool { #raised }

                #(#sites)*
            }
            #flat::__private::Call::<__Flat, #flat::__private::#report>::idle()
        }}
    }

    fn argument_names(&self) -> String {
        Vec::from_iter(self.args.iter().map(|name| name.unraw().to_string())).join(",")
    }

    fn site_method(&self, role: Role, flags: u8, semaphore: &str) -> TokenStream {
        let flat = &self.flat;
        let value = Some(usize::from(self.ret));
        let (method, suffix, arguments) = match role {
            Role::Entry | Role::Mark => ("entry", "entry", Some(self.args.len())),
            Role::Return => ("returned", "return", value),
            Role::ReturnUnseen => ("returned_unseen", "return", value),
            Role::Unwind => ("unwound", "unwind", None),
            Role::Resume => ("resumed", "resume", None),
            Role::Suspend => ("suspended", "suspend", None),
        };
        let names = if matches!(role, Role::Entry) { self.argument_names() } else { String::new() };
        let site = Site {
            flat,
            provider: &self.provider,
            name: format!("{}__{suffix}", self.name.as_str()),
            semaphore,
            role,
            flags,
            arguments: arguments.unwrap_or(0),
            names: &names,
        }
        .emit();
        let method = format_ident!("{method}");
        match arguments {
            Some(_) => quote! {
                #[inline(always)]
                fn #method<S: #flat::__private::Shape>(
                    _call: usize,
                    operands: &#flat::__private::Operands<S>,
                ) { #site }
            },
            None => quote! {
                #[inline(always)]
                fn #method(_call: usize) {
                    let operands = &#flat::__private::List::operands(&());
                    #site
                }
            },
        }
    }
}

pub fn never_returns(signature: &Signature) -> bool {
    matches!(&signature.output, ReturnType::Type(_, output) if matches!(**output, Type::Never(_)))
}

fn guard() -> Ident {
    Ident::new("__flat_call", Span::mixed_site())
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
