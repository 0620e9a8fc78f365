//! What the `aicpu` command and its build need: archives, copies of crates, the C libraries'
//! forwarders, and on top of the copies, the build for a device. The build for a host uses its
//! toolchains.

mod archive;
mod copy;
mod device;
mod forwarders;
mod host;

pub use archive::tar_gz;
pub use copy::copy_crate;
pub use device::{DeviceBuild, Toolchain};
pub use forwarders::{PROVING_LIBRARY, REAL_LIBRARY, forwarders, pass_on_c_compiler};
pub use host::{HostBuild, c_header};

pub use crate::sources::Files;
