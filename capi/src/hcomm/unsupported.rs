//! Resources without a communicator, and all of the CCU.

use super::out_of_scope;
use crate::hccl::{status, unsupported_hccl};

unsupported_hccl! { "hcomm":
    HcommChannelConfigCreate HcommChannelConfigDestroy HcommChannelConfigSetInt HcommChannelCreate
    HcommChannelCreateWithConfig HcommChannelDestroy HcommChannelGetStatus HcommEndpointCheckFeature
    HcommEndpointCreate HcommEndpointDestroy HcommEndpointGetDescNum HcommEndpointGetDescs
    HcommEndpointGetListenPort HcommMemAlloc HcommMemExport HcommMemFree HcommMemImport HcommMemReg
    HcommMemUnimport HcommMemUnreg HcommThreadResGetInfo
}

macro_rules! ccu {
    ($result:expr; $($name:ident)*) => {$(
        #[unsafe(export_name = concat!("aicpu_hcomm_", stringify!($name)))]
        #[allow(non_snake_case)]
        extern "C" fn $name() -> usize {
            status(stringify!($name), || Err(out_of_scope("the CCU")));
            $result
        }
    )*};
}

// `CCU_E_NOT_SUPPORT` has the value of HCCL's. The vendor's C++ classes call those without `Hc`.
ccu! { crate::hccl::Code::NotSupport as usize;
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

// These give a pointer or nothing.
ccu! { 0;
    _CcuDoWhileStackPopForWhile _CcuDoWhileStackPush _CcuIfStackMarkBodyDone _CcuIfStackPopForElse
    _CcuIfStackPush
}
