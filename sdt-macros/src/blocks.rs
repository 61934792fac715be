//! `#[flat::probe]` on an `impl` block or a module, which hands its options down to each function.

use crate::Mode;
use crate::attribute::{self, default_name, is_named, unprobeable};
use crate::body::Function;
use crate::options::Options;
use crate::site::Name;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, ImplItem, Item, Meta, Result, ReturnType, Signature, Token};
use syn::{TraitItem, Type, parse_quote};

/// Errors are emitted beside the block, from which the functions' own attributes are gone.
pub fn annotate(mut block: Item, options: &Options, mode: Mode) -> TokenStream {
    let mut walk = Walk { mode, errors: Vec::new() };
    walk.block(&mut block, options);
    let errors = walk.errors.into_iter().map(Error::into_compile_error);
    quote!(#(#errors)* #block)
}

struct Walk {
    mode: Mode,
    errors: Vec<Error>,
}

impl Walk {
    fn block(&mut self, block: &mut Item, options: &Options) {
        let first_argument = options.args.iter().flatten().next().map(|it| it.name.span());
        if let Some(span) = first_argument.or(options.ret) {
            let advice =
                "`args` and `ret` belong on a method: give it a `#[flat::probe(..)]` of its own";
            self.errors.push(Error::new(span, advice));
        }
        let name = options.name.as_ref().map(Name::as_str);
        match block {
            Item::Impl(block) => {
                let prefix = name.map_or_else(|| type_stem(&block.self_ty), str::to_owned);
                for item in &mut block.items {
                    if let ImplItem::Fn(syn::ImplItemFn { attrs, sig, block, .. }) = item {
                        self.function(Function { attrs, sig, block }, options, Some(&prefix));
                    }
                }
            }
            Item::Trait(block) => {
                let prefix = block.ident.unraw().to_string();
                for item in &mut block.items {
                    if let TraitItem::Fn(syn::TraitItemFn {
                        attrs,
                        sig,
                        default: Some(block),
                        ..
                    }) = item
                    {
                        self.function(Function { attrs, sig, block }, options, Some(&prefix));
                    }
                }
            }
            Item::Mod(syn::ItemMod { content: Some((_, items)), .. }) => {
                for item in items {
                    self.member(item, options, name);
                }
            }
            _ => {}
        }
    }

    /// An item of an annotated module.
    fn member(&mut self, item: &mut Item, options: &Options, prefix: Option<&str>) {
        let (attributes, is_module) = match item {
            Item::Fn(syn::ItemFn { attrs, sig, block, .. }) => {
                return self.function(Function { attrs, sig, block }, options, prefix);
            }
            Item::Impl(syn::ItemImpl { attrs, .. }) | Item::Trait(syn::ItemTrait { attrs, .. }) => {
                (attrs, false)
            }
            Item::Mod(syn::ItemMod { attrs, content: Some(_), .. }) => (attrs, true),
            _ => return,
        };
        let inherited =
            Options { name: options.name.clone().filter(|_| is_module), ..options.clone() };
        match own_options(attributes, &inherited, true) {
            Ok(Some(options)) => self.block(item, &options),
            Ok(None) => {}
            Err(error) => self.errors.push(error),
        }
    }

    fn function(&mut self, function: Function, options: &Options, prefix: Option<&str>) {
        let name = default_name(function.sig, prefix);
        let tracks_caller =
            function.attrs.iter().any(|attribute| is_named(attribute, "track_caller"));
        let err = options.err.filter(|_| names_result(function.sig) && !tracks_caller);
        let inherited = Options { name: name.clone().ok(), err, ..options.clone() };
        let can_be_probed = unprobeable(function.attrs, function.sig).is_none();
        let outcome = own_options(function.attrs, &inherited, can_be_probed).and_then(|options| {
            let Some(options) = options else { return Ok(()) };
            if options.name.is_none() {
                name?;
            }
            attribute::annotate(function, options, self.mode)
        });
        self.errors.extend(outcome.err());
    }
}

/// Takes an item's own attribute, and gives the options with which to probe the item now. `None` if
/// it is not to be probed, or if only the compiler knows which attribute applies.
fn own_options(
    attributes: &mut Vec<Attribute>,
    inherited: &Options,
    is_probed_by_default: bool,
) -> Result<Option<Options>> {
    if let Some(index) = attributes.iter().position(|attribute| is_named(attribute, "probe")) {
        let own = options_of(&attributes.remove(index).meta)?;
        return Ok(Some(own.inheriting(inherited)).filter(|options| options.skip.is_none()));
    }
    let default = Options::default().inheriting(inherited);
    let mut conditions = Vec::new();
    for attribute in attributes.iter_mut() {
        conditions.extend(complete_conditional(&mut attribute.meta, inherited)?);
    }
    if conditions.is_empty() {
        return Ok(Some(default).filter(|_| is_probed_by_default));
    }
    if is_probed_by_default {
        let flat = default.crate_path();
        attributes.insert(
            0,
            parse_quote!(#[cfg_attr(not(any(#(#conditions),*)), #flat::probe(#default))]),
        );
    }
    Ok(None)
}

fn options_of(meta: &Meta) -> Result<Options> {
    match meta {
        Meta::List(list) => Options::parse(list.tokens.clone()),
        _ => Ok(Options::default()),
    }
}

/// If this is a `cfg_attr` that holds `probe`, adds the inherited options to that, and returns the
/// condition under which it applies.
fn complete_conditional(meta: &mut Meta, inherited: &Options) -> Result<Option<TokenStream>> {
    let Meta::List(list) = meta else { return Ok(None) };
    if !list.path.is_ident("cfg_attr") {
        return Ok(None);
    }
    let parts = |input: syn::parse::ParseStream| {
        // The condition may be `true`, which is no attribute's syntax.
        let mut condition = TokenStream::new();
        while !input.peek(Token![,]) {
            condition.extend([input.parse::<proc_macro2::TokenTree>()?]);
        }
        input.parse::<Token![,]>()?;
        Ok((condition, Punctuated::<Meta, Token![,]>::parse_terminated(input)?))
    };
    let Ok((condition, mut attributes)) = list.parse_args_with(parts) else { return Ok(None) };
    let mut inner_conditions = Vec::new();
    for attribute in &mut attributes {
        let path = attribute.path().clone();
        if path.segments.last().is_some_and(|last| last.ident == "probe") {
            let options = options_of(attribute)?.inheriting(inherited);
            *attribute = parse_quote!(#path(#options));
            inner_conditions.push(quote!(all()));
        } else {
            inner_conditions.extend(complete_conditional(attribute, inherited)?);
        }
    }
    if inner_conditions.is_empty() {
        return Ok(None);
    }
    list.tokens = quote!(#condition, #attributes);
    Ok(Some(quote!(all(#condition, any(#(#inner_conditions),*)))))
}

/// Whether the return type is named `Result`. Any other name might be a struct's.
fn names_result(signature: &Signature) -> bool {
    let ReturnType::Type(_, output) = &signature.output else { return false };
    matches!(**output, Type::Path(_)) && type_stem(output) == "Result"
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
