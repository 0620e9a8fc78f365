//! Defines the C functions that return an `aclError`.

/// Exports functions whose bodies return a `Result`, and may dereference the caller's pointers.
///
/// `with runtime` starts the runtime if necessary and binds it to that name. `with runtime, device`
/// also binds the thread's current device. The call fails if what it asks for is not available.
///
/// ```text
/// export! {
///     fn aclrtFree(address: u64) with runtime, device => memory::free(runtime, device, address);
/// }
/// ```
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(with $runtime:pat_param $(, $device:pat_param)?)? => $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            $crate::ffi::run_call(stringify!($name), || {
                $(let $runtime = &*$crate::state::machine::runtime()?;
                $(let $device = $crate::state::machine::current_device()?;)?)?
                // SAFETY: the C caller's pointers are null, or valid for the lengths that it states.
                unsafe { $body }
            })
        }
    )*};
}
pub(super) use export;
