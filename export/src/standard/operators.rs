//! Defines operators once, for libraries that export them under different names.

/// Defines each operator as a function that takes `$handles` first, and a macro `$export` that
/// exports all of them. Its arguments are a prefix for their names, and the library's `Handles`.
macro_rules! operators {
    ($export:ident in $module:ident, $handles:ident:
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*
    ) => {
        $(
            /// # Safety
            /// The arguments are valid for HCCL's function of this name.
            #[allow(clippy::too_many_arguments)]
            pub unsafe fn $name($handles: &dyn Handles, $($argument: $type),*) -> Result {
                // SAFETY: the C caller's pointers are null, or valid for the lengths that it states.
                unsafe { $body }
            }
        )*

        #[doc(hidden)]
        #[macro_export]
        macro_rules! $export {
            ($prefix:literal, $table:expr) => {$(
                #[unsafe(export_name = concat!($prefix, stringify!($name)))]
                unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
                    // SAFETY: the C caller keeps to HCCL's interface.
                    let body = || unsafe { $crate::standard::$module::$name($table, $($argument),*) };
                    $crate::ffi::run_call(stringify!($name), body)
                }
            )*};
        }
    };
}
pub(super) use operators;
