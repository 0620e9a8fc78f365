#include "broadcast.h"

static HcclResult move_half(const Call *call, int half) {
    const ThreadHandle thread = call->threads[half];
    const uint64_t offset = half * (call->bytes / 2), bytes = half ? call->bytes - offset : call->bytes / 2;
    if (call->rank != call->root) {
        const ChannelHandle root = call->channels[call->root][half];
        TRY(HcommChannelNotifyWaitOnThread(thread, root, READY - half, 60));
        TRY(HcommReadOnThread(thread, root, call->buffer + offset, call->roots_staging[half] + offset, bytes));
        return (HcclResult)HcommChannelNotifyRecordOnThread(thread, root, DONE + half);
    }
    TRY(HcommLocalCopyOnThread(thread, call->staging + offset, call->buffer + offset, bytes));
    for (uint32_t peer = 0; peer < call->ranks; peer++)
        if (peer != call->rank) TRY(HcommChannelNotifyRecordOnThread(thread, call->channels[peer][half], READY - half));
    for (uint32_t peer = 0; peer < call->ranks; peer++)
        if (peer != call->rank) TRY(HcommChannelNotifyWaitOnThread(thread, call->channels[peer][half], DONE + half, 60));
    return HCCL_SUCCESS;
}

static unsigned descend(uint64_t depth) {
    volatile char frame[1024] = {1};
    return depth ? descend(depth - 1) + frame[depth % sizeof frame] : 0;
}

EXPORT unsigned HcclAICPUKernel(const Call *call) {
    const char *fault = call->rank == 1 ? call->fault : "";
    if (!strcmp(fault, "abort")) abort();
    if (!strcmp(fault, "null")) return *(volatile unsigned *)(uintptr_t)call->root;
    if (!strcmp(fault, "exit")) exit(0);
    if (!strcmp(fault, "recursion")) return descend(UINT64_MAX);
    if (!strcmp(fault, "return")) return 7;
    if (!device_has("HcommReadOnThread") || device_has("HcommNoSuchThing") || !is_only_rank(call->rank) || first_rank != call->rank) return 100;

    char tag[sizeof call->tag];
    TRY(strcpy_s(tag, sizeof tag, call->tag));
    TRY(set_timeout(60));
    TRY(HcommBatchModeStart(tag));
    TRY(HcommThreadNotifyWaitOnThreadWithDefaultTimeout(call->threads[0], 0));
    TRY(HcommThreadNotifyRecordOnThread(call->threads[0], call->threads[1], 0));
    TRY(HcommThreadNotifyWaitOnThreadWithDefaultTimeout(call->threads[1], 0));
    TRY(move_half(call, 0));
    TRY(move_half(call, 1));
    TRY(HcommThreadNotifyRecordOnThread(call->threads[1], call->threads[0], 1));
    TRY(HcommThreadNotifyWaitOnThreadWithDefaultTimeout(call->threads[0], 1));
    TRY(HcommThreadNotifyRecordOnThread(call->threads[0], call->host, 0));
    return HcommBatchModeEnd(tag);
}
