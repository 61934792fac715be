//! Recognising functions that return a future, and the type that the future yields.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{
    AssocType, Block, Error, Expr, ExprAsync, Ident, Result, ReturnType, Signature, Stmt, Type,
};

/// The `async` block that a body ends in, bare or in `Box::pin`, as `#[async_trait]` writes it.
pub fn tail_block(body: &mut Block) -> Option<&mut ExprAsync> {
    let Some(Stmt::Expr(tail, None)) = body.stmts.last_mut() else { return None };
    match tail {
        Expr::Async(block) => Some(block),
        Expr::Call(call) if is_box_pin(&call.func) => match call.args.first_mut()? {
            Expr::Async(block) => Some(block),
            _ => None,
        },
        _ => None,
    }
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else { return false };
    let mut names = function.path.segments.iter().rev().map(|segment| segment.ident.to_string());
    names.next().as_deref() == Some("pin") && names.next().as_deref() == Some("Box")
}

fn mentions(tokens: TokenStream, is_it: &impl Fn(&str) -> bool) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => is_it(&name.to_string()),
        TokenTree::Group(group) => mentions(group.stream(), is_it),
        _ => false,
    })
}

/// Whether the return type speaks of a future: `impl Future`, `BoxFuture`, `Self::Future`.
pub fn is_named_in(output: &ReturnType) -> bool {
    mentions(output.to_token_stream(), &|name| name.ends_with("Future"))
}

/// A future's `args` are read at its first poll. Making its block capture one more value would
/// change the future's lifetime and when that value is dropped.
pub fn check_captures(signature: &Signature, body: &mut Block, args: &[Ident]) -> Result<()> {
    let is_shadowed = |name: &Ident| {
        let binds = |statement: &Stmt| matches!(statement, Stmt::Local(local) if mentions(local.pat.to_token_stream(), &|bound| name == bound));
        body.stmts.iter().any(binds)
    };
    let shadowed = args.iter().find(|name| is_shadowed(name));
    let Some(tail) = tail_block(body) else { return Ok(()) };
    let owns_all =
        signature.generics.lifetimes().any(|parameter| parameter.lifetime.ident == "async_trait");
    let is_owned = |name: &Ident| {
        tail.capture.is_some() && mentions(tail.block.to_token_stream(), &|used| name == used)
    };
    match shadowed.or(args.iter().find(|name| !owns_all && !is_owned(name))) {
        None => Ok(()),
        Some(name) => Err(Error::new_spanned(
            name,
            format!(
                "`{name}` is read when the future is first polled, so the `async move` block must own it: use an `async fn`, or `flat::mark!`"
            ),
        )),
    }
}

/// `T` in a return type that has `Output = T`.
pub fn declared_output(output: &ReturnType) -> Option<Type> {
    struct FirstOutput(Option<Type>);

    impl VisitMut for FirstOutput {
        fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
            if binding.ident == "Output" {
                self.0.get_or_insert_with(|| binding.ty.clone());
            }
        }
    }

    let mut found = FirstOutput(None);
    found.visit_return_type_mut(&mut output.clone());
    found.0
}

/// `written` as a type that may stand in an expression: `impl Trait` and `!` become `_`.
pub fn inferable(mut written: Type) -> Type {
    struct Erase;

    impl VisitMut for Erase {
        fn visit_type_mut(&mut self, part: &mut Type) {
            match part {
                Type::ImplTrait(_) | Type::Never(_) => *part = syn::parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, part),
            }
        }
    }

    Erase.visit_type_mut(&mut written);
    written
}
