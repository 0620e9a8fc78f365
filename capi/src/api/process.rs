//! The calls that concern the whole process: start-up, shutdown, errors and the virtual clock.

use std::ffi::c_char;
use std::time::Duration;

use aicpu_host::f16;
use aicpu_host::runtime::{Clock, Result};

use super::export::export;
use crate::ffi::{c_str, last_error, last_status};
use crate::state::{
    audit, binaries, graphs, hccp, machine, memory, packages, profiler, staging, streams,
};

/// Releases everything. Streams go first, so that no communicator waits for their queued work.
fn finalise() -> Result {
    profiler::clear(&*machine::runtime()?);
    streams::clear();
    aicpu_hccl::destroy_all_communicators();
    graphs::clear();
    staging::clear();
    memory::clear();
    binaries::clear();
    packages::clear();
    machine::finalise();
    audit::finish(hccp::clear())
}

export! {
    fn aclInit(configuration: *const c_char) => machine::initialise(None).map(|()| c_str(configuration).into_iter().for_each(machine::configure));
    // Like `aclInit`, but it takes the machine's description as an argument instead of `AICPU_SIM`.
    fn aicpuSimInit(spec: *const c_char) => machine::initialise(Some(c_str(spec)?));
    fn aclFinalize() => finalise();
}

#[unsafe(no_mangle)]
extern "C" fn aclGetRecentErrMsg() -> *const c_char {
    last_error()
}

#[unsafe(no_mangle)]
extern "C" fn aclrtPeekAtLastError(_level: u32) -> i32 {
    last_status()
}

/// CANN adds a program's own message to its log files, and the virtual NPU keeps none.
#[unsafe(no_mangle)]
extern "C" fn aclAppLog() {}

#[unsafe(no_mangle)]
extern "C" fn aclFloat16ToFloat(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32()
}

#[unsafe(no_mangle)]
extern "C" fn aclFloatToFloat16(value: f32) -> u16 {
    f16::from_f32(value).to_bits()
}

/// Exports the methods of the virtual NPU's [`Clock`], so that a program's threads can block on it.
macro_rules! clock_hooks {
    ($(fn $name:ident($($argument:ident),*) -> $result:ty = |$clock:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: u64),*) -> $result {
            machine::runtime().map(|runtime| { let $clock: &dyn Clock = runtime.clock(); $body }).unwrap_or_default()
        }
    )*};
}

clock_hooks! {
    fn aicpuClockNow() -> u64 = |clock| clock.now().as_nanos() as u64;
    fn aicpuClockPark(token, nanos) -> () = |clock| clock.park(token, (nanos != u64::MAX).then(|| Duration::from_nanos(nanos)));
    fn aicpuClockUnpark(token) -> () = |clock| clock.unpark(token);
    fn aicpuClockEnrol() -> u64 = |clock| clock.enrol();
    fn aicpuClockEnter(participant) -> () = |clock| clock.enter(participant);
    fn aicpuClockLeave(participant) -> () = |clock| clock.leave(participant);
}
