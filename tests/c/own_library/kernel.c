#include "sums.h"

#define EACH_PEER(peer) for (uint32_t peer = 0; peer < own->ranks; peer++) if (peer != own->rank)

static int record(const struct Context *own, uint32_t notify) {
    EACH_PEER(peer) TRY(HcommChannelNotifyRecordOnThread(own->thread, own->channels[peer], notify));
    return 0;
}

static int await(const struct Context *own, uint32_t notify) {
    EACH_PEER(peer) TRY(HcommChannelNotifyWaitOnThread(own->thread, own->channels[peer], notify, 600));
    return 0;
}

static int add_slice(const struct Call *call, uint64_t first, uint64_t count) {
    const struct Context *own = call->context;
    const uint64_t bytes = count * sizeof(int32_t);
    int32_t *output = call->output + first, *own_block = call->input + own->rank * call->count + first;
    TRY(record(own, READY));
    TRY(await(own, READY));
    EACH_PEER(peer) {
        const bool is_wrong = call->fault == WRONG_BLOCK && own->rank == 0 && peer == 2 && first > 0;
        const int32_t *block = call->input + (is_wrong ? 1 : peer) * call->count + first;
        if (call->fault == STALE_DATA) continue;
        TRY(HcommWriteOnThread(own->thread, own->channels[peer], own->buffers[peer] + own->rank * own->slot, block, bytes));
    }
    TRY(record(own, DONE));
    if (call->fault != RACE) TRY(await(own, DONE));
    if (output != own_block) TRY(HcommLocalCopyOnThread(own->thread, output, own_block, bytes));
    EACH_PEER(peer) {
        const int32_t *slot = own->buffers[own->rank] + peer * own->slot;
        TRY(HcommLocalReduceOnThread(own->thread, output, slot, count, HCOMM_DATA_TYPE_INT32, HCOMM_REDUCE_SUM));
    }
    return call->fault == RACE ? await(own, DONE) : 0;
}

unsigned ScatterSums(void *arguments) {
    const struct Call *call = arguments;
    const struct Context *own = call->context;
    TRY(HcommBatchModeStart("sums"));
    TRY(HcommThreadNotifyWaitOnThread(own->thread, 0, 600));
    for (uint64_t first = 0; first < call->count; first += own->slot) {
        TRY(add_slice(call, first, call->count - first < own->slot ? call->count - first : own->slot));
    }
    TRY(HcommThreadNotifyRecordOnThread(own->thread, call->host, 0));
    return HcommBatchModeEnd("sums");
}
