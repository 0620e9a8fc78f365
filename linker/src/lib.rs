//! Builds a kernel crate into the shared library that a device loads, and checks it.
//!
//! In the build script of a crate that depends on `aicpu-kernel`:
//!
//! ```no_run
//! let library = aicpu_linker::Build::new("my_kernel").kernel_crate("kernel").build()?;
//! println!("cargo::rustc-env=KERNEL={}", library.display());
//! # Ok::<(), aicpu_linker::Error>(())
//! ```

mod builder;
mod cargo;
mod check;
mod compile;
mod error;
mod link;
mod os;
mod sources;
#[cfg(feature = "tooling")]
#[doc(hidden)]
pub mod tooling;
mod wrapper;

pub use builder::Build;
#[doc(hidden)]
pub use builder::build_ccl_kernel;
#[doc(hidden)]
pub use check::{Summary, check};
pub use error::Error;
