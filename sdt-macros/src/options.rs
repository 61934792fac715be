//! The options of `#[flat::probe(...)]`.

use crate::site::{MAX_OPERANDS, Name};
use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, Parser};
use syn::spanned::Spanned;
use syn::{Error, Ident, LitBool, LitStr, Path, Result, Token};

#[derive(Clone, Default)]
pub struct Options {
    pub name: Option<Name>,
    pub provider: Option<Name>,
    pub args: Option<Vec<Ident>>,
    pub ret: Option<Span>,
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
            "semaphore" => {
                self.semaphore.replace(meta.value()?.parse::<LitBool>()?.value).is_some()
            }
            "crate" => {
                self.flat.replace(meta.value()?.parse::<Path>()?.into_token_stream()).is_some()
            }
            _ => {
                return Err(meta.error(format!(
                    "unknown option `{key}`: expected `name = \"..\"`, `provider = \"..\"`, \
                     `args(..)`, `ret`, `semaphore = false` or `crate = path`"
                )));
            }
        };
        if repeated { Err(meta.error(format!("`{key}` is given twice"))) } else { Ok(()) }
    }

    /// A method's options, with its `impl` block's where it has none.
    pub fn inheriting(self, block: &Self) -> Self {
        Self {
            provider: self.provider.or_else(|| block.provider.clone()),
            semaphore: self.semaphore.or(block.semaphore),
            flat: self.flat.or_else(|| block.flat.clone()),
            ..self
        }
    }
}

fn parse_name(meta: &ParseNestedMeta) -> Result<Name> {
    let text: LitStr = meta.value()?.parse()?;
    Name::new(&text.value(), text.span())
}

fn parse_args(meta: &ParseNestedMeta) -> Result<Vec<Ident>> {
    let list;
    syn::parenthesized!(list in meta.input);
    let names = list.parse_terminated(Ident::parse, Token![,]).map_err(|error| {
        let advice = "`args` takes parameter names; for any other value use `flat::mark!`";
        Error::new(error.span(), advice)
    })?;
    match names.get(MAX_OPERANDS) {
        Some(extra) => Err(Error::new_spanned(extra, "a marker takes at most 12 arguments")),
        None => Ok(Vec::from_iter(names)),
    }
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
