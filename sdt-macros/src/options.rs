//! The options of `#[flat::probe(...)]`.

use crate::arguments::Argument;
use crate::site::Name;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Error, LitBool, LitStr, Path, Result};

#[derive(Clone, Default)]
pub struct Options {
    pub name: Option<Name>,
    pub provider: Option<Name>,
    pub args: Option<Vec<Argument>>,
    pub ret: Option<Span>,
    pub err: Option<Span>,
    pub skip: Option<Span>,
    pub semaphore: Option<bool>,
    pub flat: Option<TokenStream>,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        syn::meta::parser(|meta| options.parse_one(&meta)).parse2(tokens)?;
        Ok(options)
    }

    fn parse_one(&mut self, meta: &ParseNestedMeta) -> Result<()> {
        let key = meta.path.to_token_stream().to_string();
        let repeated = match key.as_str() {
            "name" => self.name.replace(parse_name(meta)?).is_some(),
            "provider" => self.provider.replace(parse_name(meta)?).is_some(),
            "args" => self.args.replace(parse_args(meta)?).is_some(),
            "ret" => self.ret.replace(meta.path.span()).is_some(),
            "err" => self.err.replace(meta.path.span()).is_some(),
            "skip" => self.skip.replace(meta.path.span()).is_some(),
            "semaphore" => {
                self.semaphore.replace(meta.value()?.parse::<LitBool>()?.value).is_some()
            }
            "crate" => {
                self.flat.replace(meta.value()?.parse::<Path>()?.into_token_stream()).is_some()
            }
            _ => {
                return Err(meta.error(format!(
                    "unknown option `{key}`: expected `name = \"..\"`, `provider = \"..\"`, \
                     `args(..)`, `ret`, `err`, `skip`, `semaphore = false` or `crate = path`"
                )));
            }
        };
        if repeated { Err(meta.error(format!("`{key}` is given twice"))) } else { Ok(()) }
    }

    /// An item's options, with those of the block around it where it has none.
    pub fn inheriting(self, block: &Self) -> Self {
        Self {
            name: self.name.or_else(|| block.name.clone()),
            provider: self.provider.or_else(|| block.provider.clone()),
            err: self.err.or(block.err.filter(|_| self.ret.is_none())),
            semaphore: self.semaphore.or(block.semaphore),
            flat: self.flat.or_else(|| block.flat.clone()),
            ..self
        }
    }

    pub fn crate_path(&self) -> TokenStream {
        self.flat.clone().unwrap_or_else(|| quote!(::flat))
    }
}

/// As they would be written.
impl ToTokens for Options {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let [name, provider] = [&self.name, &self.provider].map(|it| it.iter().map(Name::as_str));
        let (semaphore, flat) = (self.semaphore.iter(), self.flat.iter());
        tokens.extend(quote! {
            #(name = #name,)* #(provider = #provider,)* #(semaphore = #semaphore,)* #(crate = #flat,)*
        });
        for (word, span) in [("ret", self.ret), ("err", self.err), ("skip", self.skip)] {
            if let Some(word) = span.map(|span| syn::Ident::new(word, span)) {
                tokens.extend(quote!(#word,));
            }
        }
        if let Some(args) = &self.args {
            let written = args.iter().map(|argument @ Argument { name, .. }| {
                if argument.is_expression { quote!(#name = #argument) } else { quote!(#name) }
            });
            tokens.extend(quote!(args(#(#written),*)));
        }
    }
}

fn parse_name(meta: &ParseNestedMeta) -> Result<Name> {
    let text: LitStr = meta.value()?.parse()?;
    Name::new(&text.value(), text.span())
}

fn parse_args(meta: &ParseNestedMeta) -> Result<Vec<Argument>> {
    let list;
    syn::parenthesized!(list in meta.input);
    Argument::parse_all(&list)
}

/// The crate being compiled: from cargo, or else as rustc's own command line gives it.
pub fn default_provider() -> Result<Name> {
    let from_rustc = || {
        let words = || std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        let named = words().skip_while(|word| word != "--crate-name").nth(1);
        let joined =
            || words().find_map(|word| Some(word.strip_prefix("--crate-name=")?.to_owned()));
        let stem = || {
            words().find_map(|word| {
                Some(word.strip_suffix(".rs")?.rsplit('/').next()?.replace('-', "_"))
            })
        };
        named.or_else(joined).or_else(stem)
    };
    let name = std::env::var("CARGO_CRATE_NAME").ok().or_else(from_rustc).unwrap_or_default();
    Name::new(&name, Span::call_site()).map_err(|_| {
        let advice = "the crate's name cannot be the provider: add `provider = \"..\"`";
        Error::new(Span::call_site(), advice)
    })
}
