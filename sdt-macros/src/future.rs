//! Recognising functions that return a future, and the type that the future yields.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{AssocType, Block, Expr, ExprAsync, ReturnType, Stmt, Type};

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

/// Whether the return type speaks of a future: `impl Future`, `BoxFuture`, `Self::Future`.
pub fn is_named_in(output: &ReturnType) -> bool {
    fn mentions(tokens: TokenStream) -> bool {
        tokens.into_iter().any(|token| match token {
            TokenTree::Ident(name) => name.to_string().ends_with("Future"),
            TokenTree::Group(group) => mentions(group.stream()),
            _ => false,
        })
    }
    mentions(output.to_token_stream())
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
