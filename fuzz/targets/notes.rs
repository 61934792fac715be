#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(elf) = sdt_reader::Elf::from_bytes(bytes) else { return };
    let _ =
        (elf.functions(), elf.imports(), elf.unwind_ranges(), elf.build_id(), elf.interpreter());
    for marker in
        elf.markers().unwrap_or_default().iter().filter(|marker| marker.problems.is_empty())
    {
        assert!(elf.file_offset(marker.address).is_some_and(|offset| offset < bytes.len() as u64));
    }
});
