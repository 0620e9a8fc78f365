//! Communication on the AICPU of Ascend NPUs, and a virtual NPU that runs it on any Linux machine.
//!
//! ```
//! use aicpu::sim::{Config, VirtualNpu};
//! use aicpu::{Communicator, Options, Soc};
//!
//! let npu = VirtualNpu::new(Config::new(Soc::A3, 2))?;
//! let ranks = Communicator::create(&npu.runtime(), 2, &aicpu::standard_kernel(), &Options::default())?;
//!
//! let results = aicpu::run_ranks(ranks, |comm| {
//!     let stream = comm.device().stream()?;
//!     let data = comm.device().upload(&[comm.rank() as f32 + 0.5; 3])?;
//!     match comm.rank() {
//!         0 => comm.send(&data, 1, &stream)?,
//!         _ => comm.recv(&data, 0, &stream)?,
//!     }
//!     stream.synchronize()?;
//!     data.to_vec()
//! })?;
//! assert_eq!(results[1], [0.5; 3]);
//! # Ok::<(), aicpu::Error>(())
//! ```
//!
//! For real devices, [`Runtime::cann`] takes the place of `npu.runtime()`. Nothing here has run on one.

#[cfg(doctest)]
mod needs_unsafe;

pub use aicpu_export::export;
pub use aicpu_host::*;
pub use aicpu_shared::sqe;
pub use aicpu_sim as sim;

/// Embeds the [`Kernel`] that the calling crate's build script made with
/// `aicpu_linker::Build::new(name)`.
#[macro_export]
macro_rules! include_kernel {
    ($name:literal) => {{
        static KERNEL: ::std::sync::LazyLock<$crate::Kernel> = ::std::sync::LazyLock::new(|| {
            let name = $name;
            let library = include_bytes!(concat!(env!("OUT_DIR"), "/lib", $name, ".so"));
            // SAFETY: the calling crate's own build script made the library.
            unsafe { $crate::Kernel::from_bytes(name, library.as_slice()) }
                .expect("the build script has checked it")
        });
        KERNEL.clone()
    }};
}

/// Returns the virtual NPU of `aicpu launch` if this process runs under that command, and otherwise
/// [`Runtime::cann`].
pub fn default_runtime() -> Result<Runtime> {
    sim::launched().unwrap_or_else(Runtime::cann)
}

/// As [`Communicator::create`], but on the hosted transport: HCCL creates the communicator, and each
/// rank [adopts](Communicator::adopt) it. On a virtual NPU our stand-in takes the place of HCCL.
///
/// It needs the feature `virtual-hccl`. Call it before any native communicator has used `kernel` on
/// these devices, since a kernel finds HCCL's primitives only when it is loaded.
///
/// ```
/// # use aicpu::{sim::*, *};
/// let npu = VirtualNpu::new(Config::new(Soc::A5, 2))?;
/// let ranks = create_hosted(&npu.runtime(), 2, &standard_kernel(), &Options::default())?;
/// let sums = run_ranks(ranks, |comm| {
///     let (data, stream) = (comm.device().upload(&[comm.rank() + 1])?, comm.device().stream()?);
///     comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)?;
///     stream.synchronize()?;
///     data.to_vec()
/// })?;
/// assert_eq!(sums, [[3], [3]]);
/// # Ok::<(), Error>(())
/// ```
#[cfg(feature = "virtual-hccl")]
#[allow(unsafe_code)]
pub fn create_hosted(
    runtime: &Runtime,
    ranks: u32,
    kernel: &Kernel,
    options: &Options,
) -> Result<Vec<Communicator>> {
    let ccl_kernel = include_bytes!(concat!(env!("OUT_DIR"), "/libccl_kernel.so"));
    // SAFETY: our build script made the library.
    unsafe { aicpu_hccl::create_hosted((runtime, ranks), kernel, options, ccl_kernel) }
}

/// The kernel with the built-in operators, for this program's architecture.
///
/// A kernel of your own has these operators too. The feature `own-kernel-only` then saves building
/// this one and [`traced_kernel`].
#[cfg(any(feature = "cli", not(feature = "own-kernel-only")))]
#[allow(unsafe_code)]
pub fn standard_kernel() -> Kernel {
    include_kernel!("aicpu_standard")
}

/// A slower build of [`standard_kernel`] that writes the same entries, and lets a [`Diagnosis`]
/// name the kernel's file and line.
#[cfg(any(feature = "cli", not(feature = "own-kernel-only")))]
#[allow(unsafe_code)]
pub fn traced_kernel() -> Kernel {
    include_kernel!("aicpu_traced")
}
