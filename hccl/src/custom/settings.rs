//! What an operator library asks about a communicator before it chooses an algorithm.

use crate::ffi::{Code, ensure, export, write_out, write_out_array};
use crate::registry::{HcclComm, communicator};

/// Values of `HcclConfigType`.
const EXPANSION_MODE: i32 = 0;
const ALGORITHM: i32 = 1;
/// The only `HcclOpExpansionMode` that aicpu runs.
const AICPU: i32 = 0;
const ALGORITHM_BYTES: u32 = 1600;

export! { "hcomm":
    fn HcclConfigGetInfo(comm: HcclComm, which: i32, bytes: u32, value: *mut u8) {
        communicator(comm)?;
        match which {
            EXPANSION_MODE => {
                ensure!(bytes == 4, Para, "an HcclOpExpansionMode has 4 bytes, not {bytes}");
                write_out_array(value, || Ok(AICPU.to_ne_bytes().into()))
            }
            // A config's `hcclAlgo` has no effect, so the text is empty.
            ALGORITHM => {
                ensure!(bytes >= ALGORITHM_BYTES, Para, "the algorithm's text needs {ALGORITHM_BYTES} bytes, not {bytes}");
                write_out_array(value, || Ok(vec![0]))
            }
            _ => Err(Code::Para.because(format!("{which} is not an HcclConfigType"))),
        }
    }

    // No window can be registered, so no memory is in one.
    fn HcclCommSymWinGet(comm: HcclComm, _address: u64, _bytes: usize, window: Option<&mut u64>, offset: Option<&mut usize>) {
        communicator(comm)?;
        write_out(window, || Ok(0)).and(write_out(offset, || Ok(0)))
    }
}
