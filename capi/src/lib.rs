//! The virtual NPU and HCCL's interface, under CANN's names.
//!
//! There is one real library, `libaicpu_capi.so`. CANN's file names are links or forwarders to it,
//! or each would hold a machine of its own. `AICPU_SIM` says what the machine is.
//!
//! This crate has no Rust API: `aicpu sysroot` writes the libraries and their headers.

// The whole crate is a C boundary.
#![allow(unsafe_code)]

mod exports;
mod hccl;
mod hcomm;
mod installed;
mod kernels;
mod memory;
mod process;
mod spec;
mod staging;
mod streams;
mod unsupported;

use std::io;
use std::path::Path;

#[doc(hidden)]
pub use spec::Spec;

/// Lays `root` out as a CANN installation whose libraries are all `library`, with an allow-list.
#[doc(hidden)]
pub fn link_as_cann(library: &Path, root: &Path) -> io::Result<()> {
    let (library, folder) = (library.canonicalize()?, root.join("lib64"));
    std::fs::create_dir_all(&folder)?;
    let list = root.join(aicpu_host::runtime::allow_list::PATH);
    std::fs::create_dir_all(list.parent().unwrap_or(root))?;
    std::fs::File::options().create(true).append(true).open(list)?;
    ["libacl_rt.so", "libascendcl.so", "libruntime.so"]
        .iter()
        .try_for_each(|name| std::os::unix::fs::symlink(&library, folder.join(name)))
}
