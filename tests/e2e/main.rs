//! The whole path: host, kernel library and virtual NPU, under the checker. Tests inside
//! `on_both_backends!` run a second time through the C libraries and the CANN back end.
//!
//! A name that starts like `p1_` is the vendor's fault that the test would catch;
//! `docs/differences.md` lists them.

#[macro_use]
mod rig;

#[allow(unsafe_code)]
mod c_libraries;
#[path = "../fuzz/cases.rs"]
mod cases;
mod checker;
mod clusters;
mod collectives;
mod diagnosis;
#[path = "../fuzz/json.rs"]
mod json;
mod kernels;
mod launch_context;
mod lifecycle;
mod limits;
mod mc2;
mod messages;
mod oracle;
mod processes;
mod rendezvous;
mod soak;
mod symbolic;
mod task_loader;
mod threads;
mod timing;
mod user_kernels;
mod virtual_npu;
