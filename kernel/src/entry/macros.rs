//! The macros that export entry points from a kernel library.

/// Declares an entry point: the struct of arguments that the host fills, and after `=>` the
/// function that gets them on the device.
///
/// ```
/// use aicpu_kernel::{Buffer, Launch, Result};
///
/// aicpu_kernel::entry! {
///     /// Copies the first `count` elements.
///     pub struct CopySome<'a> {
///         pub input: Buffer<'a, f32>,
///         pub output: Buffer<'a, f32>,
///         pub count: u64,
///     } => copy_some
/// }
///
/// fn copy_some(launch: &Launch, args: &CopySome) -> Result {
///     launch.main().copy(args.output.slice(0..args.count)?, args.input.slice(0..args.count)?)
/// }
/// ```
///
/// A field is an integer, `f32`, `f64`, `bool`, [`DataType`](crate::DataType),
/// [`ReduceOp`](crate::ReduceOp), [`Algorithm`](crate::Algorithm), [`ThreadId`](crate::ThreadId),
/// [`Buffer`](crate::Buffer), [`Window`](crate::Window), [`Mc2`](crate::Mc2), or an array of one of
/// these. If host and kernel were built from structs that differ in a field's name, type or place, the
/// launch fails before any task.
///
/// The function starts inside a batch, after the earlier work of the host's stream. If it returns
/// an error or panics, the communicator fails and the tasks that have not been launched are
/// discarded. A panic runs no destructors, and resets the kernel's statics.
#[macro_export]
macro_rules! entry {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(<$lifetime:lifetime>)? {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty),* $(,)?
        } => $function:path
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy)]
        $visibility struct $name $(<$lifetime>)? {
            $($(#[$field_attribute])* $field_visibility $field: $type),*
        }

        const _: () = {
            use $crate::macro_support::{self as __support, shared as __shared};

            impl $(<$lifetime>)? __shared::arguments::Arguments for $name $(<$lifetime>)? {
                const NAME: &'static str = stringify!($name);
                const ENTRY: &'static str = concat!("aicpu_op_", stringify!($name));
                const STAMP: __shared::launch::Stamp = __support::stamp(
                    stringify!($name $($field)*),
                    &[$(<$type as __support::Field>::LAYOUT),*],
                );

                fn write(&self, _writer: &mut dyn __shared::arguments::Writer) {
                    $(__support::Field::write(&self.$field, _writer);)*
                }
            }

            fn __run(launch: &$crate::Launch) -> $crate::Result {
                let stamp = <$name as __shared::arguments::Arguments>::STAMP;
                let _reader = &mut __support::Reader::new(launch, stamp)?;
                $function(launch, &$name { $($field: _reader.field(stringify!($field))?),* })
            }
            let _ = __run;

            $crate::when_linked! {
                #[unsafe(export_name = concat!("aicpu_op_", stringify!($name)))]
                unsafe extern "C" fn __entry(block: *const u8) -> u32 {
                    // SAFETY: only the scheduler calls this, with a block from the host.
                    unsafe { __support::run_user(block, __run) }
                }
            }
        };
    };
}

/// Keeps its items only in a user's kernel library. A host program that depends on a kernel crate
/// for its argument types has no driver to link them to.
#[doc(hidden)]
#[macro_export]
#[cfg(feature = "catch-panics")]
macro_rules! when_linked {
    ($($items:tt)*) => { $($items)* };
}

#[doc(hidden)]
#[macro_export]
#[cfg(not(feature = "catch-panics"))]
macro_rules! when_linked {
    ($($items:tt)*) => {};
}

/// Exports built-in entry points, and checks each name against the one that the host will launch.
#[doc(hidden)]
#[macro_export]
macro_rules! export {
    ($($name:ident: $args:ty => $run:ident($($function:path)?);)*) => {$(
        const _: () = {
            use $crate::macro_support::{self as support, shared::launch::*};

            assert!(hash(stringify!($name).as_bytes()) == hash(<$args>::ENTRY.as_bytes()));
            #[allow(unsafe_code)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(block: *const u8) -> u32 {
                // SAFETY: only the scheduler calls this, with a block from the host.
                unsafe { support::$run(block $(, |call, args: &$args| $function(call, args))?) }
            }
        };
    )*};
}

/// Makes a crate a kernel library by exporting the built-in entry points. `aicpu-linker` calls
/// this, so a kernel crate does not.
#[doc(hidden)]
#[macro_export]
macro_rules! library {
    () => {
        const _: () = {
            use $crate::macro_support::shared::{control::*, experts::*, operator::*};
            use $crate::{macro_support::control, ops};

            $crate::export! {
                aicpu_init: Init => init();
                aicpu_open_thread: OpenThread => run_control(control::open_thread);
                aicpu_close_threads: CloseThreads => run_control(control::close_threads);
                aicpu_connect: Connect => run_control(control::connect);
                aicpu_poll: Poll => run_control(control::poll);
                aicpu_inspect: Inspect => run_control($crate::macro_support::inspect);
                aicpu_abort: Abort => run_control(control::abort);
                aicpu_send_recv: SendRecv => run_builtin(ops::send_recv_entry);
                aicpu_group: Group => run_builtin(ops::group_entry);
                aicpu_mc2_all_to_all: Mc2AllToAll => run_builtin(ops::mc2_all_to_all_entry);
                aicpu_mc2_turn: Mc2Turn => run_builtin(ops::mc2_turn_entry);
                aicpu_mc2_server: Mc2Server => run_builtin(ops::mc2_server_entry);
                aicpu_experts: ExpertArgs => run_builtin(ops::experts_entry);
                aicpu_collective: CollectiveArgs => run_builtin(ops::collective_entry);
                aicpu_probe: Probe => run_builtin(ops::probe_entry);
            }
        };
    };
}

/// Turns the calling crate into `libccl_kernel`. The feature `hcomm` provides the exports, so the
/// macro is empty: calling it is enough to link this crate.
#[doc(hidden)]
#[macro_export]
macro_rules! hcomm_library {
    () => {};
}
