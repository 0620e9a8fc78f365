//! Stubs for the rest of the runtime's public functions, so that programs link. Each reports that
//! it is not supported.

use aicpu_host::runtime::code;

use crate::ffi::{failure, report, run_call};

const UNSUPPORTED: &str = "the virtual NPU does not support this function";

/// Exports functions that report themselves and return `$result`.
macro_rules! unsupported {
    ($type:ty = $result:expr; $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $type {
            run_call(stringify!($name), || Err(failure(code::UNSUPPORTED, UNSUPPORTED)));
            $result
        }
    )*};
}

unsupported! { i32 = code::UNSUPPORTED;
    aclDestroyDataBuffer aclFinalizeCallbackRegister aclFinalizeCallbackUnRegister
    aclFinalizeReference aclGetCannAttributeList
    aclInitCallbackRegister aclInitCallbackUnRegister aclUpdateDataBuffer aclmdlFinalizeDump
    aclmdlInitDump aclmdlRIAddCondTask aclmdlRIBindStream aclmdlRIBuildBegin
    aclmdlRIBuildEnd aclmdlRICaptureTaskGrpBegin
    aclmdlRICaptureTaskGrpEnd aclmdlRICaptureTaskUpdateBegin aclmdlRICaptureTaskUpdateEnd
    aclmdlRICaptureToModelRIBegin aclmdlRICondHandleCreate
    aclmdlRICondHandleGetCondPtr aclmdlRIDebugJsonPrint aclmdlRIDebugPrint
    aclmdlRIEndTask
    aclmdlRIGetId aclmdlRIGetName aclmdlRIGetStreams
    aclmdlRIGetTasksByStream aclmdlRIKernelTaskGetAttribute aclmdlRISetName aclmdlRITaskDisable
    aclmdlRITaskGetParams aclmdlRITaskGetSeqId aclmdlRITaskGetType aclmdlRITaskSetParams
    aclmdlRIUnbindStream aclmdlRIUpdate aclmdlSetDump aclprofDestroySubscribeConfig
    aclprofGetOpDescSize aclprofGetOpName aclprofGetOpNameLen aclprofGetOpNum aclprofGetOpType
    aclprofGetOpTypeLen aclprofGetStepTimestamp aclprofMark aclprofMarkEx aclprofModelSubscribe
    aclprofModelUnSubscribe aclprofPop aclprofPush aclprofRangePop aclprofRangePushEx
    aclprofRangeStart aclprofRangeStop aclprofSetConfig aclprofSetStampTraceMessage
    aclrtActiveStream aclrtAllocBuf aclrtAllocatorDestroyDesc aclrtAllocatorGetByStream
    aclrtAllocatorRegister aclrtAllocatorSetAllocAdviseFuncToDesc aclrtAllocatorSetAllocFuncToDesc
    aclrtAllocatorSetFreeFuncToDesc aclrtAllocatorSetGetAddrFromBlockFuncToDesc
    aclrtAllocatorSetObjToDesc aclrtAllocatorUnregister aclrtAppendBufChain aclrtBinaryGetDevAddress
    aclrtBinaryGetFunctionByEntry aclrtBinaryGetGlobal aclrtBinaryLoad
    aclrtBinarySetExceptionCallback aclrtCacheLastTaskExtendInfo aclrtCacheLastTaskOpInfo
    aclrtCheckArchCompatibility aclrtCheckMemType aclrtCmoAsync aclrtCmoAsyncWithBarrier
    aclrtCmoAsyncWithDesc aclrtCmoGetDescSize aclrtCmoSetDesc aclrtCmoWaitBarrier
    aclrtCntNotifyRecord aclrtCntNotifyReset aclrtCntNotifyWaitWithTimeout aclrtCopyBufRef
    aclrtCreateLabel aclrtCreateLabelList aclrtCreateStreamV2 aclrtCtxGetCurrentDefaultStream
    aclrtCtxGetFloatOverflowAddr aclrtCtxGetSysParamOpt aclrtDestroyBinary
    aclrtDestroyGroupInfo aclrtDestroyLabel aclrtDestroyLabelList aclrtDestroyStreamConfigHandle
    aclrtDeviceCanAccessPeer aclrtDeviceDisablePeerAccess aclrtDeviceEnablePeerAccess
    aclrtDeviceGetByPCIBusId aclrtDeviceGetHostAtomicCapabilities aclrtDeviceGetLimit
    aclrtDeviceGetP2PAtomicCapabilities aclrtDeviceGetPCIBusId aclrtDeviceGetStreamPriorityRange
    aclrtDeviceL2CacheFlush aclrtDevicePeerAccessStatus aclrtDeviceSetLimit
    aclrtDeviceTaskAbort aclrtEventGetTimestamp aclrtExceptionInfoCallbackRegister
    aclrtExceptionInfoCallbackUnregister aclrtFreeBuf aclrtFreeHostWithDevSync aclrtFreePhysical
    aclrtFreeWithDevSync aclrtFunctionGetAvailDynUbufPerBlock aclrtFunctionGetBinary
    aclrtFunctionGetParamCount aclrtFunctionGetParamInfo aclrtGetAllGroupInfo
    aclrtGetArgsFromExceptionInfo aclrtGetBufChainNum aclrtGetBufData aclrtGetBufDataLen
    aclrtGetBufFromChain aclrtGetBufUserData aclrtGetDeviceCapability aclrtGetDeviceResLimit
    aclrtGetDeviceUtilizationRate aclrtGetDevicesTopo aclrtGetErrorVerbose aclrtGetEventAvailNum
    aclrtGetEventId aclrtGetFloatOverflowStatus aclrtGetFuncBySymbol
    aclrtGetFuncHandleFromExceptionInfo aclrtGetFunctionAddr aclrtGetFunctionAttribute
    aclrtGetFunctionName aclrtGetFunctionSize aclrtGetGroupCount aclrtGetGroupInfoDetail
    aclrtGetHardwareSyncAddr aclrtGetLastError aclrtGetLogicDevIdByPhyDevId
    aclrtGetLogicDevIdByUserDevId aclrtGetMemUceInfo aclrtGetMemUsageInfo aclrtGetMemcpyDescSize
    aclrtGetOpExecuteTimeout aclrtGetOpTimeOutInterval aclrtGetOverflowStatus
    aclrtGetPhyDevIdByLogicDevId
    aclrtGetStreamAttribute aclrtGetStreamAvailableNum aclrtGetStreamOverflowSwitch
    aclrtGetStreamResLimit aclrtGetSymbolAddress aclrtGetSymbolSize
    aclrtGetThreadLastTaskId aclrtGetUserDevIdByLogicDevId aclrtGetUserDevIdByPhyDevId
    aclrtGetVersion aclrtHostGetDevicePointer aclrtHostMemMapCapabilities aclrtHostRegister
    aclrtHostRegisterV2 aclrtHostUnregister aclrtIpcGetEventHandle aclrtIpcMemSetAttr
    aclrtIpcOpenEventHandle aclrtKernelArgsAppendPlaceHolder aclrtKernelArgsGetHandleMemSize
    aclrtKernelArgsGetMemSize aclrtKernelArgsGetPlaceHolderBuffer aclrtKernelArgsInitByUserMem
    aclrtKernelArgsParaUpdate aclrtLaunchCallback aclrtLaunchHostFunc aclrtLaunchKernel
    aclrtLaunchKernelV2 aclrtLaunchKernelWithArgsArray aclrtLaunchKernelWithHostArgs
    aclrtLaunchSIMTKernelWithArgsArray aclrtLaunchSIMTKernelWithHostArgs aclrtMallocCached
    aclrtMallocForTaskScheduler aclrtMallocHostWithCfg aclrtMallocPhysical aclrtMallocWithCfg
    aclrtMapMem aclrtMemAllocManaged aclrtMemExportToShareableHandle
    aclrtMemExportToShareableHandleV2 aclrtMemFlush aclrtMemGetAccess aclrtMemGetAddressRange
    aclrtMemGetAllocationGranularity aclrtMemGetAllocationPropertiesFromHandle
    aclrtMemImportFromShareableHandle aclrtMemImportFromShareableHandleV2 aclrtMemInvalidate
    aclrtMemManagedAdvise aclrtMemManagedGetAttr aclrtMemManagedGetAttrs
    aclrtMemManagedPrefetchAsync aclrtMemManagedPrefetchBatchAsync aclrtMemMapNoAccess
    aclrtMemMapSelectedLink aclrtMemMapSetLink aclrtMemPoolCreate aclrtMemPoolDestroy
    aclrtMemPoolFreeAsync aclrtMemPoolGetAttr aclrtMemPoolMallocAsync aclrtMemPoolSetAttr
    aclrtMemPoolTrimTo aclrtMemRetainAllocationHandle aclrtMemSetAccess
    aclrtMemSetPidToShareableHandle aclrtMemSetPidToShareableHandleV2 aclrtMemUceRepair
    aclrtMemcpy2d aclrtMemcpy2dAsync aclrtMemcpyAsyncWithCondition aclrtMemcpyAsyncWithDesc
    aclrtMemcpyAsyncWithOffset aclrtMemcpyBatch aclrtMemcpyBatchAsync aclrtMemcpyBatchAsyncV2
    aclrtMemcpyBatchV2 aclrtMemcpyFromSymbol aclrtMemcpyFromSymbolAsync aclrtMemcpyToSymbol
    aclrtMemcpyToSymbolAsync aclrtMemsetD32 aclrtMemsetD32Async aclrtNpuClearFloatOverFlowStatus
    aclrtNpuGetFloatOverFlowStatus aclrtPersistentTaskClean
    aclrtProcessHostFunc aclrtProcessReport aclrtProfTrace aclrtQueryDeviceStatus aclrtQueryEvent
    aclrtQueryEventWaitStatus aclrtRandomNumAsync aclrtRecordEventWithFlag
    aclrtRegDeviceStateCallback aclrtReleaseMemAddress aclrtRepairError
    aclrtReserveMemAddressNoUCMemory aclrtResetDeviceForce
    aclrtResetDeviceResLimit aclrtResetFloatOverflowStatus aclrtResetOverflowStatus
    aclrtResetStreamResLimit aclrtSetBufDataLen aclrtSetBufUserData aclrtSetDeviceResLimit
    aclrtSetDeviceTaskAbortCallback aclrtSetExceptionInfoCallback aclrtSetGroup aclrtSetLabel
    aclrtSetMemcpyDesc aclrtSetOpExecuteTimeOutWithMs
    aclrtSetStreamAttribute aclrtSetStreamConfigOpt
    aclrtSetStreamOverflowSwitch aclrtSetStreamResLimit aclrtSetTsDevice
    aclrtSnapShotCallbackRegister aclrtSnapShotCallbackUnregister aclrtSnapShotProcessBackup
    aclrtSnapShotProcessLock aclrtSnapShotProcessRestore aclrtSnapShotProcessUnlock
    aclrtStreamGetFlags aclrtStreamGetPriority aclrtStreamWaitEventWithFlag
    aclrtStreamWaitEventWithTimeout aclrtSubscribeHostFunc aclrtSubscribeReport
    aclrtSwitchLabelByIndex aclrtSwitchStream aclrtTaskUpdateAsync
    aclrtUnSubscribeHostFunc aclrtUnSubscribeReport aclrtUnmapMem aclrtUnuseStreamResInCurrentThread
    aclrtUseStreamResInCurrentThread aclrtValueWait aclrtValueWrite rtGetTaskIdAndStreamID
}

// `torch_npu` links these.
unsupported! { i32 = code::UNSUPPORTED;
    MsprofReportCompactInfo rtDevBinaryRegister rtFunctionRegister rtGetC2cCtrlAddr rtKernelLaunch
}

// These return a pointer, a number or nothing.
unsupported! { usize = 0;
    aclCreateDataBuffer aclDataTypeSize aclGetDataBufferAddr aclGetDataBufferSize
    aclGetDataBufferSizeV2 aclprofCreateStamp aclprofCreateStepInfo aclprofCreateSubscribeConfig
    aclprofDestroyStamp aclprofDestroyStepInfo aclprofGetModelId aclprofGetOpAttriValue
    aclprofGetOpDuration aclprofGetOpEnd aclprofGetOpFlag aclprofGetOpStart aclprofStr2Id
    aclrtAllocatorCreateDesc aclrtCreateBinary aclrtCreateGroupInfo aclrtCreateStreamConfigHandle
    aclrtGetDeviceIdFromExceptionInfo aclrtGetErrorCodeFromExceptionInfo
    aclrtGetStreamIdFromExceptionInfo aclrtGetTaskIdFromExceptionInfo
    aclrtGetThreadIdFromExceptionInfo
}

/// `torch_npu` calls this to see whether its allocator can have expandable segments. It does without
/// them only if no other status has been stored.
#[unsafe(no_mangle)]
extern "C" fn aclrtReserveMemAddress() -> i32 {
    report("aclrtReserveMemAddress", UNSUPPORTED);
    code::UNSUPPORTED
}
