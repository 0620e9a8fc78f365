#include <stdio.h>

#include "operator.h"

const char *side(void) { return "kernel"; }

static void try_bad_arguments(const struct Call *call) {
    const struct Resources *own = call->resources;
    EXPECT_REFUSALS(own, own->main, call->stale, call->input);
    EXPECT(HCCL_E_PTR, HcommAcquireComm("no such name"));
    EXPECT(HCCL_E_PTR, HcommAcquireComm(NULL));
    EXPECT(HCCL_E_PARA, HcommReleaseComm(call->name));
    EXPECT(HCCL_E_PARA, HcommLocalCopyOnThread(call->host, call->output, call->input, 4));
    /* If the record were queued, the handshakes that follow would be out of step. */
    HcommBatchTransferDesc steps[2] = {{HCOMM_TRANSFER_TYPE_NOTIFY_RECORD, {0}, {.notifyRecord = {DONE}}}, {.transType = 7}};
    EXPECT(HCCL_E_PARA, HcommBatchTransferOnThread(own->main, own->next, steps, 2));
    EXPECT(HCCL_E_PARA, HcommBatchTransferOnThread(own->main, own->next, steps, 0));
    EXPECT(HCCL_E_PTR, HcommBatchTransferOnThread(own->main, own->next, NULL, 1));
    printf("drain %d\n", HcommChannelDrainOnThread(own->main, own->next));
}

unsigned AddPrevious(void *arguments) {
    if ((uintptr_t)arguments % _Alignof(struct Call)) return 1;
    const struct Call *call = arguments;
    const struct Resources *own = call->resources;
    if (call->acquire) TRY(HcommAcquireComm(call->name));
    if (call->batch) TRY(HcommBatchModeStart("add"));
    TRY(HcommSetNotifyWaitTimeOut(60.5f));
    TRY(HcommThreadNotifyWaitOnThreadWithDefaultTimeout(own->main, 0));
    if (call->way == RETURN_EARLY) return 1;
    if (call->way == BAD_ARGUMENTS) try_bad_arguments(call);

    /* The main thread's wait is queued before the record that ends it, however many tasks lie between. */
    TRY(HcommThreadNotifyRecordOnThread(own->main, own->helper, 0));
    TRY(HcommThreadNotifyWaitOnThread(own->main, 1, 0));
    TRY(HcommThreadNotifyWaitOnThread(own->helper, 0, 0));
    for (uint64_t done = 0; done < call->count; done += call->slice) {
        const uint64_t left = call->count - done, count = left < call->slice ? left : call->slice;
        TRY(add_slice(own, own->helper, call->way, call->input + done, call->output + done, count, call->timeout));
    }
    TRY(HcommThreadNotifyRecordOnThread(own->helper, own->main, 1));
    if (!call->batch) TRY(HcommThreadJoin(own->main, 60));

    TRY(HcommThreadNotifyRecordOnThread(own->main, call->host, 0));
    if (call->batch) TRY(HcommBatchModeEnd("add"));
    return call->acquire && call->way != FORGET_RELEASE ? HcommReleaseComm(call->name) : 0;
}
