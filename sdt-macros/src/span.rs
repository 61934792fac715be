//! `span!`.

use crate::Mode;
use crate::arguments::{Argument, keep_used};
use crate::options::default_provider;
use crate::probe::{Calls, Probe, Report, guard};
use crate::site::{Name, flag};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, LitStr, Result, Token};

/// `$crate; "NAME", ARGUMENTS...`
pub struct BlockSpan {
    probe: Probe,
    /// The name as that of a module.
    module: Ident,
}

impl Parse for BlockSpan {
    fn parse(input: ParseStream) -> Result<Self> {
        let flat = input.parse::<TokenTree>()?.into();
        input.parse::<Token![;]>()?;
        let usage = "expected the span's name in quotes, as in `span!(\"decode\")`";
        let text: LitStr = input.parse().map_err(|error| Error::new(error.span(), usage))?;
        let name = Name::new(&text.value(), text.span())?;
        if ["_", "self", "Self", "super", "crate"].contains(&name.as_str()) {
            return Err(Error::new(
                text.span(),
                "this cannot be a part of a path: choose another name",
            ));
        }
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let (args, provider) = (Argument::parse_all(input)?, default_provider()?);
        Ok(Self {
            module: Ident::new_raw(name.as_str(), Span::mixed_site()),
            probe: Probe { flat, provider, name, args, report: Report::Nothing, is_gated: true },
        })
    }
}

impl BlockSpan {
    pub fn expand(self, mode: Mode) -> TokenStream {
        let (flat, span) = (&self.probe.flat, guard());
        if mode == Mode::Inert {
            let used = keep_used(&self.probe.args);
            return quote!({ #used #flat::Span::__idle() });
        }
        // `flat::path` knows the outer module, and leaves it out of the span's path.
        let modules = vec![Ident::new("__flat_span", Span::mixed_site()), self.module];
        let calls = Calls { flags: flag::MOVES, modules, ..Calls::default() };
        let enter = self.probe.enter(&quote!(#span.__call), &calls);
        quote!({
            let mut #span = #flat::Span::__idle();
            #enter
            #span
        })
    }
}
