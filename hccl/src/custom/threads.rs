//! Acquires threads, which are HCCL's task queues, and exports them to another engine.

use aicpu_host::Engine;
use aicpu_shared::hcomm::Handle;

use super::abi::{AbiHeader, engine};
use super::state::resources::add_threads;
use crate::ffi::{c_slice, ensure, export, write_out, write_out_array};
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

export! { "hcomm":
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
