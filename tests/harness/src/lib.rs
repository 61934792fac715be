//! The attribute that registers a test of `flat-probe/tests/suite`.
//!
//! Rust's own harness reports a test that returns early as passed. The suite has a harness of its
//! own, so that a test which cannot run is reported as ignored, with the reason.

use proc_macro::{TokenStream, TokenTree};

/// Registers a function as a test. `#[harness::test(slow)]` runs only with `--ignored`.
#[proc_macro_attribute]
pub fn test(options: TokenStream, mut function: TokenStream) -> TokenStream {
    let is_slow = match options.to_string().as_str() {
        "" => false,
        "slow" => true,
        _ => panic!("the only option is `slow`"),
    };
    let is_keyword = |token: &TokenTree| token.to_string() == "fn";
    let mut from_keyword = function.clone().into_iter().skip_while(|token| !is_keyword(token));
    let name = from_keyword.nth(1).expect("a test is a function");
    let registration = format!(
        r#"inventory::submit!(crate::runner::Test {{
            path: concat!(module_path!(), "::{name}"),
            run: {name},
            is_slow: {is_slow},
        }});"#
    );
    function.extend(registration.parse::<TokenStream>().expect("it is valid Rust"));
    function
}
