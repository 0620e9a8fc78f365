//! Exports the operators and the group calls, on the communicators of our registry.

pub use aicpu_export::standard::group;
use aicpu_export::standard::{CallKind, Handles, Rank, collectives};
use aicpu_host::Stream;

use crate::ffi::{Result, export, write_out};
use crate::registry::{HcclComm, communicator};

struct Registry;

impl Handles for Registry {
    unsafe fn resolve(&self, comm: HcclComm, stream: u64, _: CallKind) -> Result<(Rank, Stream)> {
        let comm = communicator(comm)?;
        let stream = comm.stream(stream)?;
        Ok((comm, stream))
    }
}

aicpu_export::export_collectives!("aicpu_hccl_", &Registry);
aicpu_export::export_extensions!("aicpu_hccl_", &Registry);
aicpu_export::export_messages!("aicpu_hccl_", &Registry);

export! { "hcomm":
    fn HcclBarrier(comm: HcclComm, stream: u64) {
        let (comm, stream) = collectives::begin(&Registry, comm, stream)?;
        Ok(comm.barrier(&stream)?)
    }

    fn HcclGroupStart() {
        group::start();
        Ok(())
    }

    fn HcclGroupEnd() {
        group::end(&Registry)
    }

    fn HcclGroupStatusGet(open: Option<&mut bool>) {
        write_out(open, || Ok(group::is_open()))
    }
}
