//! Builds the standard kernel, `libccl_kernel` and `libc_sec`, which the C libraries embed.
//! Dependent build scripts are told where the last two and this crate's source are.

use std::path::PathBuf;

fn main() -> Result<(), aicpu_linker::Error> {
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::metadata=ccl_kernel={}", aicpu_linker::build_ccl_kernel()?.display());
    println!("cargo::metadata=c_sec={}", build_support_library().display());
    aicpu_linker::Build::new("aicpu_standard").build().map(drop)
}

/// It is written in C because Rust cannot define functions that take a `printf` format.
fn build_support_library() -> PathBuf {
    println!("cargo::rerun-if-changed=src/support");
    println!("cargo::rerun-if-changed=src/include/securec.h");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("set by cargo"));
    let library = out.join("libc_sec.so");
    let mut compiler = cc::Build::new().opt_level(2).debug(false).get_compiler().to_command();
    compiler.args(["-shared", "src/support/securec.c", "src/support/log.c"]);
    let status = compiler.args(["-Wl,-soname,libc_sec.so", "-o"]).arg(&library).status();
    assert!(status.expect("the C compiler starts").success(), "src/support compiles");
    library
}
