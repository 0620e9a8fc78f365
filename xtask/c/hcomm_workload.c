/* batch1024 as a C kernel writes it, through the entry points of libccl_kernel. */
#include <stdint.h>

int32_t HcommBatchModeStart(const char *tag);
int32_t HcommBatchModeEnd(const char *tag);
int32_t HcommLocalCopyOnThread(uint64_t thread, void *destination, const void *source, uint64_t bytes);
int32_t HcommThreadNotifyRecordOnThread(uint64_t thread, uint64_t target, uint32_t index);
int32_t HcommThreadNotifyWaitOnThread(uint64_t thread, uint32_t index, uint32_t seconds);

uint32_t hcomm_workload(uint32_t iterations, uint64_t thread, void *source, void *destination) {
    while (iterations--) {
        if (HcommBatchModeStart("cost")) return 1;
        for (int turn = 0; turn < 341; turn++) {
            if (HcommThreadNotifyWaitOnThread(thread, 1, 1836)) return 1;
            if (HcommLocalCopyOnThread(thread, destination, source, 1024)) return 1;
            if (HcommThreadNotifyRecordOnThread(thread, thread, 1)) return 1;
        }
        if (HcommThreadNotifyWaitOnThread(thread, 1, 1836) || HcommBatchModeEnd("cost")) return 1;
    }
    return 0;
}
