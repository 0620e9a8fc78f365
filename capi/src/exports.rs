//! The C functions. Handles and device addresses are plain 64-bit values; every other pointer must
//! be null or valid, as in the vendor's reference.

#![allow(non_snake_case)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::time::Duration;

use aicpu_host::f16;
use aicpu_host::runtime::abi::{self, Attribute, Attributes, NotifyInfo};
use aicpu_host::runtime::{
    BinaryHandle, Calls, Clock, CountNotifyHandle, DeviceId, DeviceInfo, EventHandle,
    FunctionHandle, Importer, NotifyHandle, PhysicalId, ProcessId, Result, Side, StreamHandle,
    StreamTask, code,
};
use aicpu_shared::sqe::{EngineOp, Opcode};
use aicpu_shared::{DataType, Timeout};
use parking_lot::Mutex;

use crate::process::{self, CURRENT_DEVICE, give, invalid, refusal, status, text};
use crate::streams::{self, Queue, queue};
use crate::{installed, kernels};

/// A launch without a limit of its own has this one.
const DEFAULT_LAUNCH_SECONDS: u32 = 1091;
/// A context is its device's number, above this.
const CONTEXT_BASE: u64 = 0xC0_0000;
const RUNS_ON_HOST: u32 = 1;
const OVERFLOW_TO_INFINITY: u32 = 1;

/// The ids of the count notifies, which the runtime gives only when it creates one.
static COUNT_NOTIFY_IDS: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The one reused object behind every arguments handle.
    static ARGUMENTS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static SOC_NAME: RefCell<CString> = RefCell::default();
}

/// Exports functions that give a status code. In each body the first name is the runtime, and the
/// second, if there is one, the thread's current device.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) |$runtime:pat_param $(, $device:pat_param)?| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            $crate::process::status(|| {
                let $runtime = &*$crate::process::runtime()?;
                $(let $device = $crate::process::current_device()?;)?
                // SAFETY: the C caller's pointers are null, or valid for the lengths that it states.
                unsafe { $body }
            })
        }
    )*};
}
pub(crate) use export;

fn describe(runtime: &dyn Calls, device: DeviceId) -> Result<DeviceInfo> {
    let info = runtime.open_device(device)?;
    runtime.close_device(device).map(|()| info)
}

fn new_event(runtime: &dyn Calls, device: DeviceId, flags: u32) -> Result<u64> {
    let timed = flags & abi::EVENT_FOR_TIMING != 0;
    Ok(if timed { runtime.create_timing_event(device) } else { runtime.create_event(device) }?.0)
}

fn side(device_use: bool) -> Side {
    if device_use { Side::Device } else { Side::Host }
}

/// A negative number is no limit.
fn limit(millis: i32) -> Option<Duration> {
    u64::try_from(millis).ok().map(Duration::from_millis)
}

fn select(runtime: &dyn Calls, device: u32) -> Result {
    installed::libraries()?;
    runtime.open_device(DeviceId(device)).map(|_| CURRENT_DEVICE.set(Some(DeviceId(device))))
}

fn context_device(runtime: &dyn Calls, context: u64) -> Result<DeviceId> {
    match context.checked_sub(CONTEXT_BASE) {
        Some(device) if device < runtime.device_count()?.into() => Ok(DeviceId(device as u32)),
        _ => Err(refusal(code::NO_CONTEXT, "the handle names no context")),
    }
}

pub fn fits(count: usize, capacity: usize) -> Result {
    if count <= capacity {
        Ok(())
    } else {
        Err(invalid(format!("{count} bytes do not fit in {capacity}")))
    }
}

/// # Safety
/// `first` is null, or the first of `count` items that last for `'a`.
unsafe fn items<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    if first.is_null() {
        return Err(invalid("a pointer is null"));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// # Safety
/// As for [`items`].
unsafe fn attributes(list: Option<&Attributes>) -> Result<&[Attribute]> {
    // SAFETY: the caller's promise.
    list.map_or(Ok(&[]), |list| unsafe { items(list.first, list.count) })
}

export! {
    fn aclrtGetDeviceCount(count: Option<&mut u32>) |runtime| give(count, || runtime.device_count());
    fn aclrtSetDevice(device: u32) |runtime| select(runtime, device);
    fn aclrtGetDevice(id: Option<&mut u32>) |_, device| give(id, || Ok(device.0));
    fn aclrtSynchronizeDevice() |runtime, device| streams::wait_for_device(runtime, device);
    fn aclrtGetRunMode(mode: Option<&mut u32>) |_| give(mode, || Ok(RUNS_ON_HOST));
    fn aclrtGetDeviceSatMode(mode: Option<&mut u32>) |_| give(mode, || Ok(OVERFLOW_TO_INFINITY));
    fn aclrtSetDeviceSatMode(mode: u32) |_| match mode {
        OVERFLOW_TO_INFINITY => Ok(()),
        _ => Err(refusal(code::UNSUPPORTED, "the virtual NPU's floats always overflow to infinity")),
    };
    fn aclrtGetCurrentContext(context: Option<&mut u64>) |_, device| give(context, || Ok(CONTEXT_BASE + u64::from(device.0)));
    fn aclrtSetCurrentContext(context: u64) |runtime| context_device(runtime, context).map(|device| CURRENT_DEVICE.set(Some(device)));
    fn aclrtCreateContext(context: Option<&mut u64>, device: u32) |runtime| give(context, || select(runtime, device).map(|()| CONTEXT_BASE + u64::from(device)));
    fn aclrtDestroyContext(context: u64) |runtime| runtime.close_device(context_device(runtime, context)?);
    fn aclrtGetPhyDevIdByUserDevId(device: u32, id: Option<&mut u32>) |runtime| give(id, || Ok(describe(runtime, DeviceId(device))?.physical_id.0));
    fn rtGetPairPhyDevicesInfo(own: u32, peer: u32, _what: i32, kind: Option<&mut i64>) |runtime, device| give(kind, || {
        if describe(runtime, device)?.physical_id.0 != own {
            return Err(invalid("the virtual NPU gives only the links of the current device"));
        }
        match runtime.link(device, PhysicalId(peer)) {
            Err(error) if error.code == code::UNSUPPORTED => Ok(-1),
            link => link.map(|link| abi::LINKS.iter().find(|(_, known)| *known == link).map_or(-1, |(kind, _)| *kind)),
        }
    });
    fn rtEnableP2P(device: u32, peer: u32, _flags: u32) |runtime| runtime.set_peer_access(DeviceId(device), PhysicalId(peer), true);
    fn rtDisableP2P(device: u32, peer: u32) |runtime| runtime.set_peer_access(DeviceId(device), PhysicalId(peer), false);
    fn rtGetP2PStatus(device: u32, peer: u32, ready: Option<&mut u32>) |runtime| give(ready, || runtime.peer_access_ready(DeviceId(device), PhysicalId(peer)).map(u32::from));

    fn aclrtMemP2PMap(address: u64, bytes: u64, accessor: u32, _flags: u64) |runtime, device| runtime.map_for_peer(device, address, bytes, DeviceId(accessor));

    fn aclrtCreateStream(stream: Option<&mut u64>) |runtime, device| give(stream, || streams::create(runtime, device, Side::Host));
    fn aclrtCreateStreamWithConfig(stream: Option<&mut u64>, _priority: u32, flags: u32) |runtime, device| {
        give(stream, || streams::create(runtime, device, side(flags == abi::STREAM_DEVICE_ONLY)))
    };
    fn aclrtDestroyStream(handle: u64) |runtime, device| {
        let queue = Queue { runtime, device, handle };
        queue.wait(None).and(queue.destroy())
    };
    fn aclrtDestroyStreamForce(handle: u64) |runtime, device| Queue { runtime, device, handle }.destroy();
    fn aclrtSetStreamFailureMode(stream: u64, mode: u64) |runtime, device| match mode {
        0 | 1 => runtime.queue_ids(device, StreamHandle(queue(runtime, device, stream)?.handle)).map(drop),
        _ => Err(invalid(format!("{mode} is no failure mode"))),
    };
    fn aclrtStreamGetId(stream: u64, id: Option<&mut u32>) |runtime, device| give(id, || Ok(runtime.queue_ids(device, StreamHandle(stream))?.stream));
    fn rtStreamGetSqid(stream: u64, id: Option<&mut u32>) |runtime, device| give(id, || Ok(runtime.queue_ids(device, StreamHandle(stream))?.sq));
    fn rtStreamGetCqid(stream: u64, cq: Option<&mut u32>, logical_cq: Option<&mut u32>) |runtime, device| {
        let ids = runtime.queue_ids(device, StreamHandle(stream))?;
        give(cq, || Ok(ids.cq)).and(give(logical_cq, || Ok(ids.logical_cq)))
    };
    fn aclrtSynchronizeStream(stream: u64) |runtime, device| queue(runtime, device, stream)?.wait(None).map(drop);
    fn aclrtStreamQuery(stream: u64, busy: Option<&mut u32>) |runtime, device| give(busy, || Ok((!queue(runtime, device, stream)?.wait(Some(Duration::ZERO))?).into()));
    fn aclrtSynchronizeStreamWithTimeout(stream: u64, millis: i32) |runtime, device| {
        let drained = queue(runtime, device, stream)?.wait(limit(millis))?;
        if drained { Ok(()) } else { Err(refusal(code::SYNCHRONIZE_TIMED_OUT, "the stream still has work")) }
    };
    fn aclrtStreamAbort(stream: u64) |runtime, device| queue(runtime, device, stream)?.abort();
    fn aclrtStreamStop(stream: u64) |runtime, device| runtime.stop_stream(device, StreamHandle(stream));
    fn aclrtReduceAsync(destination: u64, source: u64, bytes: u64, kind: u32, data_type: u32, stream: u64, _reserved: u64) |runtime, device| {
        let mut opcodes = DataType::ALL.iter().flat_map(|&data_type| EngineOp::ALL.map(|op| Opcode::new(data_type, op))).flatten();
        let opcode = opcodes.find(|&opcode| abi::reduce_arguments(opcode) == (kind, data_type)).ok_or_else(|| invalid("no such reduction"))?;
        queue(runtime, device, stream)?.enqueue(StreamTask::Copy { destination, source, bytes, reduce: Some(opcode) })
    };

    fn aclrtCreateEvent(event: Option<&mut u64>) |runtime, device| give(event, || new_event(runtime, device, abi::EVENT_FOR_TIMING));
    fn aclrtCreateEventWithFlag(event: Option<&mut u64>, flags: u32) |runtime, device| give(event, || new_event(runtime, device, flags));
    fn aclrtCreateEventExWithFlag(event: Option<&mut u64>, flags: u32) |runtime, device| give(event, || new_event(runtime, device, flags));
    fn aclrtEventElapsedTime(millis: Option<&mut f32>, start: u64, end: u64) |runtime, device| {
        give(millis, || Ok((runtime.elapsed(device, EventHandle(start), EventHandle(end))?.as_secs_f64() * 1e3) as f32))
    };
    fn aclrtSynchronizeEvent(event: u64) |runtime, device| streams::wait_for_event(runtime, device, event, Duration::MAX).map(drop);
    fn aclrtSynchronizeEventWithTimeout(event: u64, millis: i32) |runtime, device| {
        let reached = streams::wait_for_event(runtime, device, event, limit(millis).unwrap_or(Duration::MAX))?;
        if reached { Ok(()) } else { Err(refusal(code::EVENT_TIMED_OUT, "the event has not been reached")) }
    };
    fn aclrtQueryEventStatus(event: u64, reached: Option<&mut u32>) |runtime, device| {
        give(reached, || streams::wait_for_event(runtime, device, event, Duration::ZERO).map(u32::from))
    };
    // A wait is for the last record before it, so there is nothing to reset but a handle to check.
    fn aclrtResetEvent(event: u64, _stream: u64) |runtime, device| runtime.synchronize_event(device, EventHandle(event), Duration::ZERO).map(drop);
    fn aclrtDestroyEvent(event: u64) |runtime, device| streams::destroy_event(runtime, device, event);
    fn aclrtRecordEvent(event: u64, stream: u64) |runtime, device| queue(runtime, device, stream)?.record(event);
    fn aclrtStreamWaitEvent(stream: u64, event: u64) |runtime, device| queue(runtime, device, stream)?.await_event(event);

    fn aclrtCreateNotify(notify: Option<&mut u64>, flags: u64) |runtime, device| give(notify, || Ok(runtime.create_notify(device, side(flags & abi::NOTIFY_DEVICE_USE != 0))?.0));
    fn aclrtDestroyNotify(notify: u64) |runtime, device| runtime.destroy_notify(device, NotifyHandle(notify));
    fn aclrtGetNotifyId(notify: u64, id: Option<&mut u32>) |runtime, device| give(id, || runtime.notify_id(device, NotifyHandle(notify)));
    fn aclrtRecordNotify(notify: u64, stream: u64) |runtime, device| queue(runtime, device, stream)?.enqueue(StreamTask::Record(NotifyHandle(notify)));
    fn aclrtWaitAndResetNotify(notify: u64, stream: u64, seconds: u32) |runtime, device| {
        queue(runtime, device, stream)?.enqueue(StreamTask::Wait(NotifyHandle(notify), Timeout::from_wire(seconds)))
    };
    fn aclrtNotifyBatchReset(notifies: *const u64, count: usize) |runtime, device| {
        runtime.reset_notifies(device, &Vec::from_iter(items(notifies, count)?.iter().copied().map(NotifyHandle)))
    };
    fn aclrtNotifyGetExportKey(notify: u64, key: *mut u8, capacity: usize, _flags: u64) |runtime, device| {
        fits(abi::KEY_BYTES, if key.is_null() { 0 } else { capacity })?;
        let text = runtime.export_notify(device, NotifyHandle(notify))? + "\0";
        fits(text.len(), capacity).map(|()| key.copy_from(text.as_ptr(), text.len()))
    };
    fn aclrtNotifyImportByKey(notify: Option<&mut u64>, key: *const c_char, flags: u64) |runtime, device| {
        let key = text(key)?;
        give(notify, || Ok(runtime.import_notify(device, key, side(flags & abi::NOTIFY_DEVICE_USE != 0))?.0))
    };
    fn rtNotifyGetPhyInfoExt(notify: u64, info: Option<&mut NotifyInfo>) |runtime, device| give(info, || {
        let (location, id) = (runtime.notify_location(device, NotifyHandle(notify))?, runtime.notify_id(device, NotifyHandle(notify))?);
        Ok(NotifyInfo { owner: location.owner.0, ts_id: location.ts_id, id, flag: location.flag, ..NotifyInfo::default() })
    });
    fn rtGetNotifyAddress(notify: u64, address: Option<&mut u64>) |runtime, device| give(address, || runtime.notify_address(device, NotifyHandle(notify)));
    fn aclrtCntNotifyCreate(notify: Option<&mut u64>, _flags: u64) |runtime, device| give(notify, || {
        let (CountNotifyHandle(handle), id) = runtime.create_count_notify(device)?;
        COUNT_NOTIFY_IDS.lock().insert(handle, id);
        Ok(handle)
    });
    fn aclrtCntNotifyGetId(notify: u64, id: Option<&mut u32>) |_| {
        give(id, || COUNT_NOTIFY_IDS.lock().get(&notify).copied().ok_or_else(|| refusal(code::BAD_HANDLE, "the handle names no count notify")))
    };
    fn aclrtCntNotifyDestroy(notify: u64) |runtime, device| {
        COUNT_NOTIFY_IDS.lock().remove(&notify);
        runtime.destroy_count_notify(device, CountNotifyHandle(notify))
    };

    fn aclrtBinaryLoadFromFile(path: *const c_char, options: Option<&Attributes>, binary: Option<&mut u64>) |runtime, device| {
        let (path, options) = (text(path)?, attributes(options)?);
        give(binary, || Ok(kernels::load_file(runtime, device, path.as_ref(), options)?.0))
    };
    fn aclrtBinaryLoadFromData(bytes: *const u8, count: usize, options: Option<&Attributes>, binary: Option<&mut u64>) |runtime, device| {
        let (bytes, options) = (items(bytes, count)?, attributes(options)?);
        give(binary, || Ok(kernels::load_data(runtime, device, bytes, options)?.0))
    };
    fn aclrtRegisterCpuFunc(binary: u64, symbol: *const c_char, _name: *const c_char, function: Option<&mut u64>) |runtime, device| {
        let symbol = text(symbol)?;
        give(function, || Ok(kernels::register(runtime, device, BinaryHandle(binary), symbol)?.0))
    };
    fn aclrtBinaryUnLoad(binary: u64) |runtime, device| kernels::unload(runtime, device, BinaryHandle(binary));
    fn aclrtBinaryGetFunction(binary: u64, name: *const c_char, function: Option<&mut u64>) |runtime, device| {
        let name = text(name)?;
        give(function, || Ok(kernels::function(runtime, device, BinaryHandle(binary), name)?.0))
    };
    fn aclrtKernelArgsInit(function: u64, arguments: Option<&mut u64>) |_| {
        ARGUMENTS.with_borrow_mut(Vec::clear);
        give(arguments, || Ok(function))
    };
    fn aclrtKernelArgsAppend(arguments: u64, bytes: *const u8, count: usize, piece: Option<&mut u64>) |_| {
        let bytes = items(bytes, count)?;
        ARGUMENTS.with_borrow_mut(|all| all.extend_from_slice(bytes));
        give(piece, || Ok(arguments))
    };
    fn aclrtKernelArgsFinalize(_arguments: u64) |_| fits(ARGUMENTS.with_borrow(Vec::len), aicpu_shared::launch::MAX_BLOCK_BYTES);
    fn aclrtLaunchKernelWithConfig(function: u64, blocks: u32, stream: u64, config: Option<&Attributes>, arguments: u64, _reserved: u64) |runtime, device| {
        if blocks != 1 || arguments != function {
            return Err(invalid("an AICPU kernel runs as one block, with arguments that were made for it"));
        }
        let limit = attributes(config)?.iter().find(|attribute| attribute.id == Attribute::TIMEOUT_SECONDS);
        let limit = Timeout::from_wire(limit.map_or(DEFAULT_LAUNCH_SECONDS, |attribute| attribute.value[0] & 0xFFFF));
        ARGUMENTS.with_borrow(|block| queue(runtime, device, stream)?.enqueue(StreamTask::Launch { function: FunctionHandle(function), block, limit }))
    };
}

#[unsafe(no_mangle)]
extern "C" fn aclInit(_configuration: *const c_char) -> i32 {
    status(|| process::start(None))
}

/// As `aclInit`, with the text of `AICPU_SIM` as an argument.
#[unsafe(no_mangle)]
unsafe extern "C" fn aicpuSimInit(spec: *const c_char) -> i32 {
    // SAFETY: the C caller passes null or a string.
    status(|| process::start(Some(unsafe { text(spec) }?)))
}

#[unsafe(no_mangle)]
extern "C" fn aclFinalize() -> i32 {
    status(|| process::runtime().map(|_| process::stop()))
}

/// Programs also call this after `aclFinalize`, which has closed every device.
#[unsafe(no_mangle)]
extern "C" fn aclrtResetDevice(device: u32) -> i32 {
    status(|| process::runtime().map_or(Ok(()), |runtime| runtime.close_device(DeviceId(device))))
}

#[unsafe(no_mangle)]
extern "C" fn aclGetRecentErrMsg() -> *const c_char {
    process::last_error()
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetSocName() -> *const c_char {
    let name = process::runtime()
        .and_then(|runtime| describe(&*runtime, DeviceId(0)))
        .ok()
        .and_then(|info| CString::new(info.soc_name).ok());
    name.map_or(std::ptr::null(), |name| {
        SOC_NAME.with_borrow_mut(|kept| {
            // An earlier answer must stay valid.
            if *kept != name {
                *kept = name;
            }
            kept.as_ptr()
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclFloat16ToFloat(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32()
}

#[unsafe(no_mangle)]
extern "C" fn aclFloatToFloat16(value: f32) -> u16 {
    f16::from_f32(value).to_bits()
}

/// The clock's hooks, through which a program's threads take part in virtual time.
macro_rules! clock_hooks {
    ($(fn $name:ident($($argument:ident),*) -> $result:ty = |$clock:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: u64),*) -> $result {
            process::runtime().map(|runtime| { let $clock: &dyn Clock = runtime.clock(); $body }).unwrap_or_default()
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

fn neighbour(process: u32) -> Importer {
    Importer { process: ProcessId(process), pod_device: None }
}

/// # Safety
/// As for [`items`], also for the lists that they point to.
unsafe fn far_importers(servers: *const abi::ServerPids, count: usize) -> Result<Vec<Importer>> {
    let mut importers = Vec::new();
    // SAFETY: the caller's promise.
    for server in unsafe { items(servers, count) }? {
        let importer =
            |&id| Importer { process: ProcessId(id), pod_device: Some(server.pod_device) };
        // SAFETY: as above.
        importers.extend(unsafe { items(server.first, server.count) }?.iter().map(importer));
    }
    Ok(importers)
}

// Memory and notifies between processes and servers.
export! {
    fn aclrtGetDeviceInfo(device: u32, attribute: u32, value: Option<&mut i64>) |runtime| give(value, || {
        let DeviceInfo { pod, machine, .. } = describe(runtime, DeviceId(device))?;
        match attribute {
            abi::POD_DEVICE_ID => Ok(pod.map_or(0, |pod| pod.device.into())),
            abi::POD_SERVER_ID => Ok(pod.map_or(abi::NO_POD_SERVER, |pod| machine.wrapping_sub(pod.id) as i64)),
            abi::POD_ID => Ok(pod.map_or(0, |pod| pod.id as i64)),
            _ => Err(refusal(code::UNSUPPORTED, "the virtual NPU has only the attributes of a super-pod")),
        }
    });
    fn aclrtIpcMemImportPidInterServer(key: *const c_char, servers: *const abi::ServerPids, count: usize) |runtime, device| {
        let key = text(key)?;
        far_importers(servers, count)?.into_iter().try_for_each(|importer| runtime.allow_memory(device, key, importer))
    };
    fn aclrtNotifySetImportPidInterServer(notify: u64, servers: *const abi::ServerPids, count: usize) |runtime, device| {
        far_importers(servers, count)?.into_iter().try_for_each(|importer| runtime.allow_notify(device, NotifyHandle(notify), importer))
    };
    fn aclrtDeviceGetBareTgid(id: Option<&mut u32>) |runtime, device| give(id, || Ok(runtime.process_id(device)?.0));
    fn aclrtPointerGetAttributes(_address: u64, attributes: Option<&mut abi::PointerAttributes>) |_, device| {
        give(attributes, || Ok(abi::PointerAttributes { location: [device.0, 1], page_size: 4096, spare: [0; 4] }))
    };
    fn aclrtIpcMemGetExportKey(address: u64, bytes: u64, key: *mut u8, capacity: usize, flags: u64) |runtime, device| {
        fits(abi::KEY_BYTES, if key.is_null() { 0 } else { capacity })?;
        if flags != 0 || !address.is_multiple_of(4096) {
            return Err(invalid("the virtual NPU exports from the start of a page, and always with an allow-list"));
        }
        let text = runtime.export_memory(device, address, bytes)?.key + "\0";
        fits(text.len(), capacity).map(|()| key.copy_from(text.as_ptr(), text.len()))
    };
    fn aclrtIpcMemSetImportPid(key: *const c_char, importers: *const u32, count: usize) |runtime, device| {
        let key = text(key)?;
        items(importers, count)?.iter().try_for_each(|&id| runtime.allow_memory(device, key, neighbour(id)))
    };
    fn aclrtIpcMemImportByKey(address: Option<&mut u64>, key: *const c_char, _flags: u64) |runtime, device| {
        let key = text(key)?;
        give(address, || runtime.import_memory(device, key))
    };
    fn aclrtIpcMemClose(key: *const c_char) |runtime, device| runtime.close_memory(device, text(key)?);
    fn aclrtNotifySetImportPid(notify: u64, importers: *const u32, count: usize) |runtime, device| {
        items(importers, count)?.iter().try_for_each(|&id| runtime.allow_notify(device, NotifyHandle(notify), neighbour(id)))
    };
}
