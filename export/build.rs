//! Tells dependent build scripts where this crate's source is, as `DEP_AICPU_EXPORT_SOURCE`.

fn main() {
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
}
