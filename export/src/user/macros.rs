//! The macro that exports a user's operators.

/// Exports operators from a `cdylib` as C functions, for programs that use HCCL.
///
/// ```no_run
/// use aicpu::{DataType, ReduceOp};
///
/// aicpu::export! {
///     kernel = aicpu::standard_kernel();
///
///     unsafe extern "C" {
///         /// Every rank gets all the ranks' inputs.
///         fn GatherFloats(
///             input: [f32; count],
///             output: [f32; count * u64::from(comm.ranks())],
///             count: u64;
///             comm, stream
///         ) => comm.all_gather(&input, &output, stream);
///
///         fn HcclAllReduce(
///             input: [f32; count], output: [f32; count], count: u64, data_type: DataType, op: ReduceOp;
///             comm, stream
///         ) if data_type == DataType::F32 && count <= 1024 => comm.all_reduce(&input, &output, op, stream);
///     }
/// }
/// ```
///
/// Each C function takes the listed arguments, an `HcclComm` and an `aclrtStream`, and returns an
/// `HcclResult`. The expression after `=>` gets the last two as `&Communicator` and `&Stream`, and
/// returns an `aicpu::Result`. An error or a panic is printed, and becomes the function's result.
///
/// - `[T; len]` is a pointer to device memory in C, and a `Buffer<T>` in Rust. Its length is a
///   `u64`, and may use the communicator and the arguments that are not buffers.
/// - Any other argument is an integer, `f32`, `f64`, `DataType` or `ReduceOp`.
/// - A function with `if` takes only the calls that meet the condition, which may use
///   `comm.rank()`, `comm.ranks()` and the arguments that are not buffers. Other calls go to the
///   function of that name in the next library, as do those with a type or an operator that aicpu
///   lacks. All ranks must decide alike.
///
/// Use the macro once in a library. It also defines `C_HEADER`, the text of the header, and exports
/// `HcclCommDestroy` and `HcclGetCommAsyncError`, which do their part and call the vendor's. The
/// Python package `aicpu` can call the functions with tensors.
///
/// # Safety
/// With `unsafe` you promise that C callers pass buffers of the stated lengths, and that a name
/// which another library has too is given that function's arguments.
#[macro_export]
macro_rules! export {
    (
        kernel = $kernel:expr;
        unsafe extern "C" {$(
            $(#[doc = $doc:literal])*
            fn $name:ident($($argument:ident: $type:tt),* ; $comm:ident, $stream:ident $(,)?)
                $(if $condition:expr)? => $body:expr;
        )*}
    ) => {
        /// The C header of this library's functions.
        pub const C_HEADER: &str = {
            use $crate::user::header;

            const PARTS: &[&[&str]] = &[
                header::START,
                $(header::unless_standard(stringify!($name), &[
                    "\n",
                    $("//", $doc, "\n",)*
                    $($crate::export_argument!(note $argument: $type),)*
                    "HcclResult ", stringify!($name), "(",
                    $($crate::export_argument!(c_type $type), stringify!($argument), ", ",)*
                    "HcclComm comm, aclrtStream stream);\n",
                ]),)*
                header::END,
            ];
            const LEN: usize = header::join::<0>(PARTS).1;
            const TEXT: &[u8; LEN] = &header::join(PARTS).0;
            #[used]
            #[unsafe(link_section = ".aicpu_header")]
            static SECTION: [u8; LEN] = *TEXT;
            match ::core::str::from_utf8(TEXT) {
                Ok(text) => text,
                Err(_) => unreachable!(),
            }
        };

        const _: () = {
            static __LIBRARY: $crate::adopted::Library = $crate::adopted::Library { kernel: || $kernel };

            $crate::export_hooks!();

            #[unsafe(export_name = "aicpu_python_v1")]
            static __PYTHON: $crate::user::Interface = $crate::user::Interface::new(C_HEADER.as_bytes());

            $(const _: () = {
                #[unsafe(export_name = stringify!($name))]
                unsafe extern "C" fn __exported(
                    $($argument: $crate::export_argument!(raw $type),)* $comm: u64, $stream: u64
                ) -> u32 {
                    let mut is_taken = true;
                    let status = $crate::ffi::run_call(stringify!($name), || {
                        // If a function has a condition, it declines what it cannot decode.
                        $(is_taken = false; let _ = stringify!($condition);)?
                        $($crate::export_argument!(decode is_taken, $argument: $type);)*
                        // A panic in the condition must fail the call.
                        is_taken = true;
                        // SAFETY: the C caller passes its own communicator.
                        let _members = || unsafe { $crate::user::call::Membership::of($comm) };
                        $(is_taken = _members().is_some_and(|$comm| { let _ = &$comm; $condition });)?
                        if !is_taken {
                            return Ok(());
                        }
                        // SAFETY: the C caller passes its own handles.
                        let (rank, stream) = unsafe {
                            $crate::user::call::begin(&__LIBRARY, stringify!($name), $comm, $stream)
                        }?;
                        let ($comm, $stream) = (&**rank, &stream);
                        $($crate::export_argument!(borrow $comm, $argument: $type);)*
                        let body = || -> $crate::user::Result { $body };
                        Ok(body()?)
                    });
                    if is_taken {
                        return status;
                    }
                    type Next = unsafe extern "C" fn($($crate::export_argument!(raw $type),)* u64, u64) -> u32;
                    let name = const { $crate::user::call::c_name(concat!(stringify!($name), "\0")) };
                    // SAFETY: the macro's user vouches for the arguments of a function of this name.
                    unsafe {
                        $crate::adopted::hooks::with_next(name, |next: Next| Ok(next($($argument,)* $comm, $stream)))
                    }
                }
            };)*
        };
    };
}

/// The parts of [`export!`] that differ between a buffer and a scalar.
#[doc(hidden)]
#[macro_export]
macro_rules! export_argument {
    (raw [$($buffer:tt)*]) => {
        u64
    };
    (raw $type:ty) => {
        <$type as $crate::user::Scalar>::Raw
    };

    (c_type [$($buffer:tt)*]) => {
        "void *"
    };
    (c_type $type:ty) => {
        <$type as $crate::user::Scalar>::C_TYPE
    };

    (note $name:ident: [$element:ty; $len:expr]) => {
        concat!(
            "/* ",
            stringify!($name),
            ": ",
            stringify!($len),
            " elements of ",
            stringify!($element),
            " */\n"
        )
    };
    (note $name:ident: $type:ty) => {
        ""
    };

    (decode $is_taken:ident, $name:ident: [$($buffer:tt)*]) => {};
    (decode $is_taken:ident, $name:ident: $type:ty) => {
        let $name = match <$type as $crate::user::Scalar>::decode($name) {
            Err(_) if !$is_taken => return Ok(()),
            decoded => decoded?,
        };
        let _ = $name;
    };

    (borrow $comm:ident, $name:ident: [$element:ty; $len:expr]) => {
        let len: u64 = $len;
        // SAFETY: the macro's user vouches for the length.
        let $name = unsafe {
            $crate::user::call::buffer::<$element>(stringify!($name), $name, len, $comm)
        }?;
    };
    (borrow $comm:ident, $name:ident: $type:ty) => {};
}
