//! Builds the libraries that `cargo xtask cost` loads: the kernel with the Rust workloads,
//! `libccl_kernel` and the C workload, a stub driver, stub primitives with a C loop over them, and
//! the floor (the workloads in bare C).

use std::path::PathBuf;

fn main() -> Result<(), aicpu_linker::Error> {
    println!("cargo::rerun-if-changed=c");
    for name in ["driver", "floor", "hcomm_workload", "primitives", "primitive_loop"] {
        let library = PathBuf::from(std::env::var_os("OUT_DIR").expect("set by cargo"))
            .join(format!("lib{name}.so"));
        let mut compiler = cc::Build::new().opt_level(2).debug(false).get_compiler().to_command();
        let status = compiler
            .args(["-shared", "-std=gnu17", &format!("c/{name}.c"), "-o"])
            .arg(library)
            .status();
        assert!(status.expect("the C compiler starts").success(), "c/{name}.c compiles");
    }
    aicpu_linker::build_ccl_kernel()?;
    aicpu_linker::Build::new("cost").kernel_crate("kernel").build().map(drop)
}
