//! Fuzz tests of what the virtual NPU reads. No kernel is loaded, so no address is trusted.

#[path = "../../../tests/fuzz/cases.rs"]
mod cases;
mod entries;
mod executor;
#[path = "../../../tests/fuzz/json.rs"]
mod json;
mod remote;
mod topology;
