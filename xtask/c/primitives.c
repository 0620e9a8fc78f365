/* HCCL's primitives as stubs that only count their calls. */
#include <stdint.h>

static uint64_t calls;

#define UNCOUNTED(name) int32_t Hcomm##name(void) { return 0; }
#define COUNTED(name) int32_t Hcomm##name##OnThread(void) { calls++; return 0; }

UNCOUNTED(AcquireComm) UNCOUNTED(ReleaseComm) UNCOUNTED(BatchModeStart) UNCOUNTED(BatchModeEnd)
COUNTED(LocalCopy) COUNTED(LocalReduce) COUNTED(ThreadNotifyRecord) COUNTED(ThreadNotifyWait)
COUNTED(ChannelNotifyRecord) COUNTED(ChannelNotifyWait) COUNTED(ChannelFence)
COUNTED(Write) COUNTED(Read) COUNTED(WriteReduce) COUNTED(ReadReduce)

uint64_t primitive_calls(void) { return calls; }
