//! Tells dependent build scripts where this crate's source is, as `DEP_AICPU_RUNTIME_SOURCE`.

fn main() {
    println!(
        "cargo::metadata=source={}",
        std::env::var("CARGO_MANIFEST_DIR").expect("set by cargo")
    );
    println!("cargo::rerun-if-changed=build.rs");
}
