//! The interface between `aicpu`'s host code and a device, and its implementation for CANN. The
//! virtual NPU, in `aicpu-sim`, is the other implementation. Programs use all this through the
//! `aicpu` crate.
//!
//! From lowest to highest: `soc`, `figures`, `log`, `diagnosis`, `error`, `ids`, `kernel`, `graph`, `claim` and
//! `compute` are the data that both sides use. `clock`, `profiler`, `ub` and `calls` are the traits that a back end implements,
//! and `handle` is the [`Runtime`] that programs hold. `cann` is the back end for real devices.
//! `hcomm` has the calls on a communicator that HCCL made.
//! Beside them, `env` reads environment variables, `tolerated` warns of what a device would refuse,
//! `fork` recognises a forked child, and `wire` has the sockets between processes.

#[doc(hidden)]
pub mod calls;
#[allow(unsafe_code)]
mod cann;
#[doc(hidden)]
pub mod claim;
mod clock;
mod compute;
mod diagnosis;
#[doc(hidden)]
pub mod env;
mod error;
mod figures;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod fork;
#[allow(missing_docs, reason = "fields are named for what they hold")]
mod graph;
mod handle;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod hcomm;
#[allow(unsafe_code)]
mod hcomm_abi;
mod ids;
mod kernel;
mod log;
#[doc(hidden)]
pub mod profiler;
mod soc;
mod tolerated;
#[doc(hidden)]
pub mod ub;
#[doc(hidden)]
pub mod wire;

pub use cann::LoadMode;
#[doc(hidden)]
pub use cann::{allow_list, package};
pub use diagnosis::{Cause, CauseKind, Diagnosis, Wait};
pub use error::{Error, RankTableFault, Result, RuntimeError};
pub use figures::Figures;
pub use handle::Runtime;
pub use kernel::Kernel;
pub use log::KernelLog;
pub use soc::Soc;
#[doc(hidden)]
pub use tolerated::tolerate;
