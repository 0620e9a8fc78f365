/* Queues the same tasks three times, and profiles only the second time. */
#include "rig.h"

#include <acl/acl_prof.h>
#include <hccl/hccl_res.h>
#include <hccl/hcomm_primitives.h>

static void queue_tasks(ThreadHandle thread) {
    OK(HcommThreadNotifyRecordOnThread(thread, thread, 0));
    OK(HcommThreadNotifyWaitOnThread(thread, 0, 60));
}

static void run(Rank me) {
    ThreadHandle thread;
    uint32_t device = 0;
    aclprofConfig *config = aclprofCreateConfig(&device, 1, ACL_AICORE_NONE, NULL, ACL_PROF_TASK_TIME);
    OK(HcclThreadAcquireWithStream(me.comm, COMM_ENGINE_CPU_TS, me.stream, 1, &thread));
    EXPECT(ACL_ERROR_RT_PARAM_INVALID, aclprofStart(config));
    OK(aclprofInit("profile", strlen("profile")));

    queue_tasks(thread);
    OK(aclprofStart(config));
    EXPECT(ACL_ERROR_RT_PARAM_INVALID, aclprofStart(config));
    queue_tasks(thread);
    OK(aclprofStop(config));
    queue_tasks(thread);

    EXPECT(ACL_ERROR_RT_PARAM_INVALID, aclprofStop(config));
    OK(aclprofDestroyConfig(config));
    OK(aclprofFinalize());
}

int main(void) {
    OK(aclInit(NULL));
    OK(aclrtSetOpExecuteTimeOut(5));
    run_ranks(1, NULL, run);
    return aclFinalize();
}
