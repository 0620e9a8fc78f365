//! The kernel on the host, against the mock driver. A name that starts like `m4_` is the vendor's
//! fault that the test would catch; `docs/differences.md` lists them.

#[allow(unsafe_code)]
mod blocks;
mod cache;
#[path = "../../../tests/fuzz/cases.rs"]
mod cases;
#[allow(unsafe_code)]
mod hcomm;
mod launch;
mod mc2;
mod messages;
#[allow(unsafe_code)]
mod rig;
mod ring;
mod threads;
