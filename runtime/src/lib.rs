//! The seam between `aicpu`'s host code and a device, the data that crosses it, and the CANN back
//! end. The virtual NPU is the other back end.
//!
//! Programs use it through the `aicpu` crate.

#[doc(hidden)]
pub mod calls;
#[allow(unsafe_code)]
mod cann;
mod clock;
mod diagnosis;
mod error;
mod figures;
mod handle;
mod kernel;
mod log;
mod soc;
#[doc(hidden)]
pub mod wire;

pub use cann::LoadMode;
#[doc(hidden)]
pub use cann::{abi, allow_list, package};
pub use diagnosis::{Cause, CauseKind, Diagnosis, Wait};
pub use error::{Error, RankTableFault, Result, RuntimeError};
pub use figures::Figures;
pub use handle::Runtime;
pub use kernel::Kernel;
pub use log::KernelLog;
pub use soc::Soc;
