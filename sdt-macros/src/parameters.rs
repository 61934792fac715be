//! A function's parameters: finding them by name, and moving them under the guard.

use crate::arguments::Argument;
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, Ident, Pat, PatIdent, PatType, Result, Signature, Type};

/// Every name that the parameters bind, `self` among them.
pub fn variables(signature: &Signature) -> Vec<Ident> {
    let receiver =
        signature.receiver().map(|receiver| Ident::new("self", receiver.self_token.span));
    let mut known = Vec::from_iter(receiver);
    for parameter in typed(&mut signature.clone()) {
        for_each_binding(&mut parameter.pat, |binding| known.push(binding.ident.clone()));
    }
    known
}

/// The arguments, with the signature's own spans.
pub fn resolve(signature: &Signature, args: Vec<Argument>) -> Result<Vec<Argument>> {
    if args.is_empty() {
        return Ok(args);
    }
    let (known, function) = (variables(signature), &signature.ident);
    let is_unknown =
        |argument: &&Argument| !argument.is_expression && !known.contains(&argument.name);
    if let Some(Argument { name, .. }) = args.iter().find(is_unknown) {
        return Err(Error::new_spanned(
            name,
            format!("`{function}` has no parameter named `{name}`"),
        ));
    }
    Ok(args.into_iter().map(|argument| argument.bound_to(&known)).collect())
}

/// Moves owned parameters into locals, so that dropping them counts as part of the call.
///
/// Parameters drop last to first, and after all locals. Moving only a run of them that ends the
/// list therefore keeps the order.
pub fn move_trailing(signature: &mut Signature, args: &[Argument]) -> TokenStream {
    let mut moves = Vec::new();
    for parameter in typed(signature).rev().filter(|parameter| !is_reference(&parameter.ty)) {
        match &mut *parameter.pat {
            Pat::Ident(binding @ PatIdent { by_ref: None, subpat: None, .. })
                if parameter.attrs.is_empty() =>
            {
                moves.push(rebind(binding));
            }
            _ => break,
        }
    }
    moves.into_iter().rev().chain([uses(signature, args)]).collect()
}

/// Statements that move every parameter into a block or closure, whole and in order, as `async fn`
/// does.
///
/// A pattern that leaves a part of its value unbound moves into the block with that value, so that
/// the part drops in its turn. That takes a new name, unless `keeps_patterns` forbids it or an
/// argument needs the pattern's variables outside the block.
pub fn move_all(signature: &mut Signature, args: &[Argument], keeps_patterns: bool) -> TokenStream {
    let (mut moves, uses) = (TokenStream::new(), uses(signature, args));
    if let Some(receiver) = signature.receiver() {
        let receiver = receiver.self_token;
        moves.extend(quote!(let _ = &#receiver;));
    }
    for (index, parameter) in typed(signature).enumerate() {
        let attributes = &parameter.attrs;
        let mut is_read = false;
        for_each_binding(&mut parameter.pat, |binding| {
            is_read |= args.iter().any(|argument| argument.mentions(&binding.ident));
        });
        if keeps_patterns
            || is_read
            || is_reference(&parameter.ty)
            || binds_everything(&parameter.pat)
        {
            for_each_binding(&mut parameter.pat, |binding| {
                let statement = rebind(binding);
                moves.extend(quote!(#(#attributes)* #statement));
            });
            continue;
        }
        let name = format_ident!("_{index}", span = Span::mixed_site());
        let pattern = std::mem::replace(&mut *parameter.pat, syn::parse_quote!(#name));
        moves.extend(quote! {
            #(#attributes)* let mut #name = #name;
            #(#attributes)* let #pattern = #name;
        });
    }
    moves.extend(uses);
    moves
}

/// The arguments are read before the parameters move. One that only they mention must not be
/// reported as unused afterwards.
fn uses(signature: &Signature, args: &[Argument]) -> TokenStream {
    let is_read = |name: &Ident| args.iter().any(|argument| argument.mentions(name));
    let names = if args.is_empty() { Vec::new() } else { variables(signature) };
    names.into_iter().filter(is_read).map(|name| quote!(let _ = &#name;)).collect()
}

/// No pattern of a struct does: it may copy every field, and leave the struct's own `Drop` behind.
fn binds_everything(pattern: &Pat) -> bool {
    match pattern {
        Pat::Ident(binding) => {
            binding.by_ref.is_none() && binding.subpat.is_none() && is_variable(binding)
        }
        Pat::Paren(inner) => binds_everything(&inner.pat),
        Pat::Tuple(tuple) => tuple.elems.iter().all(binds_everything),
        Pat::Slice(slice) => slice.elems.iter().all(binds_everything),
        _ => false,
    }
}

/// A capital is a unit struct or a constant, which binds nothing.
fn is_variable(binding: &PatIdent) -> bool {
    !binding.ident.to_string().starts_with(char::is_uppercase)
}

fn rebind(binding: &mut PatIdent) -> TokenStream {
    let mutability = if binding.by_ref.is_none() { binding.mutability.take() } else { None };
    let name = &binding.ident;
    let is_underscored = name.to_string().starts_with('_');
    let lints = is_underscored.then(
        || quote!(#[allow(clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]),
    );
    quote!(#lints let #mutability #name = #name;)
}

fn typed(signature: &mut Signature) -> impl DoubleEndedIterator<Item = &mut PatType> {
    signature.inputs.iter_mut().filter_map(|input| match input {
        FnArg::Typed(parameter) => Some(parameter),
        FnArg::Receiver(_) => None,
    })
}

fn is_reference(parameter_type: &Type) -> bool {
    matches!(parameter_type, Type::Reference(_) | Type::Ptr(_))
}

fn for_each_binding(pattern: &mut Pat, action: impl FnMut(&mut PatIdent)) {
    struct Bindings<F>(F);

    impl<F: FnMut(&mut PatIdent)> VisitMut for Bindings<F> {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            if is_variable(binding) {
                (self.0)(binding);
            }
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    Bindings(action).visit_pat_mut(pattern);
}
