//! The decoders, on what real compilers make.

use super::{Callers, Code, FunctionSites, Location, TrapCost};
use crate::symbols::binaries::Binary;
use std::process::Command;

const SOURCE: &str = "
    #define KEPT __attribute__((noipa))
    volatile int sink;
    KEPT int leaf(int value) { return value + 1; }
    KEPT int caller(int value) { int result = leaf(value); sink = value; return result; }
    KEPT static int hidden(int value) { return sink + value; }
    KEPT int tail(int value) { return hidden(value + 1); }
    KEPT int through_plt(int value) { return leaf(value + 1); }
    KEPT int blind(int (*next)(void)) { return next(); }
";

/// Runs `check` with a way to get any function's address and anatomy.
fn with_library(
    compiler: &str,
    flag: &str,
    check: impl FnOnce(&dyn Fn(&str) -> (u64, FunctionSites)),
) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("code.c"), SOURCE).unwrap();
    let status = Command::new(compiler)
        .args(["-O2", "-shared", "-fPIC", flag, "code.c"])
        .current_dir(&directory)
        .status();
    if status.is_err() && std::env::var_os("CI").is_none() {
        return eprintln!("skipped: this test needs {compiler}, which scripts/test provides");
    }
    assert!(status.unwrap().success());
    let binary = Binary::open(&directory.path().join("a.out")).unwrap();
    let files = [Code::new(&binary)];
    let function_sites = |name: &str| {
        let address = binary.symbol_address(name).unwrap();
        (address, FunctionSites::of(&files, Location { file: 0, address }, false).unwrap())
    };

    let shape = |name| {
        let (_, found) = function_sites(name);
        (found.returns.len(), found.jumps.len(), found.missed_exit_reason.is_some())
    };
    assert_eq!(shape("leaf"), (1, 0, false));
    assert_eq!(shape("caller"), (1, 0, false));
    assert_eq!(shape("blind"), (0, 0, true));
    let location = |name| Location { file: 0, address: function_sites(name).0 };
    assert_eq!(function_sites("tail").1.jumps[0].targets, [location("hidden")]);
    assert_eq!(function_sites("through_plt").1.jumps[0].targets, [location("leaf")]);
    let callers = Callers::of(&files, location("leaf"));
    assert_eq!((callers.direct.len(), callers.is_address_taken), (1, false));
    check(&function_sites);
}

#[test]
fn x86_64_enters_at_the_push_after_endbr64() {
    with_library("x86_64-linux-gnu-gcc", "-fcf-protection=full", |function_sites| {
        let (address, caller) = function_sites("caller");
        assert_eq!((caller.entry.address, caller.entry.cost), (address + 4, TrapCost::Emulated));
    });
}

#[test]
fn aarch64_enters_at_its_first_instruction() {
    with_library("aarch64-linux-gnu-gcc", "-mbranch-protection=bti", |function_sites| {
        let (address, caller) = function_sites("caller");
        assert_eq!(caller.entry.address, address);
    });
}
