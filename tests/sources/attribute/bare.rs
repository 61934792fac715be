//! A library for a machine without an operating system. With the standard library anywhere in its
//! dependencies, its own panic handler would be an error.

#![no_std]
#![deny(warnings)]

use flat::ProbeFuture;

#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[flat::probe(err)]
pub mod driver {
    #[flat::probe(args(port, length = bytes.len()))]
    pub fn send(port: u8, bytes: &[u8]) -> Result<(), ()> {
        let _span = flat::span!("copy", first = bytes[0]);
        flat::mark!(uart, sent, bytes, 1_u8);
        flat::mark_lazy!(uart, idle);
        if flat::enabled!(uart, idle) { Err(()) } else { Ok(()) }
    }
}

pub async fn run() {
    async {}.probed("wait").in_current_call().await;
    flat::measure_async("*", async {}).await.including_unheard().iter().for_each(drop);
    let _ = flat::metrics(["send"]).prometheus();
}
