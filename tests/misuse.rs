//! Each mistake gives one clear error. `TRYBUILD=overwrite` renews the snapshots.

#![cfg(flat_live)]

#[test]
fn each_mistake_gives_one_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
