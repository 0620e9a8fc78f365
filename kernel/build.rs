//! Tells `aicpu-linker`, in a dependent's build script, where the kernel's sources are.

fn main() {
    let shared = std::env::var("DEP_AICPU_SHARED_SOURCE").expect("set by aicpu-shared");
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::metadata=shared_source={shared}");
    println!("cargo::rerun-if-changed=build.rs");
}
