//! The runtime's calls. Each reports a failure under the name of the CANN function that it models.

use std::time::Duration;

use aicpu_runtime::Soc;
use aicpu_runtime::calls::{
    BinaryHandle, Calls, Capture, Clock, ComputeCommand, CoreCall, CountNotifyHandle, DeviceId,
    DeviceInfo, EventHandle, FunctionHandle, GraphCommand, GraphHandle, Importer, KernelImage,
    MemoryKey, NotifyHandle, NotifyLocation, PhysicalId, Pod, Pointee, ProcessId, QueueIds, Result,
    RuntimeError, Side, StreamHandle, StreamTask, code,
};
use aicpu_runtime::claim::Note;
use aicpu_runtime::profiler::Profiler;
use aicpu_shared::LinkType;
use aicpu_shared::control::NotifyDescriptor;
use slotmap::KeyData;

use super::call::{Call, handle};
use super::process::Process;
use super::tasks::{push, resolve, wait_for_room};
use super::{capture, compute, core, graphs, notes};
use crate::engine::{Engine, nanos};
use crate::exec::{access, executor};
use crate::hw::{
    AccessKind, Awaited, CallResult, Claim, Device, Event, IdTable, Machine, NotifySlot, SignalKey,
    SignalKind, TimingEvent, invalid, register_address, remove_one,
};

impl Calls for Process {
    fn clock(&self) -> &dyn Clock {
        self
    }

    fn profiler(&self) -> &dyn Profiler {
        &self.recorder
    }

    fn set_visible_devices(&self, list: &str) -> Result {
        self.show_only(list);
        Ok(())
    }

    fn device_count(&self) -> Result<u32> {
        let failed = |(code, detail)| RuntimeError::new("aclrtGetDeviceCount", code, detail);
        self.count_devices().map(|count| count as u32).map_err(failed)
    }

    fn physical_id(&self, device: DeviceId) -> Result<PhysicalId> {
        let failed =
            |(code, detail)| RuntimeError::new("aclrtGetPhyDevIdByUserDevId", code, detail);
        let index = self.find_device(device).map_err(failed)?;
        Ok(self.machine().topology.physical_id(index))
    }

    fn open_device(&self, device: DeviceId) -> Result<DeviceInfo> {
        self.call("aclrtSetDevice", device, |Call { machine, owner }| {
            machine.devices[owner.device].opened_by.push(self.id);
            let (topology, id) = (&machine.topology, machine.ipc.machine_id);
            let soc_name = match machine.config.soc {
                Soc::A2 => "Ascend910B3",
                Soc::A3 => "Ascend910_9391",
                _ => "Ascend950PR_9599",
            };
            Ok(DeviceInfo {
                soc_name: soc_name.into(),
                physical_id: topology.physical_id(owner.device),
                machine: id.wrapping_add(topology.server_of(owner.device) as u64),
                pod: (topology.servers() > 1)
                    .then(|| Pod { id, device: topology.pod_id(owner.device) }),
                figures: Some(machine.figures),
                mesh_is_pcie: machine.config.link == aicpu_shared::LinkType::Pcie,
                switch_offset: crate::hw::SWITCH_OFFSET,
            })
        })
    }

    fn close_device(&self, device: DeviceId) -> Result {
        self.call("aclrtResetDevice", device, |Call { machine, owner }| {
            let Device { opened_by, killed_schedulers, .. } = &mut machine.devices[owner.device];
            remove_one(opened_by, self.id)?;
            killed_schedulers.retain(|process| opened_by.contains(process));
            Ok(())
        })
    }

    fn process_id(&self, device: DeviceId) -> Result<ProcessId> {
        self.call("aclrtDeviceGetBareTgid", device, |_| Ok(self.id))
    }

    fn link(&self, device: DeviceId, peer: PhysicalId) -> Result<LinkType> {
        self.call("rtGetPairPhyDevicesInfo", device, |call| {
            let Machine { config, topology, .. } = &*call.machine;
            Ok(config.link_of(topology, call.owner.device, call.peer(peer)?))
        })
    }

    fn master_id(&self, device: DeviceId, of: PhysicalId) -> Result<u32> {
        self.call("rtGetPhyDeviceInfo", device, |call| {
            let Machine { config, topology, .. } = &*call.machine;
            Ok(topology.physical_id(config.master_of(topology, call.peer(of)?)).0)
        })
    }

    fn set_peer_access(&self, device: DeviceId, peer: PhysicalId, enabled: bool) -> Result {
        self.call(if enabled { "rtEnableP2P" } else { "rtDisableP2P" }, device, |call| {
            let (peer, peers) =
                (call.pairable_peer(peer)?, &mut call.machine.devices[call.owner.device].peers);
            if enabled {
                peers.enable(peer, self.id);
                return Ok(());
            }
            peers.disable(peer, self.id)
        })
    }

    fn peer_access_ready(&self, device: DeviceId, peer: PhysicalId) -> Result<bool> {
        self.call("rtGetP2PStatus", device, |call| {
            let (device, peer) = (call.owner.device, call.pairable_peer(peer)?);
            Ok(call.machine.may_access(device, peer) && call.machine.may_access(peer, device))
        })
    }

    fn allocate(&self, device: DeviceId, bytes: u64) -> Result<u64> {
        self.call("aclrtMalloc", device, |call| call.allocate(bytes, None))
    }

    fn allocate_shared(&self, device: DeviceId, bytes: u64, path: &str) -> Result<u64> {
        self.call("aclrtMalloc", device, |call| compute::allocate(call, bytes, path))
    }

    fn free(&self, device: DeviceId, address: u64) -> Result {
        self.call("aclrtFree", device, |call| {
            let found = call.machine.memory.find(address, 1);
            if !found.is_some_and(|found| found.address() == address && found.owner == call.owner) {
                return invalid(format!("{address:#x} is not an allocation of this device"));
            }
            call.free(Some(call.owner.device), address);
            Ok(())
        })
    }

    fn pointee(&self, device: DeviceId, address: u64) -> Result<Option<Pointee>> {
        self.call("aclrtMemGetAddressRange", device, |call| Ok(Some(call.pointee(address))))
    }

    fn upload(&self, device: DeviceId, address: u64, bytes: &[u8]) -> Result {
        self.call("aclrtMemcpy", device, |call| {
            call.check_copy(AccessKind::Write, address, bytes.len() as u64)?;
            let host = call.host();
            access::store(&mut call.machine, host, address, bytes);
            Ok(())
        })
    }

    fn download(&self, device: DeviceId, address: u64, bytes: &mut [u8]) -> Result {
        self.call("aclrtMemcpy", device, |call| {
            call.check_copy(AccessKind::Read, address, bytes.len() as u64)?;
            access::load(&mut call.machine, address, bytes)
        })
    }

    fn annotate(&self, device: DeviceId, stream: StreamHandle, note: &Note) -> Result {
        self.call("aicpu launch --symbolic", device, |call| notes::queue(call, stream, note))
    }

    fn map_for_peer(&self, device: DeviceId, address: u64, bytes: u64, peer: DeviceId) -> Result {
        self.call("aclrtMemP2PMap", device, |call| {
            let peer = self.find_device(peer)?;
            if !call.machine.topology.same_server(call.owner.device, peer) {
                return invalid("memory is mapped for another server only by an import");
            }
            call.check_owns(address, bytes)
                .map(|()| _ = call.machine.memory.map(address, bytes, peer))
        })
    }

    fn export_memory(&self, device: DeviceId, address: u64, bytes: u64) -> Result<MemoryKey> {
        self.call("aclrtIpcMemGetExportKey", device, |call| {
            if bytes == 0 || !call.owns(address, bytes) {
                return invalid(format!(
                    "{bytes} bytes at {address:#x} are not this device's to export"
                ));
            }
            Ok(call.machine.ipc.export_memory(call.owner, address, bytes))
        })
    }

    fn allow_memory(&self, device: DeviceId, key: &str, importer: Importer) -> Result {
        self.call("aclrtIpcMemSetImportPid", device, |call| call.allow(key, importer))
    }

    fn import_memory(&self, device: DeviceId, key: &str) -> Result<u64> {
        self.call("aclrtIpcMemImportByKey", device, |call| {
            let (target, bytes) = call.importable(key)?;
            if bytes == 0 || !call.machine.memory.map(target, bytes, call.owner.device) {
                return invalid(format!("{key:?} is not the key of any memory"));
            }
            call.machine.ipc.import_memory(call.owner, key, bytes)
        })
    }

    fn close_memory(&self, device: DeviceId, key: &str) -> Result {
        self.call("aclrtIpcMemClose", device, |Call { machine, owner }| {
            let Machine { ipc, memory, .. } = &mut **machine;
            if let Some(address) = ipc.close_memory(memory, self.id, key)? {
                machine.emit(Event::ImportClosed { device: owner.device, address });
            }
            Ok(())
        })
    }

    fn create_stream(&self, device: DeviceId, side: Side) -> Result<StreamHandle> {
        self.call("aclrtCreateStreamWithConfig", device, |call| {
            self.add_stream(call, side).map(|key| StreamHandle(handle(key)))
        })
    }

    fn destroy_stream(&self, device: DeviceId, stream: StreamHandle) -> Result {
        self.call("aclrtDestroyStreamForce", device, |call| {
            call.uncaptured_queue(stream.0).and_then(|_| call.destroy_stream(stream.0))
        })
    }

    fn queue_ids(&self, device: DeviceId, stream: StreamHandle) -> Result<QueueIds> {
        self.call("aclrtStreamGetId", device, |call| {
            Ok(call.machine.queues[call.queue(stream.0)?].ids())
        })
    }

    fn enqueue(&self, device: DeviceId, stream: StreamHandle, task: StreamTask) -> Result {
        let name = match task {
            StreamTask::Copy { reduce: None, .. } => "aclrtMemcpyAsync",
            StreamTask::Copy { .. } => "aclrtReduceAsync",
            StreamTask::Record(_) => "aclrtRecordNotify",
            StreamTask::Wait(..) => "aclrtWaitAndResetNotify",
            StreamTask::RecordEvent(_) => "aclrtRecordEvent",
            StreamTask::WaitEvent(_) => "aclrtStreamWaitEvent",
            _ => "aclrtLaunchKernelWithConfig",
        };
        self.call(name, device, |call| {
            let key = call.queue(stream.0)?;
            if capture::record(self, call, key, task)? {
                return Ok(());
            }
            wait_for_room(call, key)?;
            resolve(self, call, task).and_then(|op| push(call, key, op))
        })
    }

    fn synchronize(
        &self,
        device: DeviceId,
        stream: StreamHandle,
        limit: Option<Duration>,
    ) -> Result<bool> {
        self.call("aclrtSynchronizeStreamWithTimeout", device, |call| {
            let (key, actor) = (call.uncaptured_queue(stream.0)?, call.host());
            let outcome = call.wait_until_idle(key, limit)?;
            if outcome.is_some() && call.machine.host_stream(key).is_some() {
                call.machine.emit(Event::ProgressSeen(actor, key));
                call.free_retired_events();
            }
            outcome.map_or(Ok(false), |ended| ended.map(|()| true))
        })
    }

    fn query_stream(&self, device: DeviceId, stream: StreamHandle) -> Result<bool> {
        self.call("aclrtStreamQuery", device, |call| {
            let (key, actor) = (call.uncaptured_queue(stream.0)?, call.host());
            let queue = &call.machine.queues[key];
            let drained =
                queue.pending().is_none_or(|tasks| tasks.is_empty() && queue.active.is_none());
            if drained {
                call.machine.emit(Event::ProgressSeen(actor, key));
                call.free_retired_events();
            }
            Ok(drained)
        })
    }

    fn abort_stream(&self, device: DeviceId, stream: StreamHandle) -> Result {
        self.call("aclrtStreamAbort", device, |call| {
            call.machine.engine.workers.wake();
            let key = call.queue(stream.0)?;
            executor::abort(&mut call.machine, key);
            call.free_retired_events();
            Ok(())
        })
    }

    fn stop_stream(&self, device: DeviceId, stream: StreamHandle) -> Result {
        self.call("aclrtStreamStop", device, |call| {
            call.machine.engine.workers.wake();
            call.queue(stream.0).map(|key| executor::halt(&mut call.machine, key))
        })
    }

    fn blocking_stream(&self, device: DeviceId, stream: StreamHandle) -> Result<StreamHandle> {
        self.call("a diagnosis", device, |call| {
            Ok(StreamHandle(handle(call.blocking_queue(call.queue(stream.0)?))))
        })
    }

    fn compute_command(
        &self,
        device: DeviceId,
        stream: StreamHandle,
        command: ComputeCommand,
    ) -> Result<bool> {
        self.call("a compute task", device, |call| compute::run(call, stream, command))
    }

    fn core_call(
        &self,
        device: DeviceId,
        task: (StreamHandle, u64),
        what: CoreCall,
        bytes: (&[u8], &mut [u8]),
    ) -> Result {
        self.call("a compute task", device, |call| core::run(call, task, what, bytes))
    }

    fn capture_of(&self, device: DeviceId, stream: StreamHandle) -> Result<Option<Capture>> {
        self.call("aclmdlRICaptureGetInfo", device, |call| call.capture_of(stream.0))
    }

    fn add_to_capture(&self, device: DeviceId, stream: StreamHandle, graph: GraphHandle) -> Result {
        self.call("rtStreamAddToModel", device, |call| {
            graphs::find(call, graph).and_then(|key| capture::add_stream(self, call, key, stream.0))
        })
    }

    fn graph_status(&self, device: DeviceId, graph: GraphHandle) -> Result<bool> {
        self.call("a replay", device, |call| graphs::status(call, graph))
    }

    fn abort_graph(&self, device: DeviceId, graph: GraphHandle) -> Result {
        self.call("aclmdlRIAbort", device, |call| graphs::abort(call, graph))
    }

    fn graph_command(&self, device: DeviceId, command: GraphCommand) -> Result<GraphHandle> {
        self.run_graph_command(device, command)
    }

    fn create_event(&self, device: DeviceId) -> Result<EventHandle> {
        self.call("aclrtCreateEventExWithFlag", device, |call| {
            Ok(EventHandle(handle(call.add_event())))
        })
    }

    fn create_timing_event(&self, device: DeviceId) -> Result<EventHandle> {
        self.call("aclrtCreateEventExWithFlag", device, |call| {
            let (key, device) = (call.add_event(), call.owner.device);
            call.machine.gate.events.insert(key, TimingEvent { device, ..TimingEvent::default() });
            Ok(EventHandle(handle(key)))
        })
    }

    fn elapsed(&self, device: DeviceId, start: EventHandle, end: EventHandle) -> Result<Duration> {
        self.call("aclrtEventElapsedTime", device, |call| {
            [start, end].iter().try_for_each(|event| call.require_uncaptured_event(event.0))?;
            Ok(Duration::from_nanos(
                call.timestamp(end.0)?.saturating_sub(call.timestamp(start.0)?),
            ))
        })
    }

    fn synchronize_event(
        &self,
        device: DeviceId,
        event: EventHandle,
        limit: Duration,
    ) -> Result<bool> {
        self.call("aclrtSynchronizeEventWithTimeout", device, |call| {
            let (key, queued) = call.event(event.0, 0)?;
            call.require_uncaptured_event(event.0)?;
            call.announce_wait(Awaited::Event(key), Some(nanos(limit)));
            let (actor, machine) = (call.host(), &mut call.machine);
            if machine.signals[key].value < queued && !limit.is_zero() {
                let waiter = machine.engine.add_waiter(Some(nanos(limit)));
                if let SignalKind::Event { host_waiters, .. } = &mut machine.signals[key].kind {
                    host_waiters.push(waiter);
                }
                Engine::block(machine, waiter);
            }
            let reached = machine.signals.get(key).is_some_and(|event| event.value >= queued);
            if reached {
                machine.emit(Event::Waited(actor, key));
            }
            Ok(reached)
        })
    }

    fn destroy_event(&self, device: DeviceId, event: EventHandle) -> Result {
        self.call("aclrtDestroyEvent", device, |call| call.retire_event(event.0))
    }

    fn create_notify(&self, device: DeviceId, side: Side) -> Result<NotifyHandle> {
        self.call("aclrtCreateNotify", device, |call| {
            let id = free_notify_id(self, call, "notify", |device| &mut device.notifies)?;
            let key = call.add_signal(SignalKind::Notify { id, side, exported: false });
            call.device().notifies.insert(id, NotifySlot { key, side, claim: Claim::None });
            Ok(NotifyHandle(handle(key)))
        })
    }

    fn destroy_notify(&self, device: DeviceId, notify: NotifyHandle) -> Result {
        self.call("aclrtDestroyNotify", device, |call| call.destroy_signal(notify.0, "notify"))
    }

    fn notify_id(&self, device: DeviceId, notify: NotifyHandle) -> Result<u32> {
        self.call("aclrtGetNotifyId", device, |call| Ok(call.notify(notify.0)?.id))
    }

    fn export_notify(&self, device: DeviceId, notify: NotifyHandle) -> Result<String> {
        self.call("aclrtNotifyGetExportKey", device, |call| {
            let (key, machine) = (call.signal(notify.0, "notify")?, &mut *call.machine);
            let kind = &mut machine.signals[key].kind;
            let SignalKind::Notify { id, exported: exported @ false, .. } = kind else {
                return invalid("only a notify's owner exports it, and only once");
            };
            *exported = true;
            // On hardware an export may change the notify's id, so here it always does.
            let ids = &mut machine.devices[call.owner.device].notifies;
            if let Some(new) = ids.next_free()
                && let Some(slot) = ids.remove(std::mem::replace(id, new))
            {
                ids.insert(new, slot);
            }
            Ok(machine.ipc.export_notify(call.owner, key))
        })
    }

    fn allow_notify(&self, device: DeviceId, notify: NotifyHandle, importer: Importer) -> Result {
        self.call("aclrtNotifySetImportPid", device, |call| {
            call.allow(&call.machine.ipc.notify_key(KeyData::from_ffi(notify.0).into()), importer)
        })
    }

    fn import_notify(&self, device: DeviceId, key: &str, _: Side) -> Result<NotifyHandle> {
        self.call("aclrtNotifyImportByKey", device, |call| {
            let target = call.notify(call.importable(key)?.0)?.key;
            Ok(NotifyHandle(handle(call.add_signal(SignalKind::Imported(target)))))
        })
    }

    fn notify_location(&self, device: DeviceId, notify: NotifyHandle) -> Result<NotifyLocation> {
        self.call("rtNotifyGetPhyInfoExt", device, |call| {
            let (owner, topology) = (call.notify(notify.0)?.device, &call.machine.topology);
            if call.machine.is_a5() {
                return Err((code::UNSUPPORTED, "an A5 has no such call".into()));
            }
            let (owner, flag) = match topology.same_server(call.owner.device, owner) {
                true => (topology.physical_id(owner), 0),
                false => (PhysicalId(topology.pod_id(owner)), NotifyDescriptor::OTHER_SERVER),
            };
            Ok(NotifyLocation { owner, ts_id: 0, flag })
        })
    }

    fn notify_address(&self, device: DeviceId, notify: NotifyHandle) -> Result<u64> {
        self.call("rtGetNotifyAddress", device, |call| {
            let (found, device) = (call.notify(notify.0)?, call.owner.device);
            // An A5 gives the address of any notify of its own.
            if !(found.exported || call.machine.is_a5() && found.device == device) {
                return invalid("the notify has not been exported, so it has no address here");
            }
            if handle(found.key) == notify.0
                && !call.machine.topology.same_server(device, found.device)
            {
                return invalid("a notify on another server must be imported");
            }
            Ok(register_address(device, found.device, found.id))
        })
    }

    fn reset_notifies(&self, device: DeviceId, notifies: &[NotifyHandle]) -> Result {
        self.call("aclrtNotifyBatchReset", device, |call| {
            for notify in notifies {
                let key = call.signal(notify.0, "notify")?;
                if call.machine.is_a5() && call.notify(notify.0)?.exported {
                    let reason = "an A5 cannot reset a notify that was exported or imported";
                    return Err((code::UNSUPPORTED, reason.into()));
                }
                call.machine.signals[key].value = 0;
                call.machine.emit(Event::SignalReset(key));
            }
            Ok(())
        })
    }

    fn create_count_notify(&self, device: DeviceId) -> Result<(CountNotifyHandle, u32)> {
        self.call("aclrtCntNotifyCreate", device, |call| {
            if !call.machine.is_a5() {
                return Err((code::UNSUPPORTED, "count notifies exist only on A5".into()));
            }
            let id = free_notify_id(self, call, "count notify", |own| &mut own.count_notifies)?;
            let key = call.add_signal(SignalKind::Count { id });
            call.device().count_notifies.insert(id, key);
            Ok((CountNotifyHandle(handle(key)), id))
        })
    }

    fn destroy_count_notify(&self, device: DeviceId, notify: CountNotifyHandle) -> Result {
        self.call("aclrtCntNotifyDestroy", device, |call| {
            call.destroy_signal(notify.0, "count notify")
        })
    }

    fn set_kernel_watchdog(&self, device: DeviceId, seconds: u32) -> Result {
        self.call("aclrtSetOpExecuteTimeOut", device, |call| {
            // The scheduler ignores a limit of 0.
            call.machine.watchdogs.extend((seconds > 0).then_some((self.id, seconds)));
            Ok(())
        })
    }

    fn load_binary(&self, device: DeviceId, image: KernelImage) -> Result<BinaryHandle> {
        self.call("aclrtBinaryLoadFromFile", device, |call| {
            self.libraries().load(call.owner, image)
        })
    }

    fn unload_binary(&self, device: DeviceId, binary: BinaryHandle) -> Result {
        self.call("aclrtBinaryUnLoad", device, |_| self.libraries().unload(binary))
    }

    fn function(
        &self,
        device: DeviceId,
        binary: BinaryHandle,
        name: &str,
    ) -> Result<FunctionHandle> {
        self.call("aclrtBinaryGetFunction", device, |call| {
            self.libraries().look_up(call.owner.device, binary, name)
        })
    }
}

/// Picks an unused id from one of the device's tables of notifies, which holds each `what`.
fn free_notify_id<T: Copy + Into<SignalKey>>(
    process: &Process,
    call: &mut Call,
    what: &str,
    table: fn(&mut Device) -> &mut IdTable<T>,
) -> CallResult<u32> {
    let Machine { devices, signals, .. } = &mut *call.machine;
    let ids = table(&mut devices[call.owner.device]);
    ids.next_free().ok_or_else(|| {
        let owners = ids.values().map(|slot| signals[slot.into()].owner);
        (code::OUT_OF_NOTIFIES, process.none_free(what, owners))
    })
}
