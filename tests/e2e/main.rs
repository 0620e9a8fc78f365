//! End-to-end tests of the host, the kernel library and the virtual NPU, with the checker on. Tests
//! inside `on_both_backends!` run a second time through the C libraries and the CANN back end.
//!
//! A test name that starts with a label, such as `p1_`, refers to that row of
//! `docs/differences.md`. The test would catch the vendor's behaviour that the row describes.

#[macro_use]
mod rig;

#[allow(unsafe_code)]
mod c_libraries;
#[allow(unsafe_code)]
mod capture;
#[path = "../fuzz/cases.rs"]
mod cases;
mod channel_notifies;
mod checker;
mod clusters;
mod collectives;
mod compute;
mod deprecated;
mod diagnosis;
mod discarded_work;
mod experts;
mod findings;
mod hosted;
#[path = "../fuzz/json.rs"]
mod json;
mod kernel_mistakes;
mod kernels;
mod launch_context;
mod lifecycle;
mod limits;
mod mc2;
mod mc2_server;
mod messages;
mod oracle;
mod pipelines;
mod polling;
mod processes;
mod profiling;
mod rendezvous;
mod safety;
mod soak;
mod strictness;
mod symbolic;
mod task_loader;
mod threads;
mod timing;
mod ub;
mod ub_failures;
mod user_kernels;
mod virtual_npu;
mod windows;
