//! Defines the C functions that return an `HcclResult`.

/// Exports functions of `libhccl` or `libhcomm`. Each body returns a `Result`, and may
/// dereference the caller's pointers.
///
/// ```text
/// export! { "hcomm":
///     fn HcclGetRankId(comm: HcclComm, rank: Option<&mut u32>) {
///         write_out(rank, || Ok(communicator(comm)?.rank()))
///     }
/// }
/// ```
macro_rules! export {
    ($library:literal: $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(export_name = concat!("aicpu_", $library, "_", stringify!($name)))]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            // SAFETY: the C caller's pointers are null, or valid for the lengths that it states.
            $crate::ffi::run_call(stringify!($name), || unsafe { $body })
        }
    )*};
}
pub(crate) use export;
