//! The back end for Huawei's CANN runtime. It has never run on a device.
//!
//! From lowest to highest: `abi` and `api` are the C types and functions, which are loaded at run
//! time, and `clock` is the virtual NPU's clock behind them. `profiler` reports to CANN's profiler.
//! `load_mode`, `allow_list`, `package` and `builds` find the build of a kernel that a device can
//! load. `backend` starts CANN, and `invoke` calls one of its functions. `waits`, `graphs`,
//! `ub` and `calls` implement the runtime's calls with it. `hccp` is what `ub` needs of `libra.so`.

mod abi;
pub mod allow_list;
mod api;
mod backend;
mod builds;
mod calls;
mod clock;
mod graphs;
mod hccp;
mod invoke;
mod load_mode;
pub mod package;
mod profiler;
mod ub;
mod waits;

pub use load_mode::LoadMode;
