//! The trait that a back end implements: the CANN calls that the host code needs, with plain data
//! as their arguments.
//!
//! It is for our own back ends, and may change in any release. Like CANN, it trusts its caller:
//! nothing here keeps memory alive while queued work uses it. So the only way to a back end's
//! implementation is the `unsafe` [`Runtime::calls`](crate::Runtime::calls).

#![allow(missing_docs, reason = "fields and handles are named for what they hold")]

use std::time::Duration;

use aicpu_shared::sqe::Opcode;
use aicpu_shared::{LinkType, Timeout};
use serde::{Deserialize, Serialize};

pub use crate::claim;
pub use crate::clock::{Clock, RealClock};
pub use crate::compute::{Compute, ComputeCommand, CoreCall};
pub use crate::error::RuntimeError;
pub use crate::graph::{Capture, GraphCommand, GraphHandle};
pub use crate::ids::*;
pub use crate::kernel::KernelImage;
use crate::profiler::Profiler;
use crate::ub::UbCalls;

/// The environment variable that lists the devices which a process sees.
pub const VISIBLE_DEVICES: &str = "ASCEND_RT_VISIBLE_DEVICES";

/// Returns the value of [`VISIBLE_DEVICES`]. To CANN an empty one is set, and leaves no device.
pub fn visible_devices() -> Option<String> {
    std::env::var_os(VISIBLE_DEVICES).map(|list| list.to_string_lossy().into_owned())
}

/// CANN's status codes.
pub mod code {
    pub const ALREADY_INITIALISED: i32 = 100_002;
    pub const BAD_PARAMETER: i32 = 107_000;
    pub const BAD_DEVICE: i32 = 107_001;
    pub const NO_CONTEXT: i32 = 107_002;
    pub const WRONG_CONTEXT: i32 = 107_003;
    pub const GRAPH_CONTEXT: i32 = 107_004;
    pub const BAD_HANDLE: i32 = 107_017;
    pub const WAIT_TIMED_OUT: i32 = 107_019;
    pub const STREAM_ABORTED: i32 = 107_023;
    pub const CAPTURE_DEPENDENCY: i32 = 107_024;
    pub const CAPTURE_UNJOINED: i32 = 107_025;
    pub const GRAPH_CAPTURING: i32 = 107_026;
    pub const STREAM_CAPTURED: i32 = 107_027;
    pub const EVENT_CAPTURED: i32 = 107_028;
    pub const NOT_CAPTURING: i32 = 107_029;
    pub const CAPTURE_MODE: i32 = 107_030;
    pub const CAPTURE_IMPLICIT: i32 = 107_031;
    pub const CAPTURE_CONFLICT: i32 = 107_032;
    pub const CAPTURE_UNMATCHED: i32 = 107_036;
    pub const GRAPH_RUNNING: i32 = 107_037;
    pub const CAPTURE_THREAD: i32 = 107_038;
    pub const CAPTURE_MODE_ASYNC: i32 = 107_041;
    pub const UNSUPPORTED: i32 = 207_000;
    pub const OUT_OF_MEMORY: i32 = 207_001;
    pub const NO_DEVICE: i32 = 207_004;
    pub const OUT_OF_STREAMS: i32 = 207_008;
    pub const OUT_OF_NOTIFIES: i32 = 207_009;
    /// CANN's code for a lack of any other resource.
    pub const OUT_OF_JETTIES: i32 = 207_005;
    pub const INTERNAL: i32 = 507_000;
    pub const TASK_FAILED: i32 = 507_001;
    pub const REPLAY_FAILED: i32 = 507_011;
    pub const KERNEL_TIMED_OUT: i32 = 507_017;
    pub const KERNEL_FAILED: i32 = 507_018;
    pub const REPLAY_ABORTED: i32 = 507_023;
    pub const SYNCHRONIZE_TIMED_OUT: i32 = 507_046;
    pub const EVENT_TIMED_OUT: i32 = 507_047;
    pub const LINK_FAULT: i32 = 507_056;
    pub const CAPTURE_INVALIDATED: i32 = 507_903;
}

pub type Result<T = ()> = std::result::Result<T, RuntimeError>;

/// Elements of type `T` in device memory: a `Buffer<T>`, or a pointer to one.
pub trait DeviceSlice<T> {
    /// Returns the address and the size in bytes.
    fn extent(&self) -> (u64, u64);
}

impl<T, P: std::ops::Deref<Target: DeviceSlice<T>>> DeviceSlice<T> for P {
    fn extent(&self) -> (u64, u64) {
        (**self).extent()
    }
}

/// What lies at an address, as a task of one device sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pointee {
    /// An allocation of `bytes`, which starts `offset` bytes before the address.
    Allocation { offset: u64, bytes: u64, owner: PhysicalId, reach: Reach },
    /// An allocation that has been freed.
    Freed,
    /// No device memory of this process.
    Nothing,
}

/// Whether a device's tasks can access an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    Accessible,
    /// They can once peer access to the allocation's device is enabled.
    NeedsPeerAccess,
    /// The allocation must be mapped for the device first.
    NeedsMapping,
}

/// Whether the host or a kernel uses a stream or a notify. A device-side stream is a queue that a
/// kernel fills itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Side {
    Host,
    Device,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub soc_name: String,
    pub physical_id: PhysicalId,
    /// Identifies the server. Two devices have the same value exactly if one driver serves them.
    pub machine: u64,
    pub pod: Option<Pod>,
    /// The latencies and bandwidths that a virtual device models. A real device has none.
    pub figures: Option<crate::Figures>,
    /// Whether those figures are for a server whose devices are joined by PCIe.
    pub mesh_is_pcie: bool,
    /// Added to the address of a neighbour's memory, this makes a task reach it through the switches
    /// of layer 1. A real device chooses that path with a NIC's queue instead, so there it is 0.
    pub switch_offset: u64,
}

/// A device's place in a super-pod: a network over which devices can map the memory of devices in
/// other servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    /// Identifies the super-pod.
    pub id: u64,
    /// This device's number in the super-pod.
    pub device: u32,
}

/// A process that is to be allowed to import memory or a notify.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Importer {
    pub process: ProcessId,
    /// The [`Pod::device`] of the process's device, if that is in another server.
    pub pod_device: Option<u32>,
}

/// The key by which other processes import exported memory, like a CUDA IPC handle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryKey {
    pub key: String,
    /// The exported address, as an offset from the start of an import. Imports start at a page.
    pub offset: u64,
}

/// The ids of a stream and of its submission and completion queues. They may all differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueIds {
    pub stream: u32,
    pub sq: u32,
    pub cq: u32,
    pub logical_cq: u32,
}

/// What the driver of an A2 or A3 needs in order to find a notify's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotifyLocation {
    pub owner: PhysicalId,
    pub ts_id: u32,
    pub flag: u32,
}

/// A task that the host queues on a stream.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum StreamTask<'a> {
    /// `aclrtMemcpyAsync` between device addresses, or `aclrtReduceAsync`.
    Copy { destination: u64, source: u64, bytes: u64, reduce: Option<Opcode> },
    /// `aclrtRecordNotify`
    Record(NotifyHandle),
    /// `aclrtWaitAndResetNotify`
    Wait(NotifyHandle, Timeout),
    /// `aclrtRecordEvent`
    RecordEvent(EventHandle),
    /// `aclrtStreamWaitEvent`
    WaitEvent(EventHandle),
    /// `aclrtLaunchKernelWithConfig`
    Launch { function: FunctionHandle, block: &'a [u8], limit: Timeout },
}

/// The calls that a back end provides for the devices of one machine.
///
/// Each call names its device, so there is no current device, and any thread may make any call.
pub trait Calls: UbCalls + Send + Sync {
    /// The clock that this runtime's timeouts follow.
    fn clock(&self) -> &dyn Clock;
    /// The profiler of this process.
    fn profiler(&self) -> &dyn Profiler;

    /// Gives a virtual NPU this process's value of [`VISIBLE_DEVICES`], before any other call. CANN
    /// reads the variable itself. As there, a bad value makes the later calls fail, and not this one.
    fn set_visible_devices(&self, _list: &str) -> Result {
        Ok(())
    }
    /// `aclrtGetDevice`. Only CANN has a current device.
    fn current_device(&self) -> Result<DeviceId> {
        Err(RuntimeError::new("aclrtGetDevice", code::NO_CONTEXT, "only CANN has a current device"))
    }
    /// `aclrtSetCurrentContext`, for the calls of HCCL that this thread is about to make.
    fn make_current(&self, _device: DeviceId) -> Result {
        Ok(())
    }
    /// Loads the `libhcomm` that goes with this runtime. Only CANN has one.
    fn hcomm(&self) -> Option<crate::Result<crate::hcomm_abi::Functions>> {
        None
    }
    /// `aclrtGetDeviceCount`
    fn device_count(&self) -> Result<u32>;
    /// `aclrtGetPhyDevIdByUserDevId`. The device need not be open.
    fn physical_id(&self, device: DeviceId) -> Result<PhysicalId>;
    /// `aclrtSetDevice`. The device stays open until each open has had its close.
    fn open_device(&self, device: DeviceId) -> Result<DeviceInfo>;
    /// `aclrtResetDevice`
    fn close_device(&self, device: DeviceId) -> Result;
    /// `aclrtDeviceGetBareTgid`
    fn process_id(&self, device: DeviceId) -> Result<ProcessId>;
    /// `rtGetPairPhyDevicesInfo`. A link that a kernel cannot drive is an error that names it.
    fn link(&self, device: DeviceId, peer: PhysicalId) -> Result<LinkType>;
    /// `rtGetPhyDeviceInfo`, for the master id of any device in `device`'s server. The two dies of
    /// an A3 chip have the same one.
    fn master_id(&self, device: DeviceId, of: PhysicalId) -> Result<u32>;
    /// `rtEnableP2P` and `rtDisableP2P`, for one direction. Two dies of one chip are refused.
    fn set_peer_access(&self, device: DeviceId, peer: PhysicalId, enabled: bool) -> Result;
    /// `rtGetP2PStatus`
    fn peer_access_ready(&self, device: DeviceId, peer: PhysicalId) -> Result<bool>;

    /// `aclrtMalloc`: 64-byte aligned and not zeroed.
    fn allocate(&self, device: DeviceId, bytes: u64) -> Result<u64>;
    /// Allocates in the file at `path`, which the caller maps too. Only a virtual NPU can.
    fn allocate_shared(&self, _: DeviceId, _bytes: u64, _path: &str) -> Result<u64> {
        Err(RuntimeError::new("", code::UNSUPPORTED, "a host cannot map a real device's memory"))
    }
    /// `aclrtFree`
    fn free(&self, device: DeviceId, address: u64) -> Result;
    /// Finds what lies at an address, or returns `None` if the back end cannot tell.
    fn pointee(&self, _device: DeviceId, _address: u64) -> Result<Option<Pointee>> {
        Ok(None)
    }
    /// `aclrtMemcpy` to the device. It waits for no stream.
    fn upload(&self, device: DeviceId, address: u64, bytes: &[u8]) -> Result;
    /// `aclrtMemcpy` from the device. It waits for no stream.
    fn download(&self, device: DeviceId, address: u64, bytes: &mut [u8]) -> Result;
    /// `aclrtMemset`. It waits for no stream.
    fn fill(&self, device: DeviceId, address: u64, value: u8, bytes: u64) -> Result {
        let chunk = vec![value; bytes.min(4 << 20) as usize];
        (0..bytes).step_by(4 << 20).try_for_each(|at| {
            let len = chunk.len().min((bytes - at) as usize);
            self.upload(device, address.wrapping_add(at), &chunk[..len])
        })
    }
    /// Queues a note for the virtual NPU's prover. A real device has none.
    fn annotate(&self, _: DeviceId, _: StreamHandle, _: &claim::Note) -> Result {
        Ok(())
    }
    /// `aclrtMemP2PMap`, which A5 needs before `accessor` can reach memory of `device`.
    fn map_for_peer(
        &self,
        device: DeviceId,
        address: u64,
        bytes: u64,
        accessor: DeviceId,
    ) -> Result;

    /// `aclrtIpcMemGetExportKey`
    fn export_memory(&self, device: DeviceId, address: u64, bytes: u64) -> Result<MemoryKey>;
    /// `aclrtIpcMemSetImportPid`, or `aclrtIpcMemImportPidInterServer`
    fn allow_memory(&self, device: DeviceId, key: &str, importer: Importer) -> Result;
    /// `aclrtIpcMemImportByKey`. The address that it returns is valid in this device's tasks, not
    /// in host copies. Each import of a key is a new mapping.
    fn import_memory(&self, device: DeviceId, key: &str) -> Result<u64>;
    /// `aclrtIpcMemClose`. It closes the process's oldest import of `key`, on whichever device that
    /// is. If there is none, it closes the export.
    fn close_memory(&self, device: DeviceId, key: &str) -> Result;

    /// `aclrtCreateStreamWithConfig`
    fn create_stream(&self, device: DeviceId, side: Side) -> Result<StreamHandle>;
    /// `aclrtDestroyStreamForce`
    fn destroy_stream(&self, device: DeviceId, stream: StreamHandle) -> Result;
    /// `aclrtStreamGetId`, `rtStreamGetSqid` and `rtStreamGetCqid`
    fn queue_ids(&self, device: DeviceId, stream: StreamHandle) -> Result<QueueIds>;
    /// Queues a task. It blocks while the stream is full.
    fn enqueue(&self, device: DeviceId, stream: StreamHandle, task: StreamTask) -> Result;
    /// Waits for the stream: `false` if `limit` ran out first.
    fn synchronize(
        &self,
        device: DeviceId,
        stream: StreamHandle,
        limit: Option<Duration>,
    ) -> Result<bool>;
    /// `aclrtStreamQuery`: whether the stream has no work left. A failed task is still reported by
    /// the next [`synchronize`](Self::synchronize).
    fn query_stream(&self, device: DeviceId, stream: StreamHandle) -> Result<bool>;
    /// `aclrtStreamAbort`
    fn abort_stream(&self, device: DeviceId, stream: StreamHandle) -> Result;
    /// `aclrtStreamStop`
    fn stop_stream(&self, device: DeviceId, stream: StreamHandle) -> Result;
    /// Follows the events that `stream` is waiting for, and returns the stream at the end of that
    /// chain. It is `stream` itself if there is no such wait, or if the back end cannot tell.
    fn blocking_stream(&self, _: DeviceId, stream: StreamHandle) -> Result<StreamHandle> {
        Ok(stream)
    }
    /// Passes a command to a virtual NPU, and returns its answer.
    fn compute_command(&self, _: DeviceId, _: StreamHandle, _: ComputeCommand) -> Result<bool> {
        Err(RuntimeError::new("", code::UNSUPPORTED, "a real device computes on its AI cores"))
    }
    /// Makes a call for the timed compute task that has this stream and ticket. It takes the bytes
    /// to write, and fills those that it reads.
    fn core_call(
        &self,
        _: DeviceId,
        _: (StreamHandle, u64),
        _: CoreCall,
        _: (&[u8], &mut [u8]),
    ) -> Result {
        Err(RuntimeError::new("", code::UNSUPPORTED, "a real device computes on its AI cores"))
    }

    /// `aclmdlRICaptureGetInfo`
    fn capture_of(&self, device: DeviceId, stream: StreamHandle) -> Result<Option<Capture>>;
    /// `rtStreamAddToModel`. The stream's tasks run from the start of each replay, and need no join.
    fn add_to_capture(&self, device: DeviceId, stream: StreamHandle, graph: GraphHandle) -> Result;
    /// Whether a graph still exists. If the back end can tell that one of its replays has ended
    /// early, this returns that replay's error.
    fn graph_status(&self, device: DeviceId, graph: GraphHandle) -> Result<bool>;
    /// `aclmdlRIAbort`, which fails the graph's running replay, if it has one.
    fn abort_graph(&self, device: DeviceId, graph: GraphHandle) -> Result;
    /// Passes a program's call to a virtual NPU, and returns the graph that it concerns.
    fn graph_command(&self, _: DeviceId, _: GraphCommand) -> Result<GraphHandle> {
        Err(RuntimeError::new("", code::UNSUPPORTED, "a program makes these calls to CANN itself"))
    }

    /// `aclrtCreateEventExWithFlag`
    fn create_event(&self, device: DeviceId) -> Result<EventHandle>;
    /// `aclrtCreateEventExWithFlag`, for an event that stores the time at which it is reached.
    fn create_timing_event(&self, device: DeviceId) -> Result<EventHandle>;
    /// `aclrtEventElapsedTime`, between two timing events that have been reached.
    fn elapsed(&self, device: DeviceId, start: EventHandle, end: EventHandle) -> Result<Duration>;
    /// Waits for the event: `false` if `limit` ran out first.
    fn synchronize_event(
        &self,
        device: DeviceId,
        event: EventHandle,
        limit: Duration,
    ) -> Result<bool>;
    /// `aclrtDestroyEvent`
    fn destroy_event(&self, device: DeviceId, event: EventHandle) -> Result;

    /// `aclrtCreateNotify`
    fn create_notify(&self, device: DeviceId, side: Side) -> Result<NotifyHandle>;
    /// `aclrtDestroyNotify`
    fn destroy_notify(&self, device: DeviceId, notify: NotifyHandle) -> Result;
    /// `aclrtGetNotifyId`. An export may change it.
    fn notify_id(&self, device: DeviceId, notify: NotifyHandle) -> Result<u32>;
    /// `aclrtNotifyGetExportKey`, once per notify.
    fn export_notify(&self, device: DeviceId, notify: NotifyHandle) -> Result<String>;
    /// `aclrtNotifySetImportPid` or `aclrtNotifySetImportPidInterServer`. A process needs neither
    /// to import its own keys.
    fn allow_notify(&self, device: DeviceId, notify: NotifyHandle, importer: Importer) -> Result;
    /// `aclrtNotifyImportByKey`
    fn import_notify(&self, device: DeviceId, key: &str, side: Side) -> Result<NotifyHandle>;
    /// `rtNotifyGetPhyInfoExt`, on A2/A3.
    fn notify_location(&self, device: DeviceId, notify: NotifyHandle) -> Result<NotifyLocation>;
    /// `rtGetNotifyAddress`
    fn notify_address(&self, device: DeviceId, notify: NotifyHandle) -> Result<u64>;
    /// `aclrtNotifyBatchReset`. An A5 refuses a notify that has been exported or imported.
    fn reset_notifies(&self, device: DeviceId, notifies: &[NotifyHandle]) -> Result;
    /// `aclrtCntNotifyCreate` and `aclrtCntNotifyGetId`, on A5.
    fn create_count_notify(&self, device: DeviceId) -> Result<(CountNotifyHandle, u32)>;
    /// `aclrtCntNotifyDestroy`
    fn destroy_count_notify(&self, device: DeviceId, notify: CountNotifyHandle) -> Result;

    /// `aclrtSetOpExecuteTimeOut`, which applies to every device of the process. An older AICPU
    /// scheduler ends when a kernel has run for this long, whatever the launch's own limit is.
    fn set_kernel_watchdog(&self, device: DeviceId, seconds: u32) -> Result;
    /// Finds the build of `kernel`'s sources that this runtime's devices can run.
    fn device_build(&self, kernel: &crate::Kernel) -> crate::Result<crate::Kernel> {
        Ok(kernel.clone())
    }
    /// `aclrtBinaryLoadFromFile`
    fn load_binary(&self, device: DeviceId, image: KernelImage) -> Result<BinaryHandle>;
    /// `aclrtBinaryUnLoad`
    fn unload_binary(&self, device: DeviceId, binary: BinaryHandle) -> Result;
    /// `aclrtBinaryGetFunction`. The handle is for this device alone.
    fn function(
        &self,
        device: DeviceId,
        binary: BinaryHandle,
        name: &str,
    ) -> Result<FunctionHandle>;
}
