/* What the runtime allows and refuses around a capture, and what a replay does. */
#include "rig.h"

#define GLOBAL ACL_MODEL_RI_CAPTURE_MODE_GLOBAL
#define LOCAL ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL
#define RELAXED ACL_MODEL_RI_CAPTURE_MODE_RELAXED

static aclrtStream first, second, third;
static aclrtEvent forked, joined;
static void *word;

static aclmdlRICaptureStatus status_of(aclrtStream stream) {
    aclmdlRICaptureStatus status;
    OK(aclmdlRICaptureGetInfo(stream, &status, NULL));
    return status;
}

static aclError add(void *to, void *from, aclrtStream stream) {
    return aclrtReduceAsync(to, from, 4, ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM, ACL_INT32, stream, NULL);
}

static void count_call(void *calls) { ++*(int *)calls; }

/* Two streams compute 3 * input + 0x01010101, from and to host memory. */
static void replay_a_fork(void) {
    int32_t *host, zero = 0;
    void *input = upload(&zero, 4), *left = upload(&zero, 4), *right = upload(&zero, 4);
    aclmdlRI graph, during;
    int destroyed = 0;
    OK(aclrtMallocHost((void **)&host, 8));
    OK(aclmdlRICaptureBegin(first, GLOBAL));
    OK(aclrtMemcpyAsync(input, 4, &host[0], 4, ACL_MEMCPY_HOST_TO_DEVICE, first));
    OK(aclrtRecordEvent(forked, first) || aclrtStreamWaitEvent(second, forked));
    OK(aclmdlRICaptureGetInfo(second, NULL, &during));
    OK(aclrtMemsetAsync(left, 4, 1, 4, first) || add(left, input, first));
    OK(aclrtMemcpyAsync(right, 4, input, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, second) || add(right, input, second));
    OK(aclrtRecordEvent(joined, second) || aclrtStreamWaitEvent(first, joined));
    OK(add(left, right, first) || aclrtMemcpyAsync(&host[1], 4, left, 4, ACL_MEMCPY_DEVICE_TO_HOST, first));
    OK(aclmdlRICaptureEnd(first, &graph));
    EXPECT(true, graph == during && status_of(second) == ACL_MODEL_RI_CAPTURE_STATUS_NONE);
    EXPECT(true, holds(first, left, &zero, 4));
    for (host[0] = 0; host[0] < 20; host[0]++) {
        aclrtStream stream = host[0] % 2 ? second : NULL;
        OK(aclmdlRIExecuteAsync(graph, stream) || aclrtSynchronizeStream(stream));
        EXPECT(3 * host[0] + 0x01010101, host[1]);
    }
    EXPECT(ACL_ERROR_RT_PARAM_INVALID, aclmdlRIExecute(graph, -1));
    OK(aclmdlRIDestroyRegisterCallback(graph, count_call, &destroyed));
    OK(aclmdlRIExecuteAsync(graph, third) || aclmdlRIDestroy(graph) || aclrtSynchronizeStream(third));
    EXPECT(3 * 20 + 0x01010101, host[1]);
    EXPECT(1, destroyed);
    EXPECT(ACL_ERROR_RT_INVALID_HANDLE, aclmdlRIExecuteAsync(graph, first));
}

static void refusals_leave_the_capture_open(void) {
    aclmdlRI graph;
    aclrtEvent old, outside;
    aclrtStreamStatus busy;
    int32_t pageable = 0;
    OK(aclrtCreateEvent(&old) || aclrtCreateEventExWithFlag(&outside, ACL_EVENT_SYNC));
    OK(aclrtRecordEvent(outside, third));
    EXPECT(ACL_ERROR_RT_PARAM_INVALID, aclmdlRICaptureBegin(NULL, GLOBAL));
    EXPECT(ACL_ERROR_RT_PARAM_INVALID, aclmdlRICaptureBegin(first, 3));
    EXPECT(ACL_ERROR_RT_STREAM_NOT_CAPTURED, aclmdlRICaptureEnd(first, &graph));
    OK(aclmdlRICaptureBegin(first, RELAXED) || aclmdlRICaptureGetInfo(first, NULL, &graph));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURED, aclmdlRICaptureBegin(first, RELAXED));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURED, aclrtSynchronizeStream(first));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURED, aclrtStreamQuery(first, &busy));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURED, aclrtSynchronizeDevice());
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURED, aclrtDestroyStream(first));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURED, aclmdlRIExecuteAsync(graph, first));
    EXPECT(ACL_ERROR_RT_MODEL_CAPTURED, aclmdlRIDestroy(graph));
    EXPECT(ACL_ERROR_RT_PARAM_INVALID, aclrtMemcpyAsync(word, 4, &pageable, 4, ACL_MEMCPY_HOST_TO_DEVICE, first));
    EXPECT(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, aclrtRecordEvent(old, first));
    EXPECT(ACL_ERROR_RT_CAPTURE_DEPENDENCY, aclrtStreamWaitEvent(first, outside));
    OK(aclrtRecordEvent(forked, first) || aclrtSynchronizeStream(third));
    EXPECT(ACL_ERROR_RT_EVENT_CAPTURED, aclrtSynchronizeEvent(forked));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURE_IMPLICIT, aclrtStreamWaitEvent(NULL, forked));
    EXPECT(ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE, status_of(first));
    OK(aclmdlRICaptureEnd(first, &graph) || aclmdlRIDestroy(graph) || aclrtSynchronizeDevice());
}

static void broken_captures_make_no_graph(void) {
    aclmdlRI graph;
    OK(aclmdlRICaptureBegin(first, GLOBAL));
    OK(aclrtRecordEvent(forked, first) || aclrtStreamWaitEvent(second, forked) || aclrtRecordEvent(joined, second));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURE_UNMATCHED, aclmdlRICaptureEnd(second, &graph));
    EXPECT(ACL_ERROR_RT_STREAM_UNJOINED, aclmdlRICaptureEnd(first, &graph));
    EXPECT(true, graph == NULL);

    OK(aclmdlRICaptureBegin(first, GLOBAL) || aclmdlRICaptureBegin(second, GLOBAL) || aclrtRecordEvent(forked, first));
    EXPECT(ACL_ERROR_STREAM_CAPTURE_CONFLICT, aclrtStreamWaitEvent(second, forked));
    EXPECT(ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED, status_of(first));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED, add(word, word, first));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED, aclmdlRICaptureEnd(first, &graph));
    EXPECT(ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED, aclmdlRICaptureEnd(second, &graph));
    OK(aclrtSynchronizeDevice());
}

typedef struct { aclmdlRICaptureMode mode; int device; bool is_allowed; } Attempt;

static void *try_to_copy(void *argument) {
    Attempt *attempt = argument;
    aclmdlRICaptureMode mode = attempt->mode;
    int32_t value = 0, *memory;
    OK(aclrtSetDevice(attempt->device) || aclrtMalloc((void **)&memory, 4, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclmdlRICaptureThreadExchangeMode(&mode));
    EXPECT(GLOBAL, mode);
    const aclError wanted = attempt->is_allowed ? 0 : ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT;
    EXPECT(wanted, aclrtMemcpy(memory, 4, &value, 4, ACL_MEMCPY_HOST_TO_DEVICE));
    EXPECT(wanted, aclrtMemset(memory, 4, 0, 4));
    EXPECT(wanted ? ACL_ERROR_RT_CAPTURE_MODE_BLOCK_ASYNC : 0,
           aclrtMemcpyAsync(memory, 4, &value, 4, ACL_MEMCPY_HOST_TO_DEVICE, NULL));
    OK(aclrtSynchronizeStream(NULL) || aclmdlRICaptureThreadExchangeMode(&mode));
    EXPECT(attempt->mode, mode);
    return NULL;
}

static void *end_capture(void *wanted) {
    aclmdlRI graph;
    OK(aclrtSetDevice(0));
    EXPECT(*(aclError *)wanted, aclmdlRICaptureEnd(first, &graph));
    if (graph) OK(aclmdlRIDestroy(graph));
    return NULL;
}

static void on_another_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, body, argument) || pthread_join(thread, NULL));
}

static void modes_say_who_may_block(void) {
    /* By the capture's mode, and then the calling thread's. */
    const bool own[3][3] = {{0, 0, 1}, {0, 0, 1}, {1, 1, 1}}, other[3][3] = {{0, 1, 1}, {1, 1, 1}, {1, 1, 1}};
    for (int capture = GLOBAL; capture <= RELAXED; capture++) {
        OK(aclmdlRICaptureBegin(first, capture));
        for (int mode = GLOBAL; mode <= RELAXED; mode++) {
            try_to_copy(&(Attempt){mode, 0, own[capture][mode]});
            on_another_thread(try_to_copy, &(Attempt){mode, 0, other[capture][mode]});
        }
        on_another_thread(try_to_copy, &(Attempt){GLOBAL, 1, true});
        on_another_thread(end_capture, &(aclError){capture == RELAXED ? 0 : ACL_ERROR_RT_STREAM_CAPTURE_WRONG_THREAD});
        try_to_copy(&(Attempt){GLOBAL, 0, true});
    }
}

/* An internal call of CANN's, which the vendor's operator library makes. */
aclError rtStreamAddToModel(aclrtStream stream, aclmdlRI graph);

/* The added stream adds 1 to a counter once the program has recorded a notify. */
static void replays_end_early(void) {
    const int32_t one = 1, two = 2, three = 3;
    void *counter = upload(&one, 4), *step = upload(&one, 4);
    aclmdlRI graph;
    aclrtNotify gate;
    OK(aclrtCreateNotify(&gate, ACL_NOTIFY_DEFAULT));
    OK(aclmdlRICaptureBegin(first, GLOBAL) || aclmdlRICaptureGetInfo(first, NULL, &graph));
    OK(rtStreamAddToModel(second, graph) || aclrtWaitAndResetNotify(gate, second, 0) || add(counter, step, second));
    OK(aclmdlRICaptureEnd(first, &graph));

    OK(aclmdlRIExecuteAsync(graph, first));
    EXPECT(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, aclrtSynchronizeStreamWithTimeout(first, 50));
    OK(aclrtRecordNotify(gate, third));
    EXPECT(true, holds(first, counter, &two, 4));

    /* An abort finds nothing to do until the replay has begun. */
    aclError status;
    OK(aclmdlRIExecuteAsync(graph, first));
    do OK(aclmdlRIAbort(graph));
    while ((status = aclrtSynchronizeStreamWithTimeout(first, 10)) == ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
    EXPECT(ACL_ERROR_RT_MODEL_ABORT_NORMAL, status);
    OK(aclmdlRIExecuteAsync(graph, first) || aclrtStreamAbort(first));
    OK(aclmdlRIExecuteAsync(graph, first) || aclrtRecordNotify(gate, third));
    EXPECT(true, holds(first, counter, &three, 4));

    OK(aclrtDestroyNotify(gate));
    EXPECT(ACL_ERROR_RT_INVALID_HANDLE, aclmdlRIExecuteAsync(graph, first));
    OK(aclmdlRIDestroy(graph));
}

int main(void) {
    OK(aclrtSetDevice(0));
    OK(aclrtCreateStream(&first) || aclrtCreateStream(&second) || aclrtCreateStream(&third));
    OK(aclrtCreateEventExWithFlag(&forked, ACL_EVENT_SYNC) || aclrtCreateEventExWithFlag(&joined, ACL_EVENT_SYNC));
    word = upload(&(int32_t){0}, 4);
    replay_a_fork();
    refusals_leave_the_capture_open();
    broken_captures_make_no_graph();
    modes_say_who_may_block();
    replays_end_early();
    return aclFinalize();
}
