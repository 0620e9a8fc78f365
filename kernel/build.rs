//! Tells `aicpu-linker`, in a dependent's build script, where the kernel's sources are.

fn main() {
    for (key, variable) in
        [("source", "CARGO_MANIFEST_DIR"), ("shared_source", "DEP_AICPU_SHARED_SOURCE")]
    {
        println!("cargo::metadata={key}={}", std::env::var(variable).expect("set by cargo"));
    }
    println!("cargo::rerun-if-changed=build.rs");
}
