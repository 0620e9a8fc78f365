//! Builds the library that lends kernels their driver imports, and tells dependent build scripts
//! where this crate's source is.

use std::path::PathBuf;

fn main() {
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=src/api/loader/shim.c");
    let library = PathBuf::from(std::env::var_os("OUT_DIR").expect("set by cargo")).join("shim.so");
    let mut compiler = cc::Build::new().opt_level(2).debug(false).get_compiler().to_command();
    let status = compiler.args(["-shared", "src/api/loader/shim.c", "-o"]).arg(library).status();
    assert!(status.expect("the C compiler starts").success(), "shim.c compiles");
}
