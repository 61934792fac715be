//! `#[flat::probe]`: which functions it applies to, and under which names.

use crate::body::{Probe, never_returns};
use crate::options::{self, Options};
use crate::parameters;
use crate::site::Name;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{
    Attribute, Block, Error, ImplItem, ImplItemFn, ItemImpl, Meta, Result, ReturnType, Signature,
    TraitItemFn, Type,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Live,
    /// Validates as `Live` does, so that a mistake shows on every target, and emits no marker.
    Inert,
}

/// On a mistake the item is emitted as it was, so that one mistake gives one error.
pub fn expand(options: TokenStream, item: TokenStream, mode: Mode) -> TokenStream {
    try_expand(options, item.clone(), mode).unwrap_or_else(|error| {
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn try_expand(options: TokenStream, item: TokenStream, mode: Mode) -> Result<TokenStream> {
    let options = Options::parse(options)?;
    if let Ok(mut function) = syn::parse2::<ImplItemFn>(item.clone()) {
        annotate(&mut function, options, None, mode)?;
        return Ok(function.into_token_stream());
    }
    if let Ok(block) = syn::parse2::<ItemImpl>(item.clone()) {
        return Ok(annotate_block(block, &options, mode));
    }
    if let Ok(declaration) = syn::parse2::<TraitItemFn>(item) {
        let advice = "`#[flat::probe]` needs a body: put it on the implementations";
        return Err(Error::new_spanned(declaration.sig.ident, advice));
    }
    Err(Error::new(Span::call_site(), "`#[flat::probe]` goes on a function or an `impl` block"))
}

/// Errors are emitted beside the block, from which the methods' own attributes are gone.
fn annotate_block(mut block: ItemImpl, options: &Options, mode: Mode) -> TokenStream {
    let mut errors = TokenStream::new();
    let per_function =
        options.args.iter().flatten().map(|name| name.span()).chain(options.ret).next();
    if let Some(span) = per_function {
        let advice =
            "`args` and `ret` belong on a method: give it a `#[flat::probe(..)]` of its own";
        errors.extend(Error::new(span, advice).into_compile_error());
    }
    let prefix = match &options.name {
        Some(name) => name.as_str().to_owned(),
        None => type_stem(&block.self_ty),
    };
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        let outcome = take_own_options(&mut method.attrs).and_then(|own| {
            if own.is_none() && unprobeable(&method.attrs, &method.sig).is_some() {
                return Ok(());
            }
            annotate(method, own.unwrap_or_default().inheriting(options), Some(&prefix), mode)
        });
        errors.extend(outcome.err().map(Error::into_compile_error));
    }
    quote!(#errors #block)
}

fn take_own_options(attributes: &mut Vec<Attribute>) -> Result<Option<Options>> {
    let Some(index) = attributes.iter().position(|attribute| is_named(attribute, "probe")) else {
        return Ok(None);
    };
    match attributes.remove(index).meta {
        Meta::List(list) => Options::parse(list.tokens).map(Some),
        _ => Ok(Some(Options::default())),
    }
}

pub fn is_named(attribute: &Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|last| last.ident == name)
}

/// `Cache` for `&'a store::Cache<T>`; for a type without a name, its letters and digits.
fn type_stem(self_type: &Type) -> String {
    match self_type {
        Type::Path(path) => path.path.segments.last().map(|last| last.ident.unraw().to_string()),
        Type::Reference(inner) => Some(type_stem(&inner.elem)),
        Type::Group(inner) => Some(type_stem(&inner.elem)),
        Type::Paren(inner) => Some(type_stem(&inner.elem)),
        _ => None,
    }
    .unwrap_or_else(|| {
        let text = self_type.to_token_stream().to_string();
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
    })
}

fn unprobeable(attributes: &[Attribute], signature: &Signature) -> Option<Error> {
    if let Some(keyword) = signature.constness {
        let advice = "a `const fn` cannot hold a marker: remove `const`, or probe its caller";
        return Some(Error::new_spanned(keyword, advice));
    }
    let naked = attributes.iter().find(|attribute| {
        matches!(&attribute.meta, Meta::List(list)
            if list.path.is_ident("unsafe") && list.tokens.to_string() == "naked")
    })?;
    Some(Error::new_spanned(naked, "a naked function cannot hold a marker: use `--uprobe` on it"))
}

fn annotate(
    function: &mut ImplItemFn,
    options: Options,
    prefix: Option<&str>,
    mode: Mode,
) -> Result<()> {
    if let Some(error) = unprobeable(&function.attrs, &function.sig) {
        return Err(error);
    }
    if let Some(again) = function.attrs.iter().find(|attribute| is_flat_probe(attribute)) {
        return Err(Error::new_spanned(again, "this function already has `#[flat::probe]`"));
    }
    let no_value =
        matches!(function.sig.output, ReturnType::Default) || never_returns(&function.sig);
    if let (Some(span), true) = (options.ret, no_value) {
        return Err(Error::new(span, "`ret` needs a function that returns a value"));
    }
    let args = parameters::resolve(&function.sig, options.args.as_deref().unwrap_or_default())?;
    let probe = Probe {
        flat: options.flat.unwrap_or_else(|| quote!(::flat)),
        provider: options.provider.map_or_else(options::default_provider, Ok)?,
        name: options.name.map_or_else(|| default_name(&function.sig, prefix), Ok)?,
        args,
        ret: options.ret.is_some(),
        gated: options.semaphore.unwrap_or(true),
    };
    match mode {
        Mode::Live => probe.instrument(function)?,
        Mode::Inert => keep_used(&probe.args, &mut function.block),
    }
    Ok(())
}

fn is_flat_probe(attribute: &Attribute) -> bool {
    is_named(attribute, "probe")
        && attribute.path().segments.iter().any(|part| part.ident == "flat")
}

fn default_name(signature: &Signature, prefix: Option<&str>) -> Result<Name> {
    let function = signature.ident.unraw();
    let name = prefix.map_or_else(|| function.to_string(), |prefix| format!("{prefix}_{function}"));
    Name::new(&name, function.span()).map_err(|_| {
        Error::new(
            function.span(),
            format!("`{name}` cannot name a marker: add `name = \"..\"` in ASCII"),
        )
    })
}

/// A parameter that only `args` mentions must not become a warning on other targets.
fn keep_used(args: &[syn::Ident], body: &mut Block) {
    body.stmts.splice(0..0, args.iter().map(|name| syn::parse_quote!(let _ = &#name;)));
}
