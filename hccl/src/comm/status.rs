//! Queries a communicator, and suspends and resumes it.

use std::ffi::c_char;

use aicpu_host::{Error, foreign};

use crate::callbacks::{self, Change};
use crate::ffi::{Code, c_str, export, non_null, write_out};
use crate::registry::{HcclComm, communicator, handle_by_name};

/// Values of `HcclCommStatus`.
const READY: u32 = 0;
const SUSPENDING: u32 = 1;
const INVALID: u32 = 254;

export! { "hcomm":
    fn HcclGetRankId(comm: HcclComm, rank: Option<&mut u32>) {
        write_out(rank, || Ok(communicator(comm)?.rank()))
    }

    fn HcclGetRankSize(comm: HcclComm, ranks: Option<&mut u32>) {
        write_out(ranks, || Ok(communicator(comm)?.ranks()))
    }

    fn HcclGetCommName(comm: HcclComm, name: *mut c_char) {
        non_null("the output", name.as_ref())?;
        let own = &communicator(comm)?.name;
        name.copy_from(own.as_ptr(), own.count_bytes() + 1);
        Ok(())
    }

    fn HcclCommGetHandleWithName(name: *const c_char, comm: Option<&mut HcclComm>) {
        let name = c_str("the name", name)?;
        write_out(comm, || handle_by_name(name))
    }

    fn HcclCommGetStatus(name: *const c_char, status: Option<&mut u32>) {
        let name = c_str("the name", name)?;
        write_out(status, || Ok(match communicator(handle_by_name(name)?)?.status() {
            Ok(()) => READY,
            Err(Error::Suspended { .. }) => SUSPENDING,
            Err(_) => INVALID,
        }))
    }

    fn HcclGetCommAsyncError(comm: HcclComm, result: Option<&mut u32>) {
        write_out(result, || match foreign::poll(&*communicator(comm)?) {
            Ok(()) | Err(Error::Suspended { .. }) => Ok(0),
            Err(error @ Error::Failed(_)) => Ok(Code::Remote.because(error).report("HcclGetCommAsyncError")),
            Err(error) => Err(error.into()),
        })
    }

    fn HcclCommSuspend(comm: HcclComm) {
        communicator(comm).map(|comm| comm.suspend())
    }

    fn HcclCommResume(comm: HcclComm) {
        let rank = communicator(comm)?;
        callbacks::around(comm, Change::Resume, || Ok(rank.resume()?))
    }
}
