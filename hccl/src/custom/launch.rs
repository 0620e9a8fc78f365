//! `HcclAicpuKernelLaunch`, which launches the kernel of a Send or a Recv and does the hand-overs
//! with the stream for it.

use std::ffi::c_char;

use aicpu_host::runtime::DeviceId;
use aicpu_host::{Engine, Timeout};
use aicpu_shared::hcomm::{HandOver, Handle};

use super::abi::AbiHeader;
use super::state::resources::{self, add_threads};
use crate::ffi::{Code, Result, c_slice, c_str, ensure, export, non_null};
use crate::ops::group;
use crate::platform::platform;
use crate::registry::{HcclComm, communicator};

const MAX_ARGUMENT_BYTES: u32 = 8192;

/// `HcclKernelFuncInfo`.
#[repr(C)]
struct Function {
    library: [c_char; 256],
    name: [c_char; 256],
    arguments: *const u8,
    bytes: u32,
}

/// `HcclKernelLaunchCfg`, up to its only setting. Callers leave the header unset.
#[repr(C)]
struct Config {
    _header: AbiHeader,
    seconds: u64,
}

/// Queues `launch` on `stream`, between the hand-over to `thread` and the one back.
fn hand_over(
    owner: HcclComm,
    thread: Handle,
    stream: u64,
    launch: impl FnOnce() -> Result,
) -> Result {
    let (comm, device_thread) = resources::thread(thread)?;
    let (attachment, stream) = (resources::attachment(&comm)?, comm.stream(stream)?);
    let host =
        add_threads(owner, |comm| Ok(vec![comm.threads().wrap(Engine::CpuTs, &stream, 1)?]))?[0];
    comm.threads().export(&[host.thread()], Engine::AicpuTs)?;
    comm.threads().export(&[device_thread], Engine::CpuTs)?;
    let last = comm.threads().notifies(device_thread)?.checked_sub(1);
    let last = last.ok_or_else(|| Code::Para.because("the thread has no notify"))?;

    attachment.record(&comm, host.thread(), device_thread, last)?;
    attachment
        .launch_hand_over(&stream, HandOver { thread, target: Handle(0), index: last.into() })?;
    let launched = launch();
    attachment.launch_hand_over(&stream, HandOver { thread, target: host, index: 0 })?;
    attachment.wait(&comm, host.thread(), 0, comm.launch_context().notify_timeout())?;
    launched
}

export! { "hcomm":
    fn HcclAicpuKernelLaunch(comm: HcclComm, operator: Option<&u8>, function: Option<&Function>, thread: Handle, stream: u64, config: Option<&Config>) {
        let (function, config) = (non_null("the function", function)?, non_null("the config", config)?);
        let device = DeviceId(non_null("the operator", operator).and(communicator(comm))?.device().ordinal());
        ensure!(!group::is_open(), NotSupport, "a custom Send or Recv cannot be part of a group");
        ensure!(function.bytes <= MAX_ARGUMENT_BYTES, Para, "the arguments have at most {MAX_ARGUMENT_BYTES} bytes");
        let arguments = if function.bytes == 0 { &[] } else { c_slice("the arguments", function.arguments, function.bytes as usize)? };
        // The kernel gets an `HcclP2pKernelParam`.
        let block = [&thread.0.to_ne_bytes(), arguments].concat();
        let name = c_str("the name", function.name.as_ptr())?.to_string_lossy();
        let limit = Timeout::from_wire(config.seconds.try_into().unwrap_or(0));
        hand_over(comm, thread, stream, || (platform().launch)(device, stream, &name, &block, limit).map_err(|error| Code::Para.because(error.detail)))
    }
}
