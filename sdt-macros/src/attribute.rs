//! `#[flat::probe]` on a function: whether it can be probed, and under which name.

use crate::arguments::{Argument, keep_used};
use crate::body::{self, Function, never_returns};
use crate::options::{self, Options};
use crate::probe::{Probe, Report};
use crate::site::Name;
use crate::{Mode, blocks, parameters};
use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Attribute, Error, Expr, ImplItemFn, Item, Meta, Result, ReturnType, Signature};
use syn::{Stmt, TraitItemFn};

/// On a mistake the item is emitted as it was, so that one mistake gives one error.
pub fn expand(options: TokenStream, item: TokenStream, mode: Mode) -> TokenStream {
    try_expand(options, item.clone(), mode).unwrap_or_else(|error| {
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn try_expand(options: TokenStream, item: TokenStream, mode: Mode) -> Result<TokenStream> {
    let options = Options::parse(options)?;
    if options.skip.is_some() {
        return Ok(item);
    }
    if let Ok(mut function) = syn::parse2::<ImplItemFn>(item.clone()) {
        let ImplItemFn { attrs, sig, block, .. } = &mut function;
        annotate(Function { attrs, sig, block }, options, mode)?;
        return Ok(function.into_token_stream());
    }
    match syn::parse2::<Item>(item.clone()) {
        Ok(block @ (Item::Impl(_) | Item::Mod(_))) => {
            return Ok(blocks::annotate(block, &options, mode));
        }
        Ok(_) => {}
        // Without markers, there is nothing to add.
        Err(_) if mode == Mode::Inert => return Ok(item),
        Err(_) => {
            if let Some(stand_in) = without_broken_bodies(item.clone(), &options.crate_path()) {
                return Ok(stand_in);
            }
        }
    }
    if let Ok(declaration) = syn::parse2::<TraitItemFn>(item) {
        let advice = "`#[flat::probe]` needs a body: put it on the implementations";
        return Err(Error::new_spanned(declaration.sig.ident, advice));
    }
    let advice = "`#[flat::probe]` goes on a function, an `impl` block or an inline module";
    Err(Error::new(Span::call_site(), advice))
}

pub fn is_named(attribute: &Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|last| last.ident == name)
}

pub fn unprobeable(attributes: &[Attribute], signature: &Signature) -> Option<Error> {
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

pub fn annotate(function: Function, options: Options, mode: Mode) -> Result<()> {
    if let Some(error) = unprobeable(function.attrs, function.sig) {
        return Err(error);
    }
    if let Some(again) = function.attrs.iter().find(|attribute| is_flat_probe(attribute)) {
        return Err(Error::new_spanned(again, "this function already has `#[flat::probe]`"));
    }
    let (flat, report) = (options.crate_path(), report(&function, &options)?);
    let is_gated = options.semaphore.unwrap_or(true);
    let args = parameters::resolve(function.sig, options.args.unwrap_or_default())?;
    if let Some(Argument { name, .. }) = args.iter().find(|it| it.is_expression && !is_gated) {
        let advice = "with `semaphore = false`, nothing says when to evaluate an expression: remove one or the other";
        return Err(Error::new_spanned(name, advice));
    }
    let probe = Probe {
        flat,
        provider: options.provider.map_or_else(options::default_provider, Ok)?,
        name: options.name.map_or_else(|| default_name(function.sig, None), Ok)?,
        args,
        report,
        is_gated,
    };
    match mode {
        // The block around it could not tell an attribute that was imported under another name.
        Mode::Live if body::is_instrumented(function.block) => {}
        Mode::Live => body::instrument(&probe, function),
        Mode::Inert if probe.args.is_empty() => {}
        Mode::Inert => {
            let statement = Stmt::Expr(Expr::Verbatim(keep_used(&probe.args)), None);
            function.block.stmts.insert(0, statement);
        }
    }
    Ok(())
}

fn report(function: &Function, options: &Options) -> Result<Report> {
    let has_value =
        !matches!(function.sig.output, ReturnType::Default) && !never_returns(function.sig);
    let tracks_caller = function.attrs.iter().any(|attribute| is_named(attribute, "track_caller"));
    let (span, advice) = match (options.ret, options.err) {
        (None, None) => return Ok(Report::Nothing),
        (Some(span), Some(_)) => {
            (span, "`ret` cannot report a `Result`: remove it, and keep `err`")
        }
        (Some(_), None) if has_value => return Ok(Report::Value),
        (Some(span), None) => (span, "`ret` needs a function that returns a value"),
        (None, Some(span)) if tracks_caller => (
            span,
            "`err` runs the body in a closure, which cannot track its caller: remove one or the other",
        ),
        (None, Some(_)) if has_value => return Ok(Report::Failures),
        (None, Some(span)) => (span, "`err` needs a function that returns a `Result`"),
    };
    Err(Error::new(span, advice))
}

fn is_flat_probe(attribute: &Attribute) -> bool {
    is_named(attribute, "probe")
        && attribute.path().segments.iter().any(|part| part.ident == "flat")
}

pub fn default_name(signature: &Signature, prefix: Option<&str>) -> Result<Name> {
    let function = signature.ident.unraw();
    let name = prefix.map_or_else(|| function.to_string(), |prefix| format!("{prefix}_{function}"));
    Name::new(&name, function.span()).map_err(|_| {
        Error::new(
            function.span(),
            format!("`{name}` cannot name a marker: add `name = \"..\"` in ASCII"),
        )
    })
}

/// The item with a stand-in for each body that does not parse. The compiler has reported the
/// mistake already. If it met it again in a macro's output, it would drop the whole item, and
/// every caller would be an error too.
fn without_broken_bodies(item: TokenStream, flat: &TokenStream) -> Option<TokenStream> {
    fn mend(tokens: TokenStream, flat: &TokenStream) -> TokenStream {
        let (mut mended, mut is_in_signature) = (TokenStream::new(), false);
        for mut token in tokens {
            match &token {
                TokenTree::Ident(word) if word == "fn" => is_in_signature = true,
                TokenTree::Punct(mark) if mark.as_char() == ';' => is_in_signature = false,
                TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                    let inside = if !std::mem::take(&mut is_in_signature) {
                        mend(group.stream(), flat)
                    } else if syn::parse2::<syn::Block>(group.to_token_stream()).is_ok() {
                        group.stream()
                    } else {
                        quote!(#flat::__refuse_unparsed_body!())
                    };
                    let mut group = Group::new(Delimiter::Brace, inside);
                    group.set_span(token.span());
                    token = group.into();
                }
                _ => {}
            }
            mended.extend([token]);
        }
        mended
    }
    let mended = mend(item, flat);
    syn::parse2::<Item>(mended.clone())
        .is_ok()
        .then(|| quote!(#[allow(warnings, clippy::all)] #mended))
}
