//! What one probe expands to: its static, its sites, and the entry of a call.
//!
//! A crate may have thousands of these, so each is as small as it can be. `flat::marker` has the rest.

use crate::arguments::{self, Argument};
use crate::site::{self, Name, Role, Site, flag};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::Ident;

/// What a probe says of its function's result.
#[derive(Clone, Copy, PartialEq)]
pub enum Report {
    Nothing,
    Value,
    Failures,
}

/// The validated options of one function or span.
pub struct Probe {
    pub flat: TokenStream,
    pub provider: Name,
    pub name: Name,
    pub args: Vec<Argument>,
    pub report: Report,
    pub is_gated: bool,
}

/// How a probe's calls run.
#[derive(Clone, Default)]
pub struct Calls {
    /// Some of [`flag`].
    pub flags: u8,
    /// Whether a `return` may be hidden in a macro, so that its value is not seen.
    pub has_unseen_returns: bool,
    /// Whether only the programs that use the function may hold its sites, as for flat's own probe.
    pub is_optional: bool,
    /// The modules in which to nest the probe's items, since their path is the probe's.
    pub modules: Vec<Ident>,
}

pub fn guard() -> Ident {
    Ident::new("__flat_call", Span::mixed_site())
}

fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

impl Probe {
    pub fn private(&self) -> TokenStream {
        let flat = &self.flat;
        quote!(#flat::__private)
    }

    /// An expression for the value that tells the guard what to note of the result.
    pub fn reporter(&self) -> TokenStream {
        let private = self.private();
        match self.report {
            Report::Nothing => quote!(#private::NoValue),
            Report::Value => local("__flat_report").into_token_stream(),
            Report::Failures => quote!(#private::Failures),
        }
    }

    /// Statements that declare the guard, and enter the call.
    pub fn begin(&self, calls: &Calls) -> TokenStream {
        let (private, call) = (self.private(), guard());
        // The type of the result is inferred through this variable.
        let reporter = (self.report == Report::Value).then(|| {
            let reporter = self.reporter();
            quote!(let #reporter = #private::TheValue::NEW;)
        });
        if self.is_gated {
            let enter = self.enter(&call.to_token_stream(), calls);
            return quote!(#reporter let mut #call = #private::Call::idle(); #enter);
        }
        let (items, flags) = (self.items(calls), calls.flags);
        let (list, evaluated, report) =
            (site::list(&private, &self.args), local("list"), self.reporter());
        quote! {
            #reporter
            let mut #call;
            {
                #items
                let #evaluated = #list;
                #call = #private::Ungated::new(__flat_sites_for(#private::shapes(#evaluated, #report)));
                #call.enter(#flags, #evaluated);
            }
        }
    }

    /// A statement that enters the idle guard `call` if someone listens.
    pub fn enter(&self, call: &TokenStream, calls: &Calls) -> TokenStream {
        let (flat, private, semaphore) = (&self.flat, self.private(), self.semaphore());
        let (items, modules) = (self.items(calls), &calls.modules);
        let (raised, evaluated, values) = (local("raised"), local("list"), local("values"));
        let function = quote!(&#(#modules::)*__FLAT);
        let mut enter = if self.has_operands() {
            let (list, report, length) =
                (site::list(&private, &self.args), self.reporter(), self.args.len());
            quote! {
                match #list {
                    #evaluated => #private::List::with_values::<#length>(#evaluated, |#values| {
                        let sites = #(#modules::)*__flat_sites_for(#private::shapes(#evaluated, #report));
                        #call.enter_with(#function, #raised, sites, &#values)
                    }),
                };
            }
        } else {
            quote!(#call.enter(#function, #raised, #(#modules::)*__flat_sites);)
        };
        if self.args.iter().any(|argument| argument.is_expression) {
            enter = quote!(if #call.needs_arguments(#function, #raised) { #enter });
        }
        quote! {
            let #raised = #flat::__semaphore!(#semaphore);
            if (#raised != 0) | #private::is_watched() {
                #items
                #enter
            }
        }
    }

    /// Only type inference knows the operands' types, so the sites of such a probe are generic.
    fn has_operands(&self) -> bool {
        !self.args.is_empty() || self.report == Report::Value
    }

    /// One semaphore serves all of a function's markers, so listening to any one fires it.
    fn semaphore(&self) -> String {
        let suffix = if self.is_gated { "entry" } else { "ungated" };
        site::semaphore_symbol(&self.provider, &format!("{}__{suffix}", self.name.as_str()))
    }

    /// The static whose symbol gives the probe's path, and the function that holds the sites.
    fn items(&self, calls: &Calls) -> TokenStream {
        let (flat, private) = (&self.flat, self.private());
        let (stem, names, flags) = (self.name.as_str(), arguments::names(&self.args), calls.flags);
        let arms = self.arms(calls);
        let is_generic = self.has_operands() || !self.is_gated;
        let generics = is_generic.then(|| quote!(<A: #private::Shape, R: #private::Shape>));
        let path = quote!(::core::any::type_name::<__Flat>());
        let mut items = if self.is_gated {
            // Another function for the path would be a tenth of the probe's size. But a static that
            // names the sites has them compiled, even if nothing calls the function.
            let nested = if is_generic || calls.is_optional {
                quote!(|_, _, _| #path)
            } else {
                quote!(__flat_sites)
            };
            // `inline` keeps the sites in the same linked file as the test of their semaphore.
            quote! {
                pub struct __Flat;
                #flat::__arch!(static __FLAT: #private::Function =
                    #private::Function::new(#stem, #flags, #names, ::core::option::Option::Some(#nested)));
                #[inline]
            }
        } else {
            quote!(static __FLAT: u8 = 0; #[inline(always)])
        };
        let path = if is_generic { quote!("") } else { path };
        items.extend(quote! {
            pub fn __flat_sites #generics(site: u8, _call: usize, _words: &#private::Words) -> &'static str {
                match site { 0 => {} #arms }
                #path
            }
        });
        if is_generic {
            let output = if self.is_gated {
                quote!(#private::Sites)
            } else {
                quote!(impl ::core::ops::Fn(u8, usize, &#private::Words) -> &'static str)
            };
            items.extend(quote! {
                #[inline(always)]
                pub fn __flat_sites_for #generics(_: #private::Shapes<A, R>) -> #output {
                    __flat_sites::<A, R>
                }
            });
        }
        calls.modules.iter().rev().fold(items, |inside, module| quote!(pub mod #module { #inside }))
    }

    /// An arm for each site. Their numbers are those of `flat::marker::guard::site`.
    fn arms(&self, calls: &Calls) -> TokenStream {
        let is_future = calls.flags & flag::FUTURE != 0;
        let mut flags = calls.flags & !flag::MOVES;
        flags |= if self.is_gated || is_future { flag::IDENTITY } else { 0 };
        flags |= if self.is_gated { 0 } else { flag::UNGATED };

        let mut arms = TokenStream::new();
        let mut add = |number: TokenStream, role: Role, flags: u8| {
            let site = self.site(role, flags);
            arms.extend(quote!(#number => #site,));
        };
        add(quote!(1), Role::Entry, flags);
        add(quote!(3), Role::Unwind, flags);
        if is_future {
            add(quote!(4), Role::Resume, flags);
            add(quote!(5), Role::Suspend, flags);
        }
        if self.report == Report::Value && calls.has_unseen_returns {
            add(quote!(6), Role::ReturnUnseen, flags);
        }
        if self.report == Report::Failures {
            add(quote!(7), Role::Return, flags | flag::FAILURE);
        }
        add(quote!(_), Role::Return, flags);
        arms
    }

    fn site(&self, role: Role, flags: u8) -> TokenStream {
        let results = usize::from(self.report == Report::Value);
        let (suffix, arguments, shape) = match role {
            Role::Entry | Role::Mark => ("entry", self.args.len(), quote!(A)),
            Role::Return | Role::ReturnUnseen => ("return", results, quote!(R)),
            Role::Unwind => ("unwind", 0, quote!(())),
            Role::Resume => ("resume", 0, quote!(())),
            Role::Suspend => ("suspend", 0, quote!(())),
        };
        let names =
            if matches!(role, Role::Entry) { arguments::names(&self.args) } else { String::new() };
        let site = Site {
            flat: &self.flat,
            provider: &self.provider,
            name: format!("{}__{suffix}", self.name.as_str()),
            semaphore: &self.semaphore(),
            role,
            flags,
            arguments,
            shape,
            names: &names,
        };
        site.emit()
    }
}
