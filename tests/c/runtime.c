/* Memory, streams and events, without HCCL. */
#include "rig.h"

void *aclCreateDataBuffer(void *data, size_t bytes);

/* More than the libraries move through the host at a time. */
enum { BYTES = 5 << 20 };
static const aclError INVALID = ACL_ERROR_RT_PARAM_INVALID;

int main(void) {
    char *first, *second, *near, *far, *wanted = malloc(BYTES);
    size_t before, after, total;
    int32_t device;
    for (int i = 0; i < BYTES; i++) wanted[i] = (char)(i % 251);
    OK(strncmp(aclrtGetSocName(), "Ascend910_93", 12));
    OK(aclInit(NULL));
    EXPECT(ACL_ERROR_REPEAT_INITIALIZE, aclInit(NULL));
    EXPECT(ACL_ERROR_RT_CONTEXT_NULL, aclrtGetDevice(&device));
    OK(aclrtSetDevice(1));
    OK(aclrtMalloc((void **)&far, BYTES, ACL_MEM_MALLOC_NORMAL_ONLY));
    OK(aclrtSetDevice(2));
    OK(aclrtGetDevice(&device));
    EXPECT(2, device);
    OK(aclrtGetMemInfo(ACL_HBM_MEM, &before, &total));
    OK(aclrtMalloc((void **)&near, BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtGetMemInfo(ACL_HBM_MEM, &after, &total));
    EXPECT(BYTES, before - after);
    void *spare;
    EXPECT(ACL_ERROR_RT_MEMORY_ALLOCATION, aclrtMalloc(&spare, after + 1, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMalloc(&spare, after, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtFree(spare));
    OK(aclrtMallocHost((void **)&first, BYTES));
    OK(aclrtMallocHost((void **)&second, BYTES));

    OK(aclrtMemcpy(first, BYTES, wanted, BYTES, ACL_MEMCPY_HOST_TO_HOST));
    OK(aclrtMemcpy(far, BYTES, first, BYTES, ACL_MEMCPY_DEFAULT));
    OK(aclrtMemcpy(near, BYTES, far, BYTES, ACL_MEMCPY_DEVICE_TO_DEVICE));
    OK(aclrtMemset(near + 1, BYTES - 1, 9, 3));
    memset(wanted + 1, 9, 3);
    EXPECT(true, holds(NULL, near, wanted, BYTES));
    OK(aclrtMemset(second, BYTES, 4, BYTES));
    EXPECT(4, second[BYTES - 1]);

    /* Nothing behind the gate happens before it opens, and then all of it in order. */
    aclrtStream stream;
    aclrtNotify gate;
    aclrtEvent event;
    aclrtStreamStatus status;
    aclrtEventRecordedStatus reached;
    OK(aclrtCreateStream(&stream));
    OK(aclrtCreateNotify(&gate, ACL_NOTIFY_DEFAULT));
    OK(aclrtCreateEvent(&event));
    OK(aclrtWaitAndResetNotify(gate, stream, 0));
    OK(aclrtMemcpyAsync(near + 10, 5, "hello", 5, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    OK(aclrtMemsetAsync(near + 14, 2, '!', 2, stream));
    OK(aclrtMemcpyAsync(second, BYTES, near, BYTES, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    OK(aclrtRecordEvent(event, stream));
    OK(aclrtStreamQuery(stream, &status));
    EXPECT(ACL_STREAM_STATUS_NOT_READY, status);
    OK(aclrtQueryEventStatus(event, &reached));
    EXPECT(ACL_EVENT_RECORDED_STATUS_NOT_READY, reached);
    EXPECT(true, holds(NULL, near, wanted, BYTES));
    EXPECT(4, second[10]);
    EXPECT(INVALID, aclrtFreeHost(second));
    OK(aclrtRecordNotify(gate, NULL));
    OK(aclrtSynchronizeEvent(event));
    memcpy(wanted + 10, "hell!!", 6);
    OK(memcmp(second, wanted, BYTES));

    /* Out to the host and back, with no wait between. */
    OK(aclrtMemcpyAsync(first, 6, near + 10, 6, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    OK(aclrtMemcpyAsync(near, 6, first, 6, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    EXPECT(true, holds(stream, near, "hell!!", 6));

    EXPECT(INVALID, aclrtMemcpy(near, 4, first, 5, ACL_MEMCPY_HOST_TO_DEVICE));
    EXPECT(INVALID, aclrtMemcpy(near, 4, NULL, 4, ACL_MEMCPY_HOST_TO_DEVICE));
    EXPECT(INVALID, aclrtMemcpy(second, 4, first, 4, ACL_MEMCPY_DEVICE_TO_HOST));
    EXPECT(INVALID, aclrtMemcpy(near + BYTES - 1, 4, first, 4, ACL_MEMCPY_HOST_TO_DEVICE));
    EXPECT(INVALID, aclrtMemcpy(near, 4, first, 4, (aclrtMemcpyKind)99));
    EXPECT(INVALID, aclrtMemset(NULL, 4, 0, 4));
    OK(aclrtFreeHost(first));
    EXPECT(INVALID, aclrtFreeHost(first));
    EXPECT(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, aclrtSetDeviceSatMode(ACL_RT_OVERFLOW_MODE_SATURATION));
    EXPECT(true, aclCreateDataBuffer(near, 4) == NULL);
    OK(aclrtDestroyStream(stream));
    EXPECT(true, aclrtSynchronizeStream(stream) != ACL_SUCCESS);
    OK(aclFinalize());
    return aclrtResetDevice(2);
}
