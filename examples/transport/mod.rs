//! Lets an example run on either transport: pass `--transport hosted` for the hosted one.

use aicpu::runtime::Runtime;
use aicpu::{Communicator, Kernel, Options, Result};

/// Creates the ranks of a communicator. On the hosted transport, our stand-in for HCCL owns it.
pub fn create(
    runtime: &Runtime,
    ranks: u32,
    kernel: &Kernel,
    options: &Options,
) -> Result<Vec<Communicator>> {
    if std::env::args_os().skip(1).eq(["--transport", "hosted"]) {
        aicpu::create_hosted(runtime, ranks, kernel, options)
    } else {
        Communicator::create(runtime, ranks, kernel, options)
    }
}
