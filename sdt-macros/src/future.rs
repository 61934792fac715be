//! Recognising functions that return a future, and the type that the future yields.

use crate::arguments::{Argument, mentions};
use crate::parameters;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{AssocType, Block, Expr, ExprAsync, Ident, ReturnType, Signature, Stmt, Type};

/// The `async` block that a body ends in, bare or in `Box::pin`, as `#[async_trait]` writes it.
pub fn tail_block(body: &mut Block) -> Option<&mut Expr> {
    let Some(Stmt::Expr(tail, None)) = body.stmts.last_mut() else { return None };
    let future = match tail {
        Expr::Call(call) => call.args.first_mut().filter(|_| is_box_pin(&call.func))?,
        other => other,
    };
    Some(future).filter(|future| matches!(future, Expr::Async(_)))
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else { return false };
    let mut names = function.path.segments.iter().rev().map(|segment| segment.ident.to_string());
    names.next().as_deref() == Some("pin") && names.next().as_deref() == Some("Box")
}

/// Whether the return type speaks of a future: `impl Future`, `BoxFuture`, `Self::Future`.
pub fn is_named_in(output: &ReturnType) -> bool {
    mentions(output.to_token_stream(), &|name| name.ends_with("Future"))
}

/// Whether the arguments can be read inside the block. Making it capture one more value would
/// change the future's lifetime, and when that value is dropped.
pub fn owns_arguments(signature: &Signature, block: &ExprAsync, args: &[Argument]) -> bool {
    let owns_all =
        signature.generics.lifetimes().any(|parameter| parameter.lifetime.ident == "async_trait");
    let is_owned = |name: &Ident| {
        block.capture.is_some() && mentions(block.block.to_token_stream(), &|used| name == used)
    };
    let is_read = |name: &&Ident| args.iter().any(|argument| argument.mentions(name));
    // The block may capture a single field, and an expression may read another.
    let has_expression = args.iter().any(|argument| argument.is_expression);
    owns_all
        || !has_expression && parameters::variables(signature).iter().filter(is_read).all(is_owned)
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
