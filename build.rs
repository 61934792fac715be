//! Decides once whether this build has markers (`flat_live`), and whether it has the code that it
//! shares with flat's tools (`flat_shared`). With neither, it needs no standard library.

use std::env::var;

fn main() {
    let is = |key: &str, value: &str| var(key).is_ok_and(|found| found == value);
    let supported = is("CARGO_CFG_TARGET_OS", "linux")
        && is("CARGO_CFG_TARGET_POINTER_WIDTH", "64")
        && (is("CARGO_CFG_TARGET_ARCH", "x86_64") || is("CARGO_CFG_TARGET_ARCH", "aarch64"));
    // Miri cannot run inline assembly.
    let switched_off = var("CARGO_FEATURE_OFF").is_ok() || var("CARGO_CFG_MIRI").is_ok();

    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(flat_live, flat_shared)");
    if supported && !switched_off {
        println!("cargo::rustc-cfg=flat_live");
    }
    if supported && (!switched_off || var("CARGO_FEATURE_INTERNALS").is_ok()) {
        println!("cargo::rustc-cfg=flat_shared");
    }
}
