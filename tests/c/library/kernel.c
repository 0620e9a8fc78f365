/* The kernel of a custom Send and Recv, which uses the task cache and the profiler as HCCL's own kernels do. */
#include "message.h"

int32_t HcommAicpuTsTaskCacheLookup(const char *tag, bool *is_hit);
int32_t HcommAicpuTsTaskCacheStart(const char *tag, void **addresses, uint64_t *sizes, uint64_t count);
int32_t HcommAicpuTsTaskCacheEnd(const char *tag);
int32_t HcommProfilingReportKernelStartTask(ThreadHandle thread, const char *comm);

#define TRY(call) do { int32_t status = (call); if (status) return (unsigned)status; } while (0)

unsigned move_message(const HcclP2pKernelParam *launch) {
    const ThreadHandle thread = launch->sendRecvThread;
    Message message;
    bool is_hit = true;
    memcpy(&message, launch->opParams, sizeof message);
    TRY(HcommProfilingReportKernelStartTask(thread, "any"));
    TRY(HcommAicpuTsTaskCacheLookup("message", &is_hit));
    if (is_hit) return 100;
    TRY(HcommAicpuTsTaskCacheStart("message", NULL, NULL, 0));
    if (message.sends) {
        TRY(HcommWriteWithNotifyOnThread(thread, message.channel, message.staging, message.buffer, message.bytes, 7));
    } else {
        if (HcommChannelNotifyWaitOnThread(thread, message.channel, 8, 60) != HCCL_E_PARA) return 101;
        TRY(HcommChannelNotifyWaitOnThread(thread, message.channel, 7, 60));
        TRY(HcommLocalCopyOnThread(thread, message.buffer, message.staging, message.bytes));
    }
    return (unsigned)HcommAicpuTsTaskCacheEnd("message");
}
