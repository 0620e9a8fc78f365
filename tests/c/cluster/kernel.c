#include "gather.h"

unsigned Gather(void *arguments) {
    struct Call *call = arguments;
    /* If the host's function of this name were called, it would give HCCL_E_NOT_FOUND. */
    HcclDfxOpInfo info = {.opType = HCCL_CMD_ALLGATHER};
    TRY(HcclDfxRegOpInfoByCommId("no such name", &info) != HCCL_E_PTR);
    TRY(HcclDfxRegOpInfoByCommId(call->name, &info));

    TRY(HcommBatchModeStart("gather"));
    TRY(HcommThreadNotifyWaitOnThread(call->thread, 0, call->timeout));
    TRY(gather(call));
    TRY(HcommThreadNotifyRecordOnThread(call->thread, call->host, 0));
    return HcommBatchModeEnd("gather");
}
