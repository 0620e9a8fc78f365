//! Has a C compiler compare the definitions with the headers that programs are built against.

use std::io::Write;
use std::mem::offset_of;
use std::process::{self, Stdio};

use aicpu_host::runtime::code;

use super::*;

/// Pairs each C expression with the value that it must have.
macro_rules! facts {
    ($($c:literal == $rust:expr,)*) => { [$(($c, $rust as i64)),*] };
}

#[test]
fn sizes_offsets_and_constants_are_those_of_the_headers() {
    let kind = |op| REDUCE_KINDS.iter().find(|known| known.1 == op).unwrap().0;
    let data_type = |data_type| REDUCED_TYPES.iter().find(|known| known.1 == data_type).unwrap().0;
    let facts = facts! {
        "ACL_MEMCPY_HOST_TO_DEVICE" == HOST_TO_DEVICE,
        "ACL_MEMCPY_DEVICE_TO_HOST" == DEVICE_TO_HOST,
        "ACL_MEMCPY_DEVICE_TO_DEVICE" == DEVICE_TO_DEVICE,
        "ACL_STREAM_DEVICE_USE_ONLY" == STREAM_DEVICE_ONLY,
        "ACL_EVENT_TIME_LINE" == EVENT_FOR_TIMING,
        "ACL_NOTIFY_DEVICE_USE_ONLY" == NOTIFY_DEVICE_ONLY,
        "ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE" == LOAD_CPU_KERNEL_MODE,
        "sizeof(aclrtBinaryLoadOption)" == size_of::<LoadOption>(),
        "offsetof(aclrtBinaryLoadOption, value.cpuKernelMode)" == offset_of!(LoadOption, cpu_kernel_mode),
        "sizeof(aclrtBinaryLoadOptions)" == size_of::<List<LoadOption>>(),
        "offsetof(aclrtBinaryLoadOptions, numOpt)" == offset_of!(List<LoadOption>, len),
        "ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT" == LAUNCH_TIMEOUT,
        "sizeof(aclrtLaunchKernelAttr)" == size_of::<LaunchAttribute>(),
        "offsetof(aclrtLaunchKernelAttr, value.timeout)" == offset_of!(LaunchAttribute, timeout_seconds),
        "sizeof(aclrtLaunchKernelCfg)" == size_of::<List<LaunchAttribute>>(),
        "offsetof(aclrtLaunchKernelCfg, numAttrs)" == offset_of!(List<LaunchAttribute>, len),
        "ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM" == kind(EngineOp::Sum),
        "ACL_RT_MEMCPY_SDMA_AUTOMATIC_MAX" == kind(EngineOp::Max),
        "ACL_RT_MEMCPY_SDMA_AUTOMATIC_MIN" == kind(EngineOp::Min),
        "ACL_FLOAT" == data_type(DataType::F32),
        "ACL_FLOAT16" == data_type(DataType::F16),
        "ACL_INT8" == data_type(DataType::I8),
        "ACL_INT32" == data_type(DataType::I32),
        "ACL_INT16" == data_type(DataType::I16),
        "ACL_BF16" == data_type(DataType::Bf16),
        "ACL_PROF_TASK_TIME" == PROFILE_TASK_TIME,
        "ACL_PROF_HCCL_TRACE" == PROFILE_HCCL_TRACE,
        "ACL_PROF_TASK_TIME_L0" == PROFILE_TASK_TIME_L0,
        // Both sides of the libraries share the status codes.
        "ACL_ERROR_REPEAT_INITIALIZE" == code::ALREADY_INITIALISED,
        "ACL_ERROR_RT_PARAM_INVALID" == code::BAD_PARAMETER,
        "ACL_ERROR_RT_INVALID_DEVICEID" == code::BAD_DEVICE,
        "ACL_ERROR_RT_CONTEXT_NULL" == code::NO_CONTEXT,
        "ACL_ERROR_RT_STREAM_CONTEXT" == code::WRONG_CONTEXT,
        "ACL_ERROR_RT_INVALID_HANDLE" == code::BAD_HANDLE,
        "ACL_ERROR_RT_WAIT_TIMEOUT" == code::WAIT_TIMED_OUT,
        "ACL_ERROR_RT_STREAM_ABORT" == code::STREAM_ABORTED,
        "ACL_ERROR_RT_FEATURE_NOT_SUPPORT" == code::UNSUPPORTED,
        "ACL_ERROR_RT_MEMORY_ALLOCATION" == code::OUT_OF_MEMORY,
        "ACL_ERROR_RT_NO_STREAM_RESOURCE" == code::OUT_OF_STREAMS,
        "ACL_ERROR_RT_NO_NOTIFY_RESOURCE" == code::OUT_OF_NOTIFIES,
        "ACL_ERROR_RT_INTERNAL_ERROR" == code::INTERNAL,
        "ACL_ERROR_RT_TS_ERROR" == code::TASK_FAILED,
        "ACL_ERROR_RT_AICPU_TIMEOUT" == code::KERNEL_TIMED_OUT,
        "ACL_ERROR_RT_AICPU_EXCEPTION" == code::KERNEL_FAILED,
        "ACL_ERROR_RT_STREAM_SYNC_TIMEOUT" == code::SYNCHRONIZE_TIMED_OUT,
        "ACL_ERROR_RT_EVENT_SYNC_TIMEOUT" == code::EVENT_TIMED_OUT,
    };
    let checks = facts.map(|(c, value)| format!("_Static_assert({c} == {value}, \"{c}\");\n"));
    let source = format!("#include <acl/acl.h>\n#include <acl/acl_prof.h>\n{}", checks.concat());
    let mut compiler = process::Command::new("cc")
        .args([
            "-fsyntax-only",
            "-xc",
            "-",
            concat!("-I", env!("CARGO_MANIFEST_DIR"), "/src/include"),
        ])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Our headers lack these types, so the numbers come from compiling the vendor's for CANN 9.1.
#[test]
fn the_other_types_have_the_vendors_layout() {
    assert_eq!((size_of::<ServerPid>(), offset_of!(ServerPid, pids)), (24, 8));
    assert_eq!((size_of::<PointerAttributes>(), offset_of!(PointerAttributes, page_size)), (28, 8));
    assert_eq!((size_of::<NotifyPhyInfo>(), offset_of!(NotifyPhyInfo, flag)), (32, 16));
    assert_eq!((size_of::<Command>(), offset_of!(Command, kind)), (5424, 280));
    assert_eq!((size_of::<Api>(), offset_of!(Api, item_id)), (40, 32));
    assert_eq!((size_of::<AdditionalInfo>(), offset_of!(AdditionalInfo, data)), (256, 24));
    assert_eq!(size_of::<MultiThread>(), 104);
    let offsets = [
        offset_of!(HcclInfo, notify_id),
        offset_of!(HcclInfo, source),
        offset_of!(HcclInfo, op_type),
    ];
    assert_eq!((size_of::<HcclInfo>(), offsets), (120, [48, 72, 96]));
}
