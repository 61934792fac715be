#![no_main]

use sdt_reader::Architecture::*;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for architecture in [X86_64, I386, Aarch64, Arm, Riscv, PowerPc, S390] {
        for argument in sdt_reader::parse_arguments(text, architecture, 8) {
            assert!(text.contains(&argument.text));
            assert!(argument.location.is_none_or(|location| !location.to_string().is_empty()));
        }
    }
});
