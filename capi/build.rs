//! Builds the standard kernel and `libccl_kernel`, which the C libraries embed. Dependent build
//! scripts are told where `libccl_kernel` and this crate's source are.

fn main() -> Result<(), aicpu_linker::Error> {
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::metadata=ccl_kernel={}", aicpu_linker::build_ccl_kernel()?.display());
    aicpu_linker::Build::new("aicpu_standard").build().map(drop)
}
