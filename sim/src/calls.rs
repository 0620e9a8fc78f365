//! The runtime's calls, answered by the machine.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aicpu_runtime::calls::{
    BinaryHandle, Calls, Clock, CountNotifyHandle, DeviceId, DeviceInfo, EventHandle,
    FunctionHandle, Importer, KernelImage, MemoryKey, NotifyHandle, NotifyLocation, PhysicalId,
    Pod, ProcessId, QueueIds, Result, RuntimeError, Side, StreamHandle, StreamTask, code,
};
use aicpu_shared::LinkType;
use aicpu_shared::control::NotifyDescriptor;
use parking_lot::{Mutex, MutexGuard};
use slotmap::Key;

use crate::agenda::nanos;
use crate::checker::{Actor, Touch};
use crate::config::Schedule;
use crate::device::soc_name;
use crate::host_requests::{Answer, invalid};
use crate::machine::Machine;
use crate::notify::{SignalKind, register_address};
use crate::queue::{HOST_DEPTH, QueueKey};
use crate::sharing::{FIRST_PROCESS, Hold};
use crate::workers::{self, SharedMachine};

/// One process's handle on a machine.
pub struct Npu {
    running: Arc<Running>,
    process: ProcessId,
    /// Those that the process sees, which it numbers from 0.
    devices: Range<usize>,
    /// A process that is killed may have calls on their way, and nobody would free what they create.
    pub ended: AtomicBool,
}

/// Dropping it stops the workers.
struct Running(SharedMachine);

fn handle(key: impl Key) -> u64 {
    key.data().as_ffi()
}

impl Npu {
    pub fn start(machine: Machine) -> Self {
        let devices = 0..machine.devices.len();
        let machine = Arc::new(Mutex::new(machine));
        machine.lock().workers.pass_to_free(&machine);
        let running = Arc::new(Running(machine));
        Self { running, process: FIRST_PROCESS, devices, ended: false.into() }
    }

    /// The same machine, for a new process. One that has a rank is on the server with the device
    /// of that number, and sees only the devices there.
    pub fn for_another_process(&self, rank: Option<u32>) -> Self {
        let machine = &mut self.machine();
        let server =
            rank.map(|rank| machine.topology.server_of(rank as usize % machine.devices.len()));
        let devices = server.and_then(|server| machine.topology.devices_of(server));
        let devices = devices.unwrap_or(0..machine.devices.len());
        Self {
            running: self.running.clone(),
            process: machine.sharing.add_process(),
            devices,
            ended: false.into(),
        }
    }

    pub fn process(&self) -> ProcessId {
        self.process
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.running.0.lock()
    }

    /// Answers a call about a device, which must be open unless this opens it.
    fn call<T>(
        &self,
        call: &'static str,
        DeviceId(device): DeviceId,
        answer: impl FnOnce(&mut MutexGuard<Machine>, usize) -> Answer<T>,
    ) -> Result<T> {
        let machine = &mut self.machine();
        machine.sharing.caller = self.process;
        let refused = machine.refusal.take_if(|(name, after)| {
            *name == call && std::mem::replace(after, after.saturating_sub(1)) == 0
        });
        let answer = match self.devices.clone().nth(device as usize) {
            _ if refused.is_some() => Err((code::INTERNAL, "an injected failure".into())),
            _ if self.ended.load(Ordering::Relaxed) => {
                Err((code::NO_CONTEXT, "this process has been cleared away".into()))
            }
            None => Err((code::BAD_DEVICE, format!("there is no device {device}"))),
            Some(index) if machine.devices[index].opens == 0 && call != "aclrtSetDevice" => {
                Err((code::NO_CONTEXT, format!("device {device} is not open")))
            }
            Some(index) => answer(machine, index),
        };
        answer.map_err(|(code, detail)| RuntimeError::new(call, code, detail))
    }

    fn stream_call<T>(
        &self,
        call: &'static str,
        device: DeviceId,
        stream: StreamHandle,
        answer: impl FnOnce(&mut MutexGuard<Machine>, QueueKey) -> Answer<T>,
    ) -> Result<T> {
        self.call(call, device, |machine, device| {
            let key = machine.own_queue(device, stream.0)?;
            answer(machine, key)
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        workers::stop(&self.0);
    }
}

impl Calls for Npu {
    fn clock(&self) -> &dyn Clock {
        self
    }

    fn device_count(&self) -> Result<u32> {
        Ok(self.devices.len() as u32)
    }

    fn open_device(&self, device: DeviceId) -> Result<DeviceInfo> {
        self.call("aclrtSetDevice", device, |machine, device| {
            machine.hold(Hold::Device(device));
            Ok(DeviceInfo {
                soc_name: soc_name(machine.config.soc).into(),
                physical_id: machine.topology.physical_id(device),
                machine: machine
                    .sharing
                    .identity
                    .wrapping_add(machine.topology.server_of(device) as u64),
                pod: (machine.topology.servers() > 1).then(|| Pod {
                    id: machine.sharing.identity,
                    device: machine.topology.pod_id(device),
                }),
                figures: Some(machine.timing.figures),
            })
        })
    }

    fn close_device(&self, device: DeviceId) -> Result {
        self.call("aclrtResetDevice", device, |machine, device| {
            machine.let_go(Hold::Device(device))
        })
    }

    fn process_id(&self, device: DeviceId) -> Result<ProcessId> {
        self.call("aclrtDeviceGetBareTgid", device, |_, _| Ok(self.process))
    }

    fn link(&self, device: DeviceId, peer: PhysicalId) -> Result<LinkType> {
        self.call("rtGetPairPhyDevicesInfo", device, |machine, device| {
            let peer = machine.peer(device, peer)?;
            Ok(machine.config.link_of(device as u32, peer as u32))
        })
    }

    fn set_peer_access(&self, device: DeviceId, peer: PhysicalId, enabled: bool) -> Result {
        self.call(
            if enabled { "rtEnableP2P" } else { "rtDisableP2P" },
            device,
            |machine, device| {
                let access = Hold::PeerAccess(device, machine.peer(device, peer)?);
                if !enabled {
                    return machine.let_go(access);
                }
                machine.hold(access);
                Ok(())
            },
        )
    }

    fn peer_access_ready(&self, device: DeviceId, peer: PhysicalId) -> Result<bool> {
        self.call("rtGetP2PStatus", device, |machine, device| {
            machine
                .peer(device, peer)
                .map(|peer| machine.may_reach(device, peer) && machine.may_reach(peer, device))
        })
    }

    fn allocate(&self, device: DeviceId, bytes: u64) -> Result<u64> {
        self.call("aclrtMalloc", device, |machine, device| {
            let free = machine.devices[device].free_bytes;
            if bytes == 0 {
                return invalid("the size is 0");
            }
            let left = free.checked_sub(bytes).ok_or((
                code::OUT_OF_MEMORY,
                format!("{bytes} bytes were asked for, and {free} are free"),
            ))?;
            let address =
                machine.memory.allocate(device, self.process, bytes).map_err(|error| {
                    (code::OUT_OF_MEMORY, format!("the host cannot map {bytes} bytes: {error}"))
                })?;
            machine.devices[device].free_bytes = left;
            Ok(address)
        })
    }

    fn free(&self, device: DeviceId, address: u64) -> Result {
        self.call("aclrtFree", device, |machine, device| {
            let found = machine
                .memory
                .find(address, 1)
                .filter(|found| found.address() == address && found.is_of(device, self.process));
            if found.is_none() {
                return invalid(format!("{address:#x} is not an allocation of this device"));
            }
            machine.check(|checker| checker.free(device, address));
            machine.free(address);
            Ok(())
        })
    }

    fn upload(&self, device: DeviceId, address: u64, bytes: &[u8]) -> Result {
        self.call("aclrtMemcpy", device, |machine, device| {
            machine.host_access(device, address, bytes.len(), Touch::Write)?;
            machine.memory.write(address, bytes);
            machine.tracker.clear(address, bytes.len() as u64);
            machine.written(Actor::Host(device), address, bytes.len() as u64);
            Ok(())
        })
    }

    fn download(&self, device: DeviceId, address: u64, bytes: &mut [u8]) -> Result {
        self.call("aclrtMemcpy", device, |machine, device| {
            if machine.tracker.touches(address, bytes.len() as u64) {
                return invalid("that memory is symbolic, so it has no bytes to read");
            }
            machine
                .host_access(device, address, bytes.len(), Touch::Read)
                .map(|()| machine.memory.read(address, bytes))
        })
    }

    fn map_for_peer(
        &self,
        device: DeviceId,
        address: u64,
        bytes: u64,
        accessor: DeviceId,
    ) -> Result {
        self.call("aclrtMemP2PMap", device, |machine, device| {
            let accessor = self.devices.start + accessor.0 as usize;
            if machine.are_apart(device, accessor) {
                return invalid("memory is mapped for another server only by an import");
            }
            let Some(allocation) = machine
                .memory
                .find_mut(address, bytes)
                .filter(|found| found.is_of(device, self.process))
            else {
                return invalid(format!(
                    "{bytes} bytes at {address:#x} are not inside an allocation of this device"
                ));
            };
            allocation.mapped_for.insert(accessor);
            Ok(())
        })
    }

    fn export_memory(&self, device: DeviceId, address: u64, bytes: u64) -> Result<MemoryKey> {
        self.call("aclrtIpcMemGetExportKey", device, |machine, device| {
            machine.export_memory(device, address, bytes)
        })
    }

    fn allow_memory(&self, device: DeviceId, key: &str, importer: Importer) -> Result {
        self.call("aclrtIpcMemSetImportPid", device, |machine, _| {
            machine.sharing.allow(key, importer)
        })
    }

    fn import_memory(&self, device: DeviceId, key: &str) -> Result<u64> {
        self.call("aclrtIpcMemImportByKey", device, |machine, device| {
            machine.import_memory(device, key)
        })
    }

    fn close_memory(&self, device: DeviceId, key: &str) -> Result {
        self.call("aclrtIpcMemClose", device, |machine, device| machine.close_memory(device, key))
    }

    fn create_stream(&self, device: DeviceId, side: Side) -> Result<StreamHandle> {
        self.call("aclrtCreateStreamWithConfig", device, |machine, device| {
            machine.create_queue(device, side)
        })
        .map(|key| StreamHandle(handle(key)))
    }

    fn destroy_stream(&self, device: DeviceId, stream: StreamHandle) -> Result {
        self.stream_call("aclrtDestroyStreamForce", device, stream, |machine, key| {
            machine.destroy_queue(key);
            Ok(())
        })
    }

    fn queue_ids(&self, device: DeviceId, stream: StreamHandle) -> Result<QueueIds> {
        self.stream_call("aclrtStreamGetId", device, stream, |machine, key| {
            Ok(machine.queues[key].ids())
        })
    }

    fn enqueue(&self, device: DeviceId, stream: StreamHandle, task: StreamTask) -> Result {
        let call = match task {
            StreamTask::Copy { reduce: None, .. } => "aclrtMemcpyAsync",
            StreamTask::Copy { .. } => "aclrtReduceAsync",
            StreamTask::Record(_) => "aclrtRecordNotify",
            StreamTask::Wait(..) => "aclrtWaitAndResetNotify",
            StreamTask::RecordEvent(_) => "aclrtRecordEvent",
            StreamTask::WaitEvent(_) => "aclrtStreamWaitEvent",
            _ => "aclrtLaunchKernelWithConfig",
        };
        self.stream_call(call, device, stream, |machine, key| {
            let device = machine.queues[key].device;
            machine.note_caller();
            while machine.host_feed(key).is_some_and(|host| host.tasks.len() >= HOST_DEPTH) {
                Machine::await_stream(machine, key, None)?;
            }
            let op = machine.host_op(device, task)?;
            let Some(host) = machine.host_feed(key) else {
                return invalid("only a kernel queues tasks on a device-only stream");
            };
            host.tasks.push_back(op);
            machine.note_enqueue(key);
            machine.check(|checker| checker.submit(Actor::Host(device), key, 1));
            machine.advance(key);
            if machine.config.schedule == Schedule::Free || machine.hosts.all_blocked() {
                machine.workers.kick();
            }
            Ok(())
        })
    }

    fn synchronize(
        &self,
        device: DeviceId,
        stream: StreamHandle,
        limit: Option<Duration>,
    ) -> Result<bool> {
        self.stream_call("aclrtSynchronizeStreamWithTimeout", device, stream, |machine, key| {
            let device = machine.queues[key].device;
            machine.note_caller();
            machine.host_waits(device, Some(key));
            let deadline = limit.map(|limit| machine.agenda.now().saturating_add(nanos(limit)));
            // As on hardware, a device-only stream is not waited for.
            while let Some(host) = machine.host_feed(key) {
                let error = host.error.take();
                if error.is_some() || machine.queues[key].is_drained() {
                    machine.check(|checker| checker.observe(Actor::Host(device), key));
                    return error.map_or(Ok(true), Err);
                }
                match deadline.map(|deadline| deadline.saturating_sub(machine.agenda.now())) {
                    Some(0) => return Ok(false),
                    left => Machine::await_stream(machine, key, left)?,
                }
            }
            Ok(true)
        })
    }

    fn abort_stream(&self, device: DeviceId, stream: StreamHandle) -> Result {
        self.stream_call("aclrtStreamAbort", device, stream, |machine, key| {
            machine.abort(key);
            machine.workers.kick();
            Ok(())
        })
    }

    fn stop_stream(&self, device: DeviceId, stream: StreamHandle) -> Result {
        self.stream_call("aclrtStreamStop", device, stream, |machine, key| {
            machine.halt(key);
            machine.workers.kick();
            Ok(())
        })
    }

    fn create_event(&self, device: DeviceId) -> Result<EventHandle> {
        self.call("aclrtCreateEventExWithFlag", device, |machine, device| {
            Ok(EventHandle(handle(machine.add_signal(
                device,
                SignalKind::Event { records_queued: 0, host_waiters: Vec::new() },
            ))))
        })
    }

    fn create_timing_event(&self, device: DeviceId) -> Result<EventHandle> {
        let event = self.create_event(device)?;
        self.machine().stopwatches.add(slotmap::KeyData::from_ffi(event.0).into());
        Ok(event)
    }

    fn elapsed(&self, device: DeviceId, start: EventHandle, end: EventHandle) -> Result<Duration> {
        self.call("aclrtEventElapsedTime", device, |machine, device| {
            let [start, end] = [start, end].map(|event| machine.stamp(device, event));
            Ok(Duration::from_nanos(end?.saturating_sub(start?)))
        })
    }

    fn synchronize_event(
        &self,
        device: DeviceId,
        event: EventHandle,
        limit: Duration,
    ) -> Result<bool> {
        self.call("aclrtSynchronizeEventWithTimeout", device, |machine, device| {
            machine.note_caller();
            machine.host_waits(device, None);
            let key = machine.own_signal(device, event.0, "event")?;
            let SignalKind::Event { records_queued, .. } = machine.signals[key].kind else {
                return invalid("the handle names no event");
            };
            let reached = |machine: &Machine| {
                machine.signals.get(key).is_some_and(|signal| signal.value >= records_queued)
            };
            if !reached(machine) {
                Machine::block(machine, Some(nanos(limit)), |machine, waiter| {
                    if let SignalKind::Event { host_waiters, .. } = &mut machine.signals[key].kind {
                        host_waiters.push(waiter);
                    }
                });
            }
            if reached(machine) {
                machine.check(|checker| checker.observe_event(device, key));
            }
            Ok(reached(machine))
        })
    }

    fn destroy_event(&self, device: DeviceId, event: EventHandle) -> Result {
        self.call("aclrtDestroyEvent", device, |machine, device| {
            machine.destroy_signal(device, event.0, "event")
        })
    }

    fn create_notify(&self, device: DeviceId, side: Side) -> Result<NotifyHandle> {
        self.call("aclrtCreateNotify", device, |machine, device| {
            machine.create_notify(device, side)
        })
        .map(|key| NotifyHandle(handle(key)))
    }

    fn destroy_notify(&self, device: DeviceId, notify: NotifyHandle) -> Result {
        self.call("aclrtDestroyNotify", device, |machine, device| {
            machine.destroy_signal(device, notify.0, "notify")
        })
    }

    fn notify_id(&self, device: DeviceId, notify: NotifyHandle) -> Result<u32> {
        self.call("aclrtGetNotifyId", device, |machine, _| {
            machine.resolve_notify(notify.0).map(|(_, _, id, _)| id)
        })
    }

    fn export_notify(&self, device: DeviceId, notify: NotifyHandle) -> Result<String> {
        self.call("aclrtNotifyGetExportKey", device, |machine, device| {
            machine.export_notify(device, notify.0)
        })
    }

    fn allow_notify(&self, device: DeviceId, notify: NotifyHandle, importer: Importer) -> Result {
        self.call("aclrtNotifySetImportPid", device, |machine, _| {
            let key = machine.sharing.notify_key(notify.0);
            machine.sharing.allow(&key, importer)
        })
    }

    fn import_notify(&self, device: DeviceId, key: &str, _: Side) -> Result<NotifyHandle> {
        self.call("aclrtNotifyImportByKey", device, |machine, device| {
            machine.import_notify(device, key)
        })
        .map(|key| NotifyHandle(handle(key)))
    }

    fn notify_location(&self, device: DeviceId, notify: NotifyHandle) -> Result<NotifyLocation> {
        self.call("rtNotifyGetPhyInfoExt", device, |machine, device| {
            let (_, owner, ..) = machine.resolve_notify(notify.0)?;
            let (owner, flag) = match machine.are_apart(device, owner) {
                _ if machine.is_a5() => {
                    return Err((code::UNSUPPORTED, "an A5 has no such call".into()));
                }
                true => {
                    (PhysicalId(machine.topology.pod_id(owner)), NotifyDescriptor::OTHER_SERVER)
                }
                false => (machine.topology.physical_id(owner), 0),
            };
            Ok(NotifyLocation { owner, ts_id: 0, flag })
        })
    }

    fn notify_address(&self, device: DeviceId, notify: NotifyHandle) -> Result<u64> {
        self.call("rtGetNotifyAddress", device, |machine, device| {
            match machine.resolve_notify(notify.0)? {
                (_, _, _, false) if !machine.is_a5() => {
                    invalid("on A2 and A3 only a shared notify has an address")
                }
                (target, owner, ..)
                    if target.data().as_ffi() == notify.0 && machine.are_apart(device, owner) =>
                {
                    invalid("a notify on another server must be imported")
                }
                (_, owner, id, _) => Ok(register_address(device, owner, id)),
            }
        })
    }

    fn reset_notifies(&self, device: DeviceId, notifies: &[NotifyHandle]) -> Result {
        self.call("aclrtNotifyBatchReset", device, |machine, device| {
            notifies.iter().try_for_each(|notify| {
                let key = machine.own_signal(device, notify.0, "notify")?;
                machine.signals[key].value = 0;
                machine.check(|checker| checker.reset_signal(key));
                Ok(())
            })
        })
    }

    fn create_count_notify(&self, device: DeviceId) -> Result<(CountNotifyHandle, u32)> {
        self.call("aclrtCntNotifyCreate", device, |machine, device| {
            machine.create_count_notify(device)
        })
        .map(|(key, id)| (CountNotifyHandle(handle(key)), id))
    }

    fn destroy_count_notify(&self, device: DeviceId, notify: CountNotifyHandle) -> Result {
        self.call("aclrtCntNotifyDestroy", device, |machine, device| {
            machine.destroy_signal(device, notify.0, "count notify")
        })
    }

    fn load_binary(&self, device: DeviceId, image: KernelImage) -> Result<BinaryHandle> {
        self.call("aclrtBinaryLoadFromFile", device, |machine, device| {
            let binary = machine.libraries.load(device, image)?;
            machine.sharing.binaries.insert(binary, self.process);
            Ok(binary)
        })
        .map(BinaryHandle)
    }

    fn unload_binary(&self, device: DeviceId, binary: BinaryHandle) -> Result {
        self.call("aclrtBinaryUnLoad", device, |machine, _| {
            machine.sharing.binaries.remove(&binary.0);
            machine.libraries.unload(binary.0)
        })
    }

    fn function(
        &self,
        device: DeviceId,
        binary: BinaryHandle,
        name: &str,
    ) -> Result<FunctionHandle> {
        self.call("aclrtBinaryGetFunction", device, |machine, device| {
            machine.libraries.look_up(device, binary.0, name)
        })
        .map(FunctionHandle)
    }
}
