//! The arguments of a probe: `id`, or `route = request.path()`.

use crate::site::MAX_OPERANDS;
use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Error, Expr, Ident, Result, Token};

const USAGE: &str = "an argument is a parameter's name, or `name = expression`";

#[derive(Clone)]
pub struct Argument {
    pub name: Ident,
    /// The name itself, or an expression.
    value: TokenStream,
    pub is_expression: bool,
}

impl Argument {
    pub fn parse_all(input: ParseStream) -> Result<Vec<Self>> {
        let all = input.parse_terminated(Self::parse, Token![,])?;
        if let Some(extra) = all.get(MAX_OPERANDS) {
            return Err(Error::new_spanned(&extra.name, "a marker takes at most 12 arguments"));
        }
        Ok(Vec::from_iter(all))
    }

    fn parse(input: ParseStream) -> Result<Self> {
        let name: Ident = input.parse().map_err(|error| Error::new(error.span(), USAGE))?;
        if input.is_empty() || input.peek(Token![,]) {
            return Ok(Self { value: name.to_token_stream(), name, is_expression: false });
        }
        input.parse::<Token![=]>().map_err(|error| Error::new(error.span(), USAGE))?;
        Ok(Self { name, value: input.parse::<Expr>()?.into_token_stream(), is_expression: true })
    }

    pub fn mentions(&self, variable: &Ident) -> bool {
        mentions(self.value.clone(), &|name| variable == name)
    }

    /// Makes its names refer to these variables, even if a macro has written the attribute and
    /// another the function.
    pub fn bound_to(mut self, variables: &[Ident]) -> Self {
        self.value = rebound(self.value, variables);
        self
    }
}

impl ToTokens for Argument {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.value.to_tokens(tokens);
    }
}

fn rebound(tokens: TokenStream, variables: &[Ident]) -> TokenStream {
    let rebind = |token| match token {
        TokenTree::Ident(mut name) => {
            if let Some(variable) = variables.iter().find(|variable| **variable == name) {
                name.set_span(variable.span().located_at(name.span()));
            }
            TokenTree::Ident(name)
        }
        TokenTree::Group(group) => {
            let mut inner = Group::new(group.delimiter(), rebound(group.stream(), variables));
            inner.set_span(group.span());
            TokenTree::Group(inner)
        }
        other => other,
    };
    tokens.into_iter().map(rebind).collect()
}

pub fn mentions(tokens: TokenStream, is_it: &impl Fn(&str) -> bool) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => is_it(&name.to_string()),
        TokenTree::Group(group) => mentions(group.stream(), is_it),
        _ => false,
    })
}

/// Their names, separated by commas.
pub fn names(arguments: &[Argument]) -> String {
    Vec::from_iter(arguments.iter().map(|argument| argument.name.unraw().to_string())).join(",")
}

/// Statements that evaluate nothing. Without them, a variable that only an argument mentions would
/// be a warning in a build without markers.
pub fn keep_used(arguments: &[Argument]) -> TokenStream {
    if arguments.is_empty() {
        return TokenStream::new();
    }
    quote!(if false { #(let _ = &(#arguments);)* })
}
