//! Tests of the virtual NPU alone, most of them fuzz tests. No kernel is loaded, so no address
//! is trusted.

#[path = "../../../tests/fuzz/cases.rs"]
mod cases;
mod entries;
mod executor;
#[path = "../../../tests/fuzz/json.rs"]
mod json;
mod links;
mod processes;
mod remote;
mod topology;
