//! The panic handler of a library that must have no panic, such as the standard kernel.

/// Nothing defines the symbol that this calls, so a panic that survives optimisation fails the
/// link check.
#[panic_handler]
fn handle_panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn a_panic_is_reachable() -> !;
    }
    a_panic_is_reachable()
}
