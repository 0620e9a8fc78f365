//! `HcclGetErrorString`.

use std::ffi::{CStr, c_char};

#[unsafe(export_name = "aicpu_hcomm_HcclGetErrorString")]
extern "C" fn HcclGetErrorString(code: u32) -> *const c_char {
    const MEANINGS: [&CStr; 25] = [
        c"success",
        c"an argument is wrong",
        c"a pointer is null",
        c"a memory call failed",
        c"something failed inside the library",
        c"this is not supported",
        c"nothing has that name",
        c"a resource has run out",
        c"a system call failed",
        c"a wait ran out",
        c"a file cannot be opened",
        c"a TCP connection cannot be made",
        c"a RoCE connection cannot be made",
        c"a TCP transfer failed",
        c"a RoCE transfer failed",
        c"a runtime call failed",
        c"a driver call failed",
        c"a profiling call failed",
        c"a CCE call failed",
        c"a network call failed",
        c"it is busy: try again",
        c"the communicator has failed",
        c"the communicator is suspended",
        c"an operation cannot be retried",
        c"the device is out of memory",
    ];
    MEANINGS.get(code as usize).unwrap_or(&c"an unknown result").as_ptr()
}
