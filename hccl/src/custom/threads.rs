//! Acquires threads, which are HCCL's task queues, and exports them to another engine.

use aicpu_host::{Engine, custom};
use aicpu_shared::hcomm::Handle;

use super::abi::{AbiHeader, engine};
use super::state::resources::{self, add_threads};
use crate::ffi::{Code, Result, c_slice, ensure, export, write_out, write_out_array};
use crate::registry::{HcclComm, communicator};

/// The settings of one thread in `HcclThreadAcquireWithConfig`.
#[repr(C)]
struct ThreadConfig {
    header: AbiHeader,
    notifies: u16,
    reserved: [u8; 14],
}

const CONFIG_MAGIC: u32 = 0x0f0f_0f2f;
const THREAD_TYPE_TS: i32 = 0;

/// Serves an `HcclDedicatedThreadType`. A handle of 0 says that no thread is needed.
fn dedicated(owner: HcclComm, purpose: i32, notifies: u32) -> Result<Handle> {
    const LAUNCH: i32 = 0;
    const LAUNCH_IN_GRAPH: i32 = 1;
    /// These keep launches in order when a device has more communicators than cores.
    const FOR_ORDER: std::ops::RangeInclusive<i32> = 2..=5;
    let comm = communicator(owner)?;
    let mut cached = resources::of(&comm).dedicated.lock();
    ensure!(notifies <= 64, Para, "a dedicated thread has at most 64 notifies, not {notifies}");
    match (purpose, *cached) {
        (LAUNCH, None) => {
            let new =
                add_threads(owner, |comm| Ok(comm.threads().alloc(Engine::CpuTs, &[notifies])?))?;
            Ok(*cached.insert(new[0]))
        }
        (LAUNCH, Some(thread)) => {
            let more = notifies.saturating_sub(comm.threads().notifies(thread.thread())?);
            if more > 0 {
                comm.threads().supplement(thread.thread(), more)?;
            }
            Ok(thread)
        }
        _ if purpose == LAUNCH_IN_GRAPH || FOR_ORDER.contains(&purpose) => Ok(Handle(0)),
        _ => Err(Code::Para.because(format!("{purpose} is not an HcclDedicatedThreadType"))),
    }
}

/// Serves a `ThreadResType`, of which the only one is a host thread's stream.
fn resource(thread: Handle, kind: i32, bytes: u32, output: Option<&mut u64>) -> Result {
    let (comm, thread) = resources::thread(thread)?;
    ensure!(
        kind == 0 && bytes == 8,
        Para,
        "only THREAD_RES_TYPE_STREAM exists, and it has 8 bytes"
    );
    write_out(output, || Ok(custom::stream_handle(&comm, thread)?))
}

export! { "hcomm":
    fn HcclDedicatedThreadAcquire(comm: HcclComm, purpose: i32, notifies: u32, thread: Option<&mut Handle>) {
        write_out(thread, || dedicated(comm, purpose, notifies))
    }

    fn HcclThreadResGetInfo(comm: HcclComm, thread: Handle, kind: i32, bytes: u32, stream: Option<&mut u64>) {
        communicator(comm).and_then(|_| resource(thread, kind, bytes, stream))
    }

    fn HcommThreadResGetInfo(thread: Handle, kind: i32, bytes: u32, stream: Option<&mut u64>) {
        resource(thread, kind, bytes, stream)
    }

    fn HcclThreadAcquire(comm: HcclComm, kind: i32, count: u32, notifies: u32, threads: *mut Handle) {
        write_out_array(threads, || add_threads(comm, |comm| Ok(comm.threads().acquire(engine(kind)?, count as usize, notifies)?)))
    }

    fn HcclThreadAcquireWithConfig(comm: HcclComm, kind: i32, count: u32, thread_type: i32, configs: *const ThreadConfig, threads: *mut Handle) {
        let (engine, configs) = (engine(kind)?, c_slice("the array of configs", configs, count as usize)?);
        let supported = matches!(engine, Engine::Cpu | Engine::Aicpu) && thread_type == THREAD_TYPE_TS;
        ensure!(supported, Para, "the engine must be CPU or AICPU, and the type THREAD_TYPE_TS");
        configs.iter().try_for_each(|config| config.header.check(CONFIG_MAGIC, "ThreadConfigInit"))?;
        let notifies = configs.iter().map(|config| config.notifies).max().unwrap_or(0).into();
        write_out_array(threads, || add_threads(comm, |comm| Ok(comm.threads().acquire(engine, configs.len(), notifies)?)))
    }

    fn HcclThreadAcquireWithStream(comm: HcclComm, kind: i32, stream: u64, notifies: u32, thread: Option<&mut Handle>) {
        write_out(thread, || {
            Ok(add_threads(comm, |comm| Ok(vec![comm.threads().wrap(engine(kind)?, &comm.stream(stream)?, notifies)?]))?[0])
        })
    }

    fn HcclThreadExportToCommEngine(comm: HcclComm, count: u32, threads: *const Handle, kind: i32, exported: *mut Handle) {
        let threads = c_slice("the array of threads", threads, count as usize)?;
        write_out_array(exported, || {
            let ids = Vec::from_iter(threads.iter().map(|thread| thread.thread()));
            communicator(comm)?.threads().export(&ids, engine(kind)?)?;
            Ok(threads.to_vec())
        })
    }
}
