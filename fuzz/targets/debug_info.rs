#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flat_latency::fuzzing::debug_info(bytes));
