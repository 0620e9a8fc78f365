//! Builds the C libraries of the loader, and tells dependent build scripts where this crate's
//! source is.

use std::path::PathBuf;

fn main() {
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=src/api/loader");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("set by cargo"));
    for name in ["shim", "dlopen"] {
        let (source, library) =
            (format!("src/api/loader/{name}.c"), out.join(format!("{name}.so")));
        let mut compiler = cc::Build::new().opt_level(2).debug(false).get_compiler().to_command();
        let status = compiler.args(["-shared", &source, "-o"]).arg(library).status();
        assert!(status.expect("the C compiler starts").success(), "{source} compiles");
    }
}
