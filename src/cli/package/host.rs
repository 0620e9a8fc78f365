//! The host's half of a package: a user's shared library and its header, or our `libhccl.so`.

use std::fs;
use std::path::Path;

use aicpu::Kernel;
use aicpu_linker::tooling::{HostBuild, Toolchain, c_header};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

/// The crate of our `libhccl.so`. It does not depend on `aicpu`, which has the virtual NPU.
const HCCL: [(&str, &str); 2] =
    [("Cargo.toml", include_str!("hccl.toml.in")), ("lib.rs", include_str!("hccl.rs.in"))];

pub struct HostHalf {
    build: HostBuild,
    has_header: bool,
}

/// Files by their paths in the package.
pub type HostFiles = Vec<(String, Vec<u8>)>;

impl HostHalf {
    pub fn of_crate(folder: &Path, toolchain: Toolchain) -> Result<Self> {
        Ok(Self { build: HostBuild::of_crate(folder, toolchain)?, has_header: true })
    }

    /// Writes the crate of `libhccl.so` into `scratch`, whose folder `sources` has our crates.
    pub fn hccl(scratch: &Path, toolchain: Toolchain) -> Result<Self> {
        HCCL.iter().try_for_each(|(name, text)| fs::write(scratch.join(name), text))?;
        fs::copy(scratch.join("sources/Cargo.lock"), scratch.join("Cargo.lock"))?;
        // The library finds the device's build by this one's digest, and `aicpu launch` runs it.
        fs::write(scratch.join("kernel.so"), aicpu::standard_kernel().bytes())?;
        // Programs link only `-lhccl`, and reach the communicators' functions through it.
        let build = HostBuild::of_crate(scratch, toolchain)?.needs("libhcomm.so", scratch)?;
        Ok(Self { build, has_header: false })
    }

    pub fn file_name(&self) -> String {
        format!("lib{}.so", self.build.name())
    }

    /// Builds the files, which must belong to `kernel`. It also returns their entry in the record.
    pub fn build(self, kernel: &Kernel, target: &str) -> Result<(HostFiles, Value)> {
        let (file, header_path) = (self.file_name(), format!("include/{}.h", self.build.name()));
        let library = self.build.run()?;
        let mut record = json!({"target": target, "library": format!("lib64/{file}")});
        let mut files = Vec::new();
        if self.has_header {
            let header = c_header(&library).with_context(|| {
                format!("{file} has no operators: its crate must use aicpu::export!")
            })?;
            record["header"] = json!(header_path);
            files.push((header_path, header.to_vec()));
        }
        let mark = format!("aicpu_sources_{}", kernel.sources());
        ensure!(
            library.windows(mark.len()).any(|bytes| bytes == mark.as_bytes()),
            "{file} does not embed the kernel {} of this package: give --kernel and --features what \
             its build script builds",
            kernel.name()
        );
        files.insert(0, (format!("lib64/{file}"), library));
        Ok((files, record))
    }
}
