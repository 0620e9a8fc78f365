//! The profiler: the calls with which a program controls it, and those with which libraries report.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use aicpu_host::runtime::Result;
use aicpu_host::runtime::profiler::{Operands, Report};

use super::export::export;
use crate::abi::{self, AdditionalInfo, Api, CommandHandler, HcclInfo, MultiThread};
use crate::ffi::{c_slice, ensure, invalid};
use crate::state::{machine, profiler};

/// An `aclprofConfig`.
struct Config {
    switches: u64,
}

fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| invalid("a pointer is null"))
}

fn decode_api(api: &Api) -> Result<Report> {
    let known = api.magic_and_level == abi::HCCL_REPORT
        && [abi::API_ON_MASTER, abi::API_ON_SLAVE].contains(&api.kind);
    ensure!(known, "the virtual NPU's profiler takes only HCCL's reports of tasks");
    let (name, master) = (profiler::name_of(api.item_id)?, api.kind == abi::API_ON_MASTER);
    Ok(Report::Queued { name, master, begin: api.begin_time, end: api.end_time })
}

/// Checks that a report says that it carries a `T`.
fn check_size<T>(AdditionalInfo { kind, data_len, .. }: &AdditionalInfo) -> Result {
    ensure!(
        *data_len as usize == size_of::<T>(),
        "a report of type {kind} cannot have {data_len} bytes"
    );
    Ok(())
}

fn decode_info(info: &AdditionalInfo) -> Result<Report> {
    let time = info.time_stamp;
    match (info.magic_and_level, info.kind) {
        (abi::HCCL_REPORT, abi::MULTI_THREAD) => {
            check_size::<MultiThread>(info)?;
            // SAFETY: the report says that it has this member, and any bytes are valid for it.
            let MultiThread { count, thread_ids } = unsafe { info.data.threads };
            let ids = thread_ids
                .get(..count as usize)
                .ok_or_else(|| invalid("the report has too many threads"))?;
            Ok(Report::Workers { time, ids: ids.into() })
        }
        (abi::HCCL_REPORT, abi::HCCL_INFO) => {
            check_size::<HcclInfo>(info)?;
            // SAFETY: as above.
            let task @ HcclInfo { notify_id, source, destination, data_size: bytes, .. } =
                unsafe { info.data.task };
            let reduction = (task.op_type != u32::MAX).then_some((task.data_type, task.op_type));
            let operands = Operands { notify_id, source, destination, bytes, reduction };
            let name = profiler::name_of(task.item_id)?;
            Ok(Report::Task { name, time, rank: task.local_rank, ranks: task.rank_size, operands })
        }
        _ => Err(invalid(
            "the virtual NPU's profiler takes only HCCL's reports of tasks and threads",
        )),
    }
}

export! {
    fn aclprofInit(folder: *const u8, length: usize) with _ => {
        let folder = c_slice(folder, length)?.split(|&byte| byte == 0).next().unwrap_or_default();
        profiler::initialise(OsStr::from_bytes(folder).as_ref())
    };
    fn aclprofFinalize() with runtime => profiler::finalise(runtime);
    fn aclprofDestroyConfig(config: Option<Box<Config>>) => required(config).map(drop);
    fn aclprofStart(config: Option<&Config>) with runtime => profiler::start(runtime, required(config)?.switches);
    fn aclprofStop(config: Option<&Config>) with runtime => required(config).and_then(|_| profiler::stop(runtime));

    fn MsprofRegisterCallback(_module: u32, handler: Option<CommandHandler>) => required(handler).map(|handler| profiler::subscribe(handler));
    fn MsprofReportApi(_transient: u32, api: Option<&Api>) with runtime => {
        let api = required(api)?;
        runtime.profiler().report(api.thread_id, decode_api(api)?)
    };
    fn MsprofReportAdditionalInfo(_transient: u32, info: *const AdditionalInfo, bytes: u32) with runtime => {
        ensure!(bytes as usize == size_of::<AdditionalInfo>(), "a report cannot have {bytes} bytes");
        let info = required(info.as_ref())?;
        runtime.profiler().report(info.thread_id, decode_info(info)?)
    };
}

#[unsafe(no_mangle)]
extern "C" fn aclprofCreateConfig(
    _devices: *const u32,
    _count: u32,
    _metrics: u32,
    _events: *const u8,
    switches: u64,
) -> Box<Config> {
    Box::new(Config { switches })
}

#[unsafe(no_mangle)]
extern "C" fn MsprofSysCycleTime() -> u64 {
    machine::runtime().map_or(0, |runtime| runtime.profiler().now())
}

/// # Safety
/// `name` is null, or points to `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn MsprofGetHashId(name: *const u8, length: usize) -> u64 {
    // SAFETY: the caller guarantees it.
    unsafe { c_slice(name, length) }.map_or(u64::MAX, profiler::hash_of)
}
