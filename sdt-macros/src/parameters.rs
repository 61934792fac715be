//! A function's parameters: finding them by name, and moving them under the guard.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, Ident, Pat, PatIdent, PatType, Result, Signature, Type};

/// The parameters that `args(...)` names, with the signature's own spans.
pub fn resolve(signature: &Signature, wanted: &[Ident]) -> Result<Vec<Ident>> {
    let mut known = Vec::new();
    for parameter in typed(&mut signature.clone()) {
        for_each_binding(&mut parameter.pat, |binding| known.push(binding.ident.clone()));
    }
    let find = |name: &Ident| {
        let found = known.iter().find(|parameter| *parameter == name).ok_or_else(|| {
            let function = &signature.ident;
            Error::new_spanned(name, format!("`{function}` has no parameter named `{name}`"))
        })?;
        let mut resolved = found.clone();
        resolved.set_span(found.span().located_at(name.span()));
        Ok(resolved)
    };
    wanted.iter().map(find).collect()
}

/// Moves owned parameters into locals, so that dropping them counts as part of the call.
///
/// Parameters drop last to first, and after all locals. Moving only a run of them that ends the
/// list therefore keeps the order.
pub fn move_trailing(signature: &mut Signature) -> TokenStream {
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
    moves.into_iter().rev().collect()
}

/// Moves every parameter into an `async move` block, whole and in order, as `async fn` does.
///
/// With `name_wildcards`, a `_` parameter gets a name so that it too drops in its turn.
pub fn move_all(signature: &mut Signature, name_wildcards: bool) -> TokenStream {
    let mut moves = TokenStream::new();
    if let Some(receiver) = signature.receiver() {
        let receiver = receiver.self_token;
        moves.extend(quote!(let _ = &#receiver;));
    }
    for (index, parameter) in typed(signature).enumerate() {
        if name_wildcards && matches!(*parameter.pat, Pat::Wild(_)) && !is_reference(&parameter.ty)
        {
            let name = format_ident!("_{index}", span = Span::mixed_site());
            *parameter.pat = syn::parse_quote!(#name);
        }
        let attributes = &parameter.attrs;
        for_each_binding(&mut parameter.pat, |binding| {
            let statement = rebind(binding);
            moves.extend(quote!(#(#attributes)* #statement));
        });
    }
    moves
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
            // A capital is a unit struct or a constant, which binds nothing.
            if !binding.ident.to_string().starts_with(char::is_uppercase) {
                (self.0)(binding);
            }
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    Bindings(action).visit_pat_mut(pattern);
}
