//! The tokens of one marker site, common to the attribute and the marker macros.

use proc_macro2::{Literal, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{Error, Result};

/// The most operands that every SDT reader accepts.
pub const MAX_OPERANDS: usize = 12;

/// What a site stands for. The numbers are part of the marker format.
#[derive(Clone, Copy)]
pub enum Role {
    Mark = 0,
    Entry = 1,
    Return = 2,
    Unwind = 3,
    Resume = 4,
    Suspend = 5,
    ReturnUnseen = 6,
}

/// The flag bits of a site record.
pub mod flag {
    pub const IDENTITY: u8 = 1;
    pub const FUTURE: u8 = 2;
    pub const MAKES_FUTURE: u8 = 4;
    pub const UNGATED: u8 = 8;
    /// The site is where a call returns an error.
    pub const FAILURE: u8 = 16;
    /// The guard moves during the call. This is for `flat` alone, and no record has it.
    pub const MOVES: u8 = 128;
}

/// A provider's or marker's name that every SDT tool accepts.
#[derive(Clone)]
pub struct Name(String);

impl Name {
    pub fn new(text: &str, span: Span) -> Result<Self> {
        let plain = text.starts_with(|first: char| !first.is_ascii_digit())
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if plain {
            return Ok(Self(text.to_owned()));
        }
        let message = format!(
            "{text:?} cannot name a marker: use ASCII letters, digits and `_`, and no digit first"
        );
        Err(Error::new(span, message))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub struct Site<'a> {
    pub flat: &'a TokenStream,
    pub provider: &'a Name,
    pub name: String,
    pub semaphore: &'a str,
    pub role: Role,
    pub flags: u8,
    pub arguments: usize,
    /// The type that describes their operands.
    pub shape: TokenStream,
    /// The arguments' names, separated by commas.
    pub names: &'a str,
}

impl Site<'_> {
    /// Expects `_words`, `_call` and the static `__FLAT` in scope. The symbol of that tells where
    /// the site is in the source.
    pub fn emit(&self) -> TokenStream {
        let Self { flat, name, semaphore, shape, names, .. } = self;
        let provider = self.provider.as_str();
        let role = Literal::u8_unsuffixed(self.role as u8);
        let flags = Literal::u8_unsuffixed(self.flags);
        let slots = (0..MAX_OPERANDS.min(2 * self.arguments)).map(|index| {
            let gap = if index == 0 { "" } else { " " };
            let [word, size, letter] =
                ["word", "size", "letter"].map(|stem| format_ident!("{stem}{index}"));
            quote!(#index #gap #word #size #letter)
        });
        let call = (self.flags & flag::IDENTITY != 0).then(|| quote!(, call: _call));
        quote! {
            #flat::__site!(
                words: _words, shape: #shape,
                provider: #provider, name: #name, semaphore: #semaphore,
                role: #role, flags: #flags, path: __FLAT, names: #names,
                slots: [#(#slots),*] #call
            )
        }
    }
}

/// The symbol of the semaphore that all sites of this name share.
pub fn semaphore_symbol(provider: &Name, name: &str) -> String {
    format!("flat_semaphore.{}.{name}", provider.as_str())
}

/// Evaluates `arguments` from left to right into a `&impl List`. Their temporaries live to the end
/// of the enclosing statement.
pub fn list<T: ToTokens>(private: &TokenStream, arguments: &[T]) -> TokenStream {
    let link = |rest, argument: &T| quote!(#private::link(&(#argument), #rest));
    let list = arguments.iter().rev().fold(quote!(()), link);
    quote!(&#list)
}
