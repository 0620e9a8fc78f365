//! Implements each of the [`Calls`] with CANN's functions.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::time::Duration;

use aicpu_shared::LinkType;

use super::abi::{self, Attribute, Attributes, Handle, NotifyInfo, PointerAttributes, ServerPids};
use super::backend::{Cann, OpenDevice, text};
use super::invoke::{call, output, unsupported};
use super::{LoadMode, graphs, package};
use crate::calls::{
    BinaryHandle, Calls, Capture, Clock, CountNotifyHandle, DeviceId, DeviceInfo, EventHandle,
    FunctionHandle, GraphHandle, Importer, KernelImage, MemoryKey, NotifyHandle, NotifyLocation,
    PhysicalId, Pod, ProcessId, QueueIds, Result, RuntimeError, Side, StreamHandle, StreamTask,
    code,
};
use crate::profiler::Profiler;
use crate::{Kernel, Soc};

fn handle(call: impl FnOnce(&mut Handle) -> Result) -> Result<u64> {
    output(call).map(|handle: Handle| handle as u64)
}

fn refused(call: &'static str, error: impl ToString) -> RuntimeError {
    RuntimeError::new(call, code::BAD_PARAMETER, error)
}

/// Makes an export call, and returns the key that it wrote.
fn new_key(export: impl FnOnce(*mut c_char) -> Result) -> Result<String> {
    let mut key = [0_u8; abi::KEY_BYTES];
    export(key.as_mut_ptr().cast())?;
    let key = CStr::from_bytes_until_nul(&key).map_err(|error| refused("an export", error))?;
    Ok(key.to_string_lossy().into_owned())
}

fn c_key(key: &str) -> Result<CString> {
    CString::new(key).map_err(|error| refused("an import", error))
}

/// The importer in the form that the calls between servers take, if it is in another server.
fn remote_importer(importer: &Importer) -> Option<ServerPids> {
    let first = &raw const importer.process.0;
    importer.pod_device.map(|pod_device| ServerPids { pod_device, first, count: 1 })
}

fn notify_flag(side: Side) -> u64 {
    if side == Side::Device { abi::NOTIFY_DEVICE_USE } else { 0 }
}

impl Calls for Cann {
    fn clock(&self) -> &dyn Clock {
        self.api.clock.as_ref().map_or(&self.real_clock as &dyn Clock, |hooks| hooks)
    }

    fn profiler(&self) -> &dyn Profiler {
        &self.api.profiler
    }

    fn current_device(&self) -> Result<DeviceId> {
        output(|id| call!(self.acl.aclrtGetDevice(id))).map(|id| DeviceId(id as u32))
    }

    fn make_current(&self, device: DeviceId) -> Result {
        self.bind(device).map(drop)
    }

    fn hcomm(&self) -> Option<crate::Result<crate::hcomm::Functions>> {
        Some(self.api.load_hcomm().map_err(crate::Error::NoCann))
    }

    fn device_count(&self) -> Result<u32> {
        output(|count| call!(self.acl.aclrtGetDeviceCount(count)))
    }

    fn physical_id(&self, device: DeviceId) -> Result<PhysicalId> {
        let id = device.0 as i32;
        let physical = output(|physical| match self.api.acl.aclrtGetPhyDevIdByUserDevId {
            Some(_) => call!(self.acl.?aclrtGetPhyDevIdByUserDevId(id, physical)),
            // Despite its name, this one takes the user's id too.
            None => call!(self.acl.?aclrtGetPhyDevIdByLogicDevId(id, physical)),
        })?;
        Ok(PhysicalId(physical as u32))
    }

    fn open_device(&self, device: DeviceId) -> Result<DeviceInfo> {
        let physical_id = self.physical_id(device)?;
        call!(self.acl.aclrtSetDevice(device.0 as i32))?;
        let context = handle(|context| call!(self.acl.aclrtGetCurrentContext(context)))?;
        // SAFETY: it gives null or a static string.
        let soc_name = unsafe { text((self.api.acl.aclrtGetSocName)()) }
            .unwrap_or_else(|| "unnamed chip".into());
        let soc = Soc::from_name(&soc_name);
        let mut devices = self.devices.lock();
        let opens = devices.get(&device).map_or(0, |open| open.opens) + 1;
        devices.insert(device, OpenDevice { opens, context, soc, physical_id });
        drop(devices);
        // The boot id identifies the server: its containers share it, as they share the driver.
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let attribute =
            |name| output(|value| call!(self.acl.?aclrtGetDeviceInfo(device.0, name, value)));
        let server =
            attribute(abi::POD_SERVER_ID).ok().filter(|&server| server != abi::NO_POD_SERVER);
        // Only an A3 can map another server's memory.
        let pod = match server.filter(|_| soc == Some(Soc::A3)) {
            Some(_) => Some(Pod {
                id: attribute(abi::POD_ID)? as u64,
                device: attribute(abi::POD_DEVICE_ID)? as u32,
            }),
            None => None,
        };
        let machine = aicpu_shared::launch::hash(&boot).wrapping_add(server.unwrap_or(0) as u64);
        Ok(DeviceInfo {
            soc_name,
            physical_id,
            machine,
            pod,
            figures: None,
            mesh_is_pcie: false,
            switch_offset: 0,
        })
    }

    fn close_device(&self, device: DeviceId) -> Result {
        let is_last = self.devices.lock().get_mut(&device).is_some_and(|open| {
            open.opens = open.opens.saturating_sub(1);
            open.opens == 0
        });
        if is_last && self.hccp.get(device).is_ok() {
            self.bind(device)?;
            self.hccp.close(device);
        }
        call!(self.acl.aclrtResetDevice(device.0 as i32))
    }

    fn process_id(&self, device: DeviceId) -> Result<ProcessId> {
        output(|id| call!(self.on(device).acl.aclrtDeviceGetBareTgid(id)))
            .map(|id| ProcessId(id as u32))
    }

    fn link(&self, device: DeviceId, PhysicalId(peer): PhysicalId) -> Result<LinkType> {
        let OpenDevice { soc, physical_id: PhysicalId(own), .. } = self.bind(device)?;
        let kind = output(|kind| {
            call!(self.rt.rtGetPairPhyDevicesInfo(own, peer, abi::PAIR_TOPOLOGY, kind))
        })?;
        let link = abi::LINKS.into_iter().find_map(|(known, link)| (known == kind).then_some(link));
        // Only over PCIe is an A5 known to reach a peer's memory and notifies by mapping.
        if soc == Some(Soc::A5) && link != Some(LinkType::Pcie) {
            return Ok(LinkType::Ub);
        }
        let why = format!(
            "physical device {peer} is reachable only over RoCE, which needs the hosted transport"
        );
        link.ok_or_else(|| unsupported("rtGetPairPhyDevicesInfo", why))
    }

    fn master_id(&self, device: DeviceId, PhysicalId(of): PhysicalId) -> Result<u32> {
        let (module, query) = (abi::SYSTEM_MODULE, abi::MASTER_ID);
        output(|id| call!(self.on(device).rt.rtGetPhyDeviceInfo(of, module, query, id)))
            .map(|id| id as u32)
    }

    fn set_peer_access(&self, device: DeviceId, peer: PhysicalId, enabled: bool) -> Result {
        self.bind(device)?;
        if enabled {
            call!(self.rt.rtEnableP2P(device.0, peer.0, 0))
        } else {
            call!(self.rt.rtDisableP2P(device.0, peer.0))
        }
    }

    fn peer_access_ready(&self, device: DeviceId, peer: PhysicalId) -> Result<bool> {
        Ok(output(|status| call!(self.on(device).rt.rtGetP2PStatus(device.0, peer.0, status)))?
            == 1)
    }

    fn allocate(&self, device: DeviceId, bytes: u64) -> Result<u64> {
        handle(|address| {
            call!(self.on(device).acl.aclrtMalloc(address, bytes as usize, abi::PREFER_HUGE_PAGES))
        })
    }

    fn free(&self, device: DeviceId, address: u64) -> Result {
        call!(self.on(device).acl.aclrtFree(address as _))
    }

    fn upload(&self, device: DeviceId, address: u64, bytes: &[u8]) -> Result {
        let (to, from, len) = (address as _, bytes.as_ptr().cast(), bytes.len());
        self.relaxed(device, || {
            call!(self.acl.aclrtMemcpy(to, len, from, len, abi::HOST_TO_DEVICE))
        })
    }

    fn download(&self, device: DeviceId, address: u64, bytes: &mut [u8]) -> Result {
        let (to, from, len) = (bytes.as_mut_ptr().cast(), address as _, bytes.len());
        self.relaxed(device, || {
            call!(self.acl.aclrtMemcpy(to, len, from, len, abi::DEVICE_TO_HOST))
        })
    }

    fn map_for_peer(
        &self,
        device: DeviceId,
        address: u64,
        bytes: u64,
        accessor: DeviceId,
    ) -> Result {
        call!(self.on(device).acl.?aclrtMemP2PMap(address as _, bytes as usize, accessor.0 as i32, 0))
    }

    fn export_memory(&self, device: DeviceId, address: u64, bytes: u64) -> Result<MemoryKey> {
        self.bind(device)?;
        let PointerAttributes { page_size, .. } =
            output(|found| call!(self.acl.aclrtPointerGetAttributes(address as _, found)))?;
        let offset = address.checked_rem(page_size.into()).unwrap_or(0);
        let (start, len) = ((address - offset) as Handle, (offset + bytes) as usize);
        let key = new_key(|key| {
            call!(self.acl.aclrtIpcMemGetExportKey(start, len, key, abi::KEY_BYTES, 0))
        });
        Ok(MemoryKey { key: key?, offset })
    }

    fn allow_memory(&self, device: DeviceId, key: &str, importer: Importer) -> Result {
        self.bind(device)?;
        let (key, ProcessId(process)) = (c_key(key)?, importer.process);
        match remote_importer(&importer) {
            Some(list) => call!(self.acl.?aclrtIpcMemImportPidInterServer(key.as_ptr(), &list, 1)),
            None => call!(self.acl.aclrtIpcMemSetImportPid(key.as_ptr(), &mut (process as i32), 1)),
        }
    }

    fn import_memory(&self, device: DeviceId, key: &str) -> Result<u64> {
        self.bind(device)?;
        let key = c_key(key)?;
        handle(|address| call!(self.acl.aclrtIpcMemImportByKey(address, key.as_ptr(), 0)))
    }

    fn close_memory(&self, device: DeviceId, key: &str) -> Result {
        self.bind(device)?;
        let key = c_key(key)?;
        call!(self.acl.aclrtIpcMemClose(key.as_ptr()))
    }

    fn create_stream(&self, device: DeviceId, side: Side) -> Result<StreamHandle> {
        let flags = if side == Side::Device { abi::STREAM_DEVICE_ONLY } else { 0 };
        handle(|stream| call!(self.on(device).acl.aclrtCreateStreamWithConfig(stream, 0, flags)))
            .map(StreamHandle)
    }

    fn destroy_stream(&self, device: DeviceId, stream: StreamHandle) -> Result {
        call!(self.on(device).acl.aclrtDestroyStreamForce(stream.0 as _))
    }

    fn queue_ids(&self, device: DeviceId, stream: StreamHandle) -> Result<QueueIds> {
        self.bind(device)?;
        let stream = stream.0 as Handle;
        let mut ids = QueueIds {
            stream: output(|id| call!(self.acl.aclrtStreamGetId(stream, id)))? as u32,
            ..QueueIds::default()
        };
        call!(self.rt.rtStreamGetSqid(stream, &mut ids.sq))?;
        call!(self.rt.rtStreamGetCqid(stream, &mut ids.cq, &mut ids.logical_cq))?;
        Ok(ids)
    }

    fn enqueue(&self, device: DeviceId, stream: StreamHandle, task: StreamTask) -> Result {
        self.bind(device)?;
        let stream = stream.0 as Handle;
        match task {
            StreamTask::Copy { destination, source, bytes, reduce: None } => {
                let (to, from, len) = (destination as _, source as _, bytes as usize);
                call!(self.acl.aclrtMemcpyAsync(to, len, from, len, abi::DEVICE_TO_DEVICE, stream))
            }
            StreamTask::Copy { destination, source, bytes, reduce: Some(opcode) } => {
                // The `count` argument of this call is in bytes.
                let (kind, dtype) = abi::reduce_arguments(opcode);
                let (to, from) = (destination as _, source as _);
                call!(self.acl.aclrtReduceAsync(to, from, bytes, kind, dtype, stream, null_mut()))
            }
            StreamTask::Record(notify) => call!(self.acl.aclrtRecordNotify(notify.0 as _, stream)),
            StreamTask::Wait(notify, timeout) => {
                call!(self.acl.aclrtWaitAndResetNotify(notify.0 as _, stream, timeout.to_wire()))
            }
            StreamTask::RecordEvent(event) => {
                call!(self.acl.aclrtRecordEvent(event.0 as _, stream))
            }
            StreamTask::WaitEvent(event) => {
                call!(self.acl.aclrtStreamWaitEvent(stream, event.0 as _))
            }
            StreamTask::Launch { function, block, limit } => {
                let (entry, start, len) = (function.0 as _, block.as_ptr().cast(), block.len());
                let args = output(|args| call!(self.acl.aclrtKernelArgsInit(entry, args)))?;
                output(|piece| call!(self.acl.aclrtKernelArgsAppend(args, start, len, piece)))?;
                call!(self.acl.aclrtKernelArgsFinalize(args))?;
                let seconds = limit.to_wire().min(u16::MAX.into());
                let limit = Attribute { id: Attribute::TIMEOUT_SECONDS, value: [seconds, 0, 0, 0] };
                let (config, reserved) = (&Attributes { first: &limit, count: 1 }, null_mut());
                call!(
                    self.acl.aclrtLaunchKernelWithConfig(entry, 1, stream, config, args, reserved)
                )
            }
        }
    }

    fn synchronize(
        &self,
        device: DeviceId,
        stream: StreamHandle,
        limit: Option<Duration>,
    ) -> Result<bool> {
        self.wait_for_stream(device, stream, limit)
    }

    fn query_stream(&self, device: DeviceId, stream: StreamHandle) -> Result<bool> {
        output(|busy| call!(self.on(device).acl.aclrtStreamQuery(stream.0 as _, busy)))
            .map(|busy| busy == 0)
    }

    fn abort_stream(&self, device: DeviceId, stream: StreamHandle) -> Result {
        call!(self.on(device).acl.aclrtStreamAbort(stream.0 as _))
    }

    fn stop_stream(&self, device: DeviceId, stream: StreamHandle) -> Result {
        call!(self.on(device).acl.aclrtStreamStop(stream.0 as _))
    }

    fn capture_of(&self, device: DeviceId, stream: StreamHandle) -> Result<Option<Capture>> {
        self.find_capture(device, stream)
    }

    fn add_to_capture(&self, device: DeviceId, stream: StreamHandle, graph: GraphHandle) -> Result {
        graphs::with_model(
            graph,
            |model| call!(self.on(device).rt.?rtStreamAddToModel(stream.0 as _, model)),
        )
    }

    fn graph_status(&self, _: DeviceId, graph: GraphHandle) -> Result<bool> {
        Ok(graphs::exists(graph))
    }

    fn abort_graph(&self, device: DeviceId, graph: GraphHandle) -> Result {
        graphs::with_model(graph, |model| call!(self.on(device).acl.?aclmdlRIAbort(model)))
    }

    fn create_event(&self, device: DeviceId) -> Result<EventHandle> {
        handle(|event| {
            call!(self.on(device).acl.aclrtCreateEventExWithFlag(event, abi::EVENT_FOR_ORDERING))
        })
        .map(EventHandle)
    }

    fn create_timing_event(&self, device: DeviceId) -> Result<EventHandle> {
        let flags = abi::EVENT_FOR_ORDERING | abi::EVENT_FOR_TIMING;
        handle(|event| call!(self.on(device).acl.aclrtCreateEventExWithFlag(event, flags)))
            .map(EventHandle)
    }

    fn elapsed(&self, device: DeviceId, start: EventHandle, end: EventHandle) -> Result<Duration> {
        let millis = output(|millis| {
            call!(self.on(device).acl.aclrtEventElapsedTime(millis, start.0 as _, end.0 as _))
        })?;
        Duration::try_from_secs_f64(f64::from(millis) / 1e3)
            .map_err(|error| refused("aclrtEventElapsedTime", error))
    }

    fn synchronize_event(
        &self,
        device: DeviceId,
        event: EventHandle,
        limit: Duration,
    ) -> Result<bool> {
        self.wait_for_event(device, event, limit)
    }

    fn destroy_event(&self, device: DeviceId, event: EventHandle) -> Result {
        call!(self.on(device).acl.aclrtDestroyEvent(event.0 as _))
    }

    fn create_notify(&self, device: DeviceId, side: Side) -> Result<NotifyHandle> {
        handle(|notify| call!(self.on(device).acl.aclrtCreateNotify(notify, notify_flag(side))))
            .map(NotifyHandle)
    }

    fn destroy_notify(&self, device: DeviceId, notify: NotifyHandle) -> Result {
        let unmapped = self.unmap_notify(device, notify);
        call!(self.on(device).acl.aclrtDestroyNotify(notify.0 as _)).and(unmapped)
    }

    fn notify_id(&self, device: DeviceId, notify: NotifyHandle) -> Result<u32> {
        output(|id| call!(self.on(device).acl.aclrtGetNotifyId(notify.0 as _, id)))
    }

    fn export_notify(&self, device: DeviceId, notify: NotifyHandle) -> Result<String> {
        new_key(|key| {
            call!(self.on(device).acl.aclrtNotifyGetExportKey(
                notify.0 as _,
                key,
                abi::KEY_BYTES,
                0
            ))
        })
    }

    fn allow_notify(&self, device: DeviceId, notify: NotifyHandle, importer: Importer) -> Result {
        self.bind(device)?;
        let (notify, ProcessId(process)) = (notify.0 as Handle, importer.process);
        match remote_importer(&importer) {
            Some(list) => call!(self.acl.?aclrtNotifySetImportPidInterServer(notify, &list, 1)),
            None => call!(self.acl.aclrtNotifySetImportPid(notify, &mut (process as i32), 1)),
        }
    }

    fn import_notify(&self, device: DeviceId, key: &str, side: Side) -> Result<NotifyHandle> {
        self.bind(device)?;
        let key = c_key(key)?;
        handle(|notify| {
            call!(self.acl.aclrtNotifyImportByKey(notify, key.as_ptr(), notify_flag(side)))
        })
        .map(NotifyHandle)
    }

    fn notify_location(&self, device: DeviceId, notify: NotifyHandle) -> Result<NotifyLocation> {
        let NotifyInfo { owner, ts_id, flag, .. } =
            output(|info| call!(self.on(device).rt.rtNotifyGetPhyInfoExt(notify.0 as _, info)))?;
        Ok(NotifyLocation { owner: PhysicalId(owner), ts_id, flag })
    }

    fn notify_address(&self, device: DeviceId, notify: NotifyHandle) -> Result<u64> {
        output(|address| call!(self.on(device).rt.rtGetNotifyAddress(notify.0 as _, address)))
    }

    fn reset_notifies(&self, device: DeviceId, notifies: &[NotifyHandle]) -> Result {
        let mut handles = Vec::from_iter(notifies.iter().map(|notify| notify.0 as Handle));
        call!(self.on(device).acl.aclrtNotifyBatchReset(handles.as_mut_ptr(), handles.len()))
    }

    fn create_count_notify(&self, device: DeviceId) -> Result<(CountNotifyHandle, u32)> {
        self.bind(device)?;
        let notify = handle(|notify| call!(self.acl.?aclrtCntNotifyCreate(notify, 0)))?;
        let id = output(|id| call!(self.acl.?aclrtCntNotifyGetId(notify as _, id)))?;
        Ok((CountNotifyHandle(notify), id))
    }

    fn destroy_count_notify(&self, device: DeviceId, notify: CountNotifyHandle) -> Result {
        call!(self.on(device).acl.?aclrtCntNotifyDestroy(notify.0 as _))
    }

    fn set_kernel_watchdog(&self, device: DeviceId, seconds: u32) -> Result {
        call!(self.on(device).acl.aclrtSetOpExecuteTimeOut(seconds))
    }

    fn device_build(&self, kernel: &Kernel) -> crate::Result<Kernel> {
        self.builds.find(kernel)
    }

    /// In mode 0, CANN reads only the description. The device finds the library among its installed
    /// packages.
    fn load_binary(&self, device: DeviceId, image: KernelImage) -> Result<BinaryHandle> {
        self.bind(device)?;
        let mode = Attribute { id: Attribute::CPU_KERNEL_MODE, value: [self.mode as u32, 0, 0, 0] };
        let options = Attributes { first: &mode, count: 1 };
        if self.mode == LoadMode::Memory {
            let (bytes, count) = (image.bytes.as_ptr().cast(), image.bytes.len());
            return handle(
                |binary| call!(self.acl.?aclrtBinaryLoadFromData(bytes, count, &options, binary)),
            )
            .map(BinaryHandle);
        }
        let (folder, path) = describe(image, self.mode).map_err(|error| {
            let reason = format!("cannot write the kernel's description: {error}");
            refused("aclrtBinaryLoadFromFile", reason)
        })?;
        let binary = handle(|binary| {
            call!(self.acl.aclrtBinaryLoadFromFile(path.as_ptr(), &options, binary))
        })?;
        self.binaries.lock().insert(binary, folder);
        Ok(BinaryHandle(binary))
    }

    fn unload_binary(&self, device: DeviceId, binary: BinaryHandle) -> Result {
        self.bind(device)?;
        let _description = self.binaries.lock().remove(&binary.0);
        call!(self.acl.aclrtBinaryUnLoad(binary.0 as _))
    }

    fn function(
        &self,
        device: DeviceId,
        binary: BinaryHandle,
        name: &str,
    ) -> Result<FunctionHandle> {
        self.bind(device)?;
        let name = CString::new(name).map_err(|error| refused("aclrtBinaryGetFunction", error))?;
        let (binary, name) = (binary.0 as Handle, name.as_ptr());
        handle(|function| match self.mode {
            LoadMode::Memory => call!(self.acl.?aclrtRegisterCpuFunc(binary, name, name, function)),
            _ => call!(self.acl.aclrtBinaryGetFunction(binary, name, function)),
        })
        .map(FunctionHandle)
    }
}

/// Writes a library's description to a temporary folder, and returns the folder and the file's
/// path. In mode 1, CANN takes the library from the same folder.
fn describe(image: KernelImage, mode: LoadMode) -> std::io::Result<(tempfile::TempDir, CString)> {
    let folder = tempfile::Builder::new().prefix("aicpu-").tempdir()?;
    let library = folder.path().join(image.file_name);
    if mode == LoadMode::File {
        std::fs::write(&library, image.bytes)?;
    }
    let path = library.with_extension("json");
    std::fs::write(&path, package::description(image, mode))?;
    Ok((folder, CString::new(path.as_os_str().as_bytes())?))
}
