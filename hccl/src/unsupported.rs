//! Stubs for the rest of the vendor's public HCCL and HCOMM headers, so that programs link. Each
//! reports that it is not supported.

use crate::ffi::{Code, Failure};

const NOT_SUPPORT: usize = Code::NotSupport as usize;

fn not_implemented() -> Failure {
    Code::NotSupport.because("aicpu does not support this function")
}

/// Exports functions of `$library` that report `$failure` and return `$result`.
macro_rules! unsupported {
    ($library:literal, $failure:expr, $result:expr; $($name:ident)*) => {$(
        #[unsafe(export_name = concat!("aicpu_", $library, "_", stringify!($name)))]
        extern "C" fn $name() -> usize {
            $failure.report(stringify!($name));
            $result
        }
    )*};
}

// The argument blocks of MC2 operators.
unsupported! { "hccl", not_implemented(), NOT_SUPPORT;
    HcclCreateOpResCtx HcclKfcAllocOpArgs HcclKfcFreeOpArgs HcclKfcOpArgsSetAlgConfig
    HcclKfcOpArgsSetCommEngine HcclKfcOpArgsSetCount HcclKfcOpArgsSetDstDataType
    HcclKfcOpArgsSetReduceType HcclKfcOpArgsSetSrcDataType
}

// These include zero-copy ranges, symmetric windows, teams, NIC switching, and the resources that
// need no communicator. Some of the `Hcomm*` primitives here work in kernels, but not on the host.
unsupported! { "hcomm", not_implemented(), NOT_SUPPORT;
    HcclChannelAcquireWithConfig HcclChannelConfigCreate HcclChannelConfigDestroy
    HcclChannelConfigSetInt HcclChannelConfigSetStr HcclChannelDestroy HcclChannelQuery
    HcclCommActivateCommMemory HcclCommDeactivateCommMemory HcclCommSetMemoryRange
    HcclCommSymWinDeregister HcclCommSymWinRegister HcclCommUnsetMemoryRange
    HcclCommWorkingDevNicSet HcclDevMemAcquire HcclGetHcclBufferCleared HcclGetRemoteIpcHcclBuf
    HcclSubTeamCreate HcclSymWinGetPeerPointer HcclTaskRegister HcclTaskUnRegister
    HcclTeamChannelsCreate HcclTeamDestroy HcclTeamWindowDeregister HcclTeamWindowRegister
    HcclWorldTeamCreate HcommAclrtNotifyRecordOnThread HcommAclrtNotifyWaitOnThread
    HcommAicpuTsTaskCacheClear HcommAicpuTsTaskCacheEnd HcommAicpuTsTaskCacheExecute
    HcommAicpuTsTaskCacheLookup HcommAicpuTsTaskCacheStart HcommBatchTransferOnThread
    HcommChannelConfigCreate HcommChannelConfigDestroy HcommChannelConfigSetInt HcommChannelCreate
    HcommChannelCreateWithConfig HcommChannelDestroy HcommChannelDrainOnThread HcommChannelFence
    HcommChannelGetStatus HcommChannelNotifyRecord HcommChannelNotifyWait
    HcommChannelNotifyWaitOnThreadWithDefaultTimeout HcommEndpointCheckFeature HcommEndpointCreate
    HcommEndpointDestroy HcommEndpointGetDescNum HcommEndpointGetDescs HcommEndpointGetListenPort
    HcommFenceOnThread HcommMemAlloc HcommMemExport HcommMemFree HcommMemImport HcommMemReg
    HcommMemUnimport HcommMemUnreg HcommReadNbi HcommReadNbiOnThread HcommThreadAlloc
    HcommThreadAllocWithConfig HcommThreadFree HcommThreadJoin HcommThreadResAcquireTimeOut
    HcommWriteNbi HcommWriteNbiOnThread HcommWriteReduceWithNotifyOnThread HcommWriteWithNotifyNbi
    HcommWriteWithNotifyNbiOnThread HcommWriteWithNotifyOnThread
}

// Graph mode.
unsupported! { "hcomm", not_implemented(), NOT_SUPPORT;
    HcomGetCommHandleByGroup
}

// The CCU. `CCU_E_NOT_SUPPORT` has the same value as `HCCL_E_NOT_SUPPORT`. The vendor's C++ classes
// call the functions whose names do not begin with `Hc`.
unsupported! { "hcomm", Failure::aicpu_only("the CCU"), NOT_SUPPORT;
    CcuAddressAddAddrToAddr CcuAddressAddAssignVar CcuAddressAddImmToAddr CcuAddressAddVarToAddr
    CcuAddressAlloc CcuAddressAssignAddr CcuAddressAssignImm CcuAddressAssignVar CcuBlockBufferAlloc
    CcuBlockEventAlloc CcuBlockVariableAlloc CcuBufferAlloc CcuDoWhileBegin CcuDoWhileEnd
    CcuDoWhileEndVar CcuEventAlloc CcuEventGetByIndex CcuEventRecord CcuEventWait CcuFlushPendingIfs
    CcuFuncBlockBegin CcuFuncBlockEnd CcuFuncBlockLookup CcuFuncCall CcuFuncDefineInArg CcuIfBegin
    CcuIfBeginVar CcuIfElse CcuIfEnd CcuLoadArg CcuLoadVar CcuLoadVarFromVarAddr CcuLocalAddrAlloc
    CcuLocalBufferReduce CcuLocalCopyBufferToMem CcuLocalCopyMemToBuffer CcuLocalCopyMemToMem
    CcuLocalMemReduce CcuLocalNotifyRecord CcuLocalNotifyWait CcuLoopCreate CcuLoopGroupAddLoop
    CcuLoopGroupAddLoopCfg CcuLoopGroupAddLoopFromVar CcuLoopGroupAddLoopFromVarV2
    CcuLoopGroupCreate CcuLoopGroupCreateCfg CcuLoopGroupCreateFromVar CcuLoopGroupCreateFromVarV2
    CcuNotifyRecord CcuNotifyWait CcuReadMemToBuffer CcuReadMemToMem CcuReadMemToMemReduce
    CcuRemoteAddrAlloc CcuStoreVar CcuStoreVarToVarAddr CcuVariableAddImmToVar
    CcuVariableAddVarToVar CcuVariableAlloc CcuVariableAndVarToVar CcuVariableAssignImm
    CcuVariableAssignVar CcuVariableCreateByChannel CcuVariableGetByIndex CcuVariableMulImmToVar
    CcuVariableMulVarToVar CcuVariableNotVar CcuVariableOrVarToVar CcuVariableShlVarToVar
    CcuVariableShrVarToVar CcuVariableSubImmToVar CcuVariableSubVarToVar CcuVariableXorVarToVar
    CcuWhileBegin CcuWhileBeginVar CcuWhileEnd CcuWriteBufferToMem CcuWriteMemToMem
    CcuWriteMemToMemReduce CcuWriteVariableWithNotify HcclCommAssignCcuIns
    HcclCommQueryAssignedCcuIns HcclCommQueryCcuIns HcommCcuEventAlloc HcommCcuEventGetAddr
    HcommCcuGetMemToken HcommCcuGetTaskArgsNum HcommCcuInsCreate HcommCcuInsCreateDefault
    HcommCcuInsDestroy HcommCcuInsQueryResDesc HcommCcuInsResDescCreate HcommCcuInsResDescDestroy
    HcommCcuInsResDescQueryDieId HcommCcuInsResDescQueryNum HcommCcuInsResDescSetNum
    HcommCcuKernelLaunch HcommCcuKernelQueryResReq HcommCcuKernelRegister HcommCcuKernelRegisterEnd
    HcommCcuKernelRegisterStart HcommCcuQueryRemainResDesc HcommCcuVariableAlloc
    HcommCcuVariableGetAddr _CcuLoopBodyEnter _CcuLoopBodyExit
}

// These return a pointer or nothing.
unsupported! { "hcomm", Failure::aicpu_only("the CCU"), 0;
    _CcuDoWhileStackPopForWhile _CcuDoWhileStackPush _CcuIfStackMarkBodyDone _CcuIfStackPopForElse
    _CcuIfStackPush
}
