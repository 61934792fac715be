//! `mark!`, `mark_lazy!` and `enabled!`.

use crate::Mode;
use crate::probe::{Calls, Probe, Report, guard};
use crate::site::{self, MAX_OPERANDS, Name, Role, Site, flag};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Result, Token};

/// `$crate; PROVIDER, NAME, ARGUMENTS...`
pub struct Mark {
    flat: TokenStream,
    provider: Name,
    name: Name,
    arguments: Vec<Expr>,
}

impl Parse for Mark {
    fn parse(input: ParseStream) -> Result<Self> {
        let flat = input.parse::<TokenTree>()?.into();
        input.parse::<Token![;]>()?;
        let provider = parse_name(input)?;
        input.parse::<Token![,]>().map_err(|error| Error::new(error.span(), USAGE))?;
        let name = parse_name(input)?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let arguments = Vec::from_iter(input.parse_terminated(Expr::parse, Token![,])?);
        if let Some(extra) = arguments.get(MAX_OPERANDS) {
            return Err(Error::new_spanned(extra, "a marker takes at most 12 arguments"));
        }
        Ok(Self { flat, provider, name, arguments })
    }
}

const USAGE: &str = "expected a provider and a name as plain identifiers, as in `(db, flush)`";

fn parse_name(input: ParseStream) -> Result<Name> {
    let ident = Ident::parse_any(input).map_err(|_| input.error(USAGE))?;
    Name::new(&ident.unraw().to_string(), ident.span())
}

impl Mark {
    pub fn eager(&self, mode: Mode) -> TokenStream {
        self.fire(mode, TokenStream::new())
    }

    pub fn lazy(&self, mode: Mode) -> TokenStream {
        let (flat, label, wanted) = (&self.flat, self.label(), self.wanted(mode));
        let fire = self.fire(mode, quote!(#flat::__private::marker_fired(#label, list);));
        quote!(if #wanted #fire)
    }

    /// An expression that begins a future's call in the function around it, and gives the guard.
    pub fn begin_future(self) -> TokenStream {
        let Self { flat, provider, name, .. } = self;
        let probe = Probe {
            flat,
            provider,
            name,
            args: Vec::new(),
            report: Report::Nothing,
            is_gated: true,
        };
        let calls =
            Calls { flags: flag::FUTURE | flag::MOVES, is_optional: true, ..Calls::default() };
        let (begin, call) = (probe.begin(&calls), guard());
        quote!({ #begin #call })
    }

    /// `then` runs after the site, with the arguments in `list`.
    fn fire(&self, mode: Mode, then: TokenStream) -> TokenStream {
        let (flat, arguments) = (&self.flat, &self.arguments);
        if mode == Mode::Inert {
            return quote!({ let _ = ::core::mem::size_of_val(&(#(&(#arguments),)*)); });
        }
        let list = site::list(&quote!(__flat_private), &self.arguments);
        let evaluated = Ident::new("__flat_list", Span::mixed_site());
        let site = Site {
            flat,
            provider: &self.provider,
            name: self.name.as_str().to_owned(),
            semaphore: &self.semaphore(),
            role: Role::Mark,
            flags: 0,
            arguments: self.arguments.len(),
            shape: quote!(S),
            names: "",
        }
        .emit();
        // The items have a block of their own, out of the arguments' sight. The alias gives a whole
        // call one span, without which rustc reports a wrong type twice.
        quote! {{
            use #flat::__private as __flat_private;
            match #list { #evaluated => {
                static __FLAT: u8 = 0;
                #[inline(always)]
                fn __flat_site<S: #flat::__private::Shape>(list: &impl #flat::__private::List<Shape = S>) {
                    let _words = list.words();
                    #site;
                    #then
                }
                __flat_site(#evaluated);
            } };
        }}
    }

    pub fn enabled(&self, mode: Mode) -> TokenStream {
        match self.arguments.first() {
            Some(extra) => Error::new_spanned(extra, "`enabled!` takes only a provider and a name")
                .into_compile_error(),
            None => self.wanted(mode),
        }
    }

    fn wanted(&self, mode: Mode) -> TokenStream {
        let (flat, semaphore, label) = (&self.flat, self.semaphore(), self.label());
        match mode {
            Mode::Live => {
                quote!(#flat::__private::is_wanted(#flat::__semaphore!(#semaphore), #label))
            }
            Mode::Inert => quote!(#flat::__private::is_wanted()),
        }
    }

    fn label(&self) -> String {
        format!("{}:{}", self.provider.as_str(), self.name.as_str())
    }

    fn semaphore(&self) -> String {
        site::semaphore_symbol(&self.provider, self.name.as_str())
    }
}
