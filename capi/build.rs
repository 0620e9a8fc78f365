//! Builds the standard kernel and `libccl_kernel`, which the libraries embed, and tells dependent
//! build scripts where that library and this crate's source are.

fn main() -> Result<(), aicpu_linker::Error> {
    println!(
        "cargo::metadata=source={}",
        std::env::var("CARGO_MANIFEST_DIR").expect("set by cargo")
    );
    println!("cargo::metadata=ccl_kernel={}", aicpu_linker::build_ccl_kernel()?.display());
    aicpu_linker::Build::new("aicpu_standard").build().map(drop)
}
