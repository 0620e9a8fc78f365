/* Compute tasks: host code that stands in for a kernel on the AI cores. Only the virtual NPU has them. */
#ifndef AICPU_COMPUTE_H
#define AICPU_COMPUTE_H

#include <stddef.h>
#include <stdint.h>

#include "acl/acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What a task's code reaches the device through. It is valid until that code returns. */
typedef struct aicpuCore aicpuCore;

/* Queues code(core, argument) as a task that findings and traces call `name`. The code runs on another thread when the
 * stream reaches it, and the whole virtual NPU stands still meanwhile. So it must use the device, and wait, only through
 * the calls below. If it returns anything but 0, the stream's next wait fails. */
aclError aicpuLaunchCompute(const char *name, int (*code)(aicpuCore *core, void *argument), void *argument,
                            aclrtStream stream);

/* Each of these fails once the stream's work has been discarded, and the code must then return. */

/* Copy between device memory and the host's. The checker counts them as accesses of the task. */
aclError aicpuCoreRead(aicpuCore *core, void *host, const void *device, size_t bytes);
aclError aicpuCoreWrite(aicpuCore *core, void *device, const void *host, size_t bytes);

/* Read and write a flag or counter of 1, 2, 4 or 8 bytes, which others may access at any time. A load makes visible all
 * that the word's writer did before. */
aclError aicpuCoreLoad(aicpuCore *core, const void *device, size_t bytes, uint64_t *value);
aclError aicpuCoreStore(aicpuCore *core, void *device, size_t bytes, uint64_t value);

/* Only these two let modelled time pass. The first blocks until such a word differs from *value, and loads it there. */
aclError aicpuCoreAwaitChange(aicpuCore *core, const void *device, size_t bytes, uint64_t *value);
aclError aicpuCoreSpend(aicpuCore *core, double microseconds);

#ifdef __cplusplus
}
#endif

#endif
