/* The virtual NPU's profiler. It measures nothing on a device, and only keeps what the host's libraries report to it.
 * Link with -lmsprofiler. */
#ifndef AICPU_ACL_PROF_H
#define AICPU_ACL_PROF_H

#include "acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Either of the first two asks for every task of a host thread. The third asks only for task loaders' workers. */
#define ACL_PROF_TASK_TIME 0x0002ull
#define ACL_PROF_HCCL_TRACE 0x0020ull
#define ACL_PROF_TASK_TIME_L0 0x0800ull
/* These, and the metrics, have no effect. */
#define ACL_PROF_ACL_API 0x0001ull
#define ACL_PROF_AICORE_METRICS 0x0004ull
#define ACL_PROF_AICPU 0x0008ull
#define ACL_PROF_L2CACHE 0x0010ull
#define ACL_PROF_MSPROFTX 0x0080ull
#define ACL_PROF_RUNTIME_API 0x0100ull

typedef enum { ACL_AICORE_ARITHMETIC_UTILIZATION, ACL_AICORE_PIPE_UTILIZATION, ACL_AICORE_NONE = 0xFF } aclprofAicoreMetrics;
typedef struct aclprofAicoreEvents aclprofAicoreEvents;
typedef struct aclprofConfig aclprofConfig;

/* `folder` has `length` bytes. aclprofFinalize writes the reports to aicpu-profile.json there. */
aclError aclprofInit(const char *folder, size_t length);
aclError aclprofFinalize(void);
/* Only `switches` has an effect, and it applies to every device of the process. */
aclprofConfig *aclprofCreateConfig(uint32_t *devices, uint32_t count, aclprofAicoreMetrics metrics,
                                   const aclprofAicoreEvents *events, uint64_t switches);
aclError aclprofDestroyConfig(const aclprofConfig *config);
aclError aclprofStart(const aclprofConfig *config);
aclError aclprofStop(const aclprofConfig *config);

#ifdef __cplusplus
}
#endif
#endif
