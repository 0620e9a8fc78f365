//! Asking about a communicator, and suspending it.

use std::ffi::c_char;

use aicpu_host::{Error, foreign};

use super::{Code, Handle, communicator, export_hccl, give, handles, present, text};
use crate::process;

const READY: u32 = 0;
const SUSPENDING: u32 = 1;
const INVALID: u32 = 254;

export_hccl! { "hcomm":
    fn HcclGetRankId(comm: Handle, rank: Option<&mut u32>) {
        give(rank, || Ok(communicator(comm)?.rank()))
    }

    fn HcclGetRankSize(comm: Handle, ranks: Option<&mut u32>) {
        give(ranks, || Ok(communicator(comm)?.ranks()))
    }

    fn HcclGetCommName(comm: Handle, name: *mut c_char) {
        present("the output", name.as_ref())?;
        let own = &communicator(comm)?.name;
        name.copy_from(own.as_ptr(), own.count_bytes() + 1);
        Ok(())
    }

    fn HcclCommGetHandleWithName(name: *const c_char, comm: Option<&mut Handle>) {
        let name = text("the name", name)?;
        give(comm, || handles::named(name))
    }

    fn HcclCommGetStatus(name: *const c_char, status: Option<&mut u32>) {
        let name = text("the name", name)?;
        give(status, || Ok(match communicator(handles::named(name)?)?.status() {
            Ok(()) => READY,
            Err(Error::Suspended { .. }) => SUSPENDING,
            Err(_) => INVALID,
        }))
    }

    fn HcclGetCommAsyncError(comm: Handle, result: Option<&mut u32>) {
        give(result, || match foreign::poll(&*communicator(comm)?) {
            Ok(()) | Err(Error::Suspended { .. }) => Ok(0),
            Err(error @ Error::Failed(_)) => {
                process::report("HcclGetCommAsyncError", &error.to_string());
                Ok(Code::Remote as u32)
            }
            Err(error) => Err(error.into()),
        })
    }

    fn HcclCommSuspend(comm: Handle) {
        communicator(comm).map(|comm| comm.suspend())
    }

    fn HcclCommResume(comm: Handle) {
        Ok(communicator(comm)?.resume()?)
    }
}
