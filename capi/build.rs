//! Builds the standard kernel and `libccl_kernel`, which the libraries embed, and tells dependent build scripts where
//! this crate's source is.

fn main() -> Result<(), aicpu_linker::Error> {
    println!(
        "cargo::metadata=source={}",
        std::env::var("CARGO_MANIFEST_DIR").expect("set by cargo")
    );
    aicpu_linker::Build::new("aicpu_standard").build().map(drop)
}
