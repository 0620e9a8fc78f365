/* Calls one primitive as a C kernel does, with its arguments in memory. */
#include <stdint.h>

int32_t HcommLocalCopyOnThread(), HcommLocalReduceOnThread(), HcommChannelFenceOnThread();
int32_t HcommThreadNotifyRecordOnThread(), HcommThreadNotifyWaitOnThread();
int32_t HcommChannelNotifyRecordOnThread(), HcommChannelNotifyWaitOnThread();
int32_t HcommWriteOnThread(), HcommReadOnThread(), HcommWriteReduceOnThread(), HcommReadReduceOnThread();

volatile uint64_t thread, channel, to, from, amount;
volatile uint32_t notify, seconds, type, op;

#define LOOP(call) while (iterations--) if (call) return 1; return 0

/* The kinds are those of `Primitives` in the cost kernel. */
uint32_t primitive_loop(uint32_t kind, uint32_t iterations) {
    switch (kind) {
    case 0: LOOP(HcommLocalCopyOnThread(thread, to, from, amount));
    case 1: LOOP(HcommLocalReduceOnThread(thread, to, from, amount, type, op));
    case 2: LOOP(HcommThreadNotifyRecordOnThread(thread, thread, notify));
    case 3: LOOP(HcommThreadNotifyWaitOnThread(thread, notify, seconds));
    case 4: LOOP(HcommChannelNotifyRecordOnThread(thread, channel, notify));
    case 5: LOOP(HcommChannelNotifyWaitOnThread(thread, channel, notify, seconds));
    case 6: LOOP(HcommWriteOnThread(thread, channel, to, from, amount));
    case 7: LOOP(HcommReadOnThread(thread, channel, to, from, amount));
    case 8: LOOP(HcommWriteReduceOnThread(thread, channel, to, from, amount, type, op));
    case 9: LOOP(HcommReadReduceOnThread(thread, channel, to, from, amount, type, op));
    default: LOOP(HcommChannelFenceOnThread(thread, channel));
    }
}
