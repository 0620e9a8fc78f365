//! Zero-copy ranges, symmetric windows, teams, NIC switching and MC2 argument blocks.

use super::unsupported_hccl;

unsupported_hccl! { "hcomm":
    HcclAicpuKernelLaunch HcclCommActivateCommMemory HcclCommDeactivateCommMemory
    HcclCommRegCommStateCallback HcclCommSetMemoryRange HcclCommSymWinDeregister HcclCommSymWinGet
    HcclCommSymWinRegister HcclCommUnsetMemoryRange HcclCommWorkingDevNicSet HcclConfigGetInfo
    HcclSubTeamCreate HcclSymWinGetPeerPointer HcclTeamChannelsCreate HcclTeamDestroy
    HcclTeamWindowDeregister HcclTeamWindowRegister HcclWorldTeamCreate
}

unsupported_hccl! { "hccl":
    HcclCreateOpResCtx HcclKfcAllocOpArgs HcclKfcFreeOpArgs HcclKfcOpArgsSetAlgConfig
    HcclKfcOpArgsSetCommEngine HcclKfcOpArgsSetCount HcclKfcOpArgsSetDstDataType
    HcclKfcOpArgsSetReduceType HcclKfcOpArgsSetSrcDataType
}
