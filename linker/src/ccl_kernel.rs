//! `libccl_kernel.so`, the device's library that C kernels link.

use std::fs;
use std::path::PathBuf;

use crate::check::check_exporting;
use crate::{Build, Error, at, c_compiler, compile, link_exporting, variable};

/// Builds it into the build script's `OUT_DIR`, checks it as a kernel is checked, and gives its path.
pub fn build_ccl_kernel() -> Result<PathBuf, Error> {
    let out = PathBuf::from(variable("OUT_DIR")?);
    let (work, library) = (out.join("ccl_kernel"), out.join("libccl_kernel.so"));
    let crates = Build::new("ccl_kernel").crates()?;
    let archive = compile::static_library(&crates, &["hcomm".into()], &work)?;
    let mut command = c_compiler(&mut cc::Build::new())?;
    // The virtual NPU renames the primitives in a way that keeps only their GNU hashes.
    command.args(["-u", "aicpu_attach", "-Wl,-soname,libccl_kernel.so,--hash-style=gnu"]);
    let exports = "{ global: aicpu_*; Hcomm*; HcclDfx*; local: *; };\n";
    link_exporting(command, exports, &archive, &work, &library)?;
    check_exporting(&fs::read(&library).map_err(at(&library))?, "aicpu_attach", "Hc")?;
    Ok(library)
}
