//! Acquiring threads, and exporting them to another engine.

use aicpu_host::Engine;
use aicpu_shared::hcomm::Handle;

use super::resources::add_threads;
use super::{AbiHeader, engine, give_all};
use crate::hccl::{self, Code, communicator, export_hccl, give, items, unsupported_hccl};

/// `ThreadConfig`.
#[repr(C)]
struct Config {
    header: AbiHeader,
    notifies: u16,
    reserved: [u8; 14],
}

const CONFIG_MAGIC: u32 = 0x0f0f_0f2f;
const TASK_SCHEDULER: i32 = 0;

export_hccl! { "hcomm":
    fn HcclThreadAcquire(comm: hccl::Handle, kind: i32, count: u32, notifies: u32, threads: *mut Handle) {
        give_all(threads, || add_threads(comm, |comm| Ok(comm.threads().acquire(engine(kind)?, count as usize, notifies)?)))
    }

    fn HcclThreadAcquireWithConfig(comm: hccl::Handle, kind: i32, count: u32, thread_type: i32, configs: *const Config, threads: *mut Handle) {
        let (engine, configs) = (engine(kind)?, items("the array of configs", configs, count as usize)?);
        if !matches!(engine, Engine::Cpu | Engine::Aicpu) || thread_type != TASK_SCHEDULER {
            return Err(Code::Para.because("it takes only the engines CPU and AICPU, with THREAD_TYPE_TS"));
        }
        configs.iter().try_for_each(|config| config.header.require(CONFIG_MAGIC, "ThreadConfigInit"))?;
        let notifies = configs.iter().map(|config| config.notifies).max().unwrap_or(0).into();
        give_all(threads, || add_threads(comm, |comm| Ok(comm.threads().acquire(engine, configs.len(), notifies)?)))
    }

    fn HcclThreadAcquireWithStream(comm: hccl::Handle, kind: i32, stream: u64, notifies: u32, thread: Option<&mut Handle>) {
        give(thread, || {
            Ok(add_threads(comm, |comm| Ok(vec![comm.threads().wrap(engine(kind)?, &comm.stream(stream)?, notifies)?]))?[0])
        })
    }

    fn HcclThreadExportToCommEngine(comm: hccl::Handle, count: u32, threads: *const Handle, kind: i32, exported: *mut Handle) {
        let threads = items("the array of threads", threads, count as usize)?;
        give_all(exported, || {
            let ids = Vec::from_iter(threads.iter().map(|thread| thread.thread()));
            communicator(comm)?.threads().export(&ids, engine(kind)?)?;
            Ok(threads.to_vec())
        })
    }
}

unsupported_hccl! { "hcomm":
    HcclDedicatedThreadAcquire HcclThreadResGetInfo HcclTaskRegister HcclTaskUnRegister
    HcommThreadAlloc HcommThreadAllocWithConfig HcommThreadFree
}
