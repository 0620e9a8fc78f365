/* What the test programs share. Each exits with 1 at the first check that fails. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <acl/acl.h>
#include <hccl/hccl.h>

#define EXPECT(wanted, found) expect((long long)(wanted), (long long)(found), #found, __FILE__, __LINE__)
#define OK(call) EXPECT(0, call)

enum { MAX_RANKS = 8 };

typedef struct {
    uint32_t rank, ranks;
    HcclComm comm;
    aclrtStream stream;
} Rank;

static inline void expect(long long wanted, long long found, const char *what, const char *file, int line) {
    if (found == wanted) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, found, wanted);
    _Exit(1);
}

static inline void *upload(const void *data, size_t bytes) {
    void *memory;
    OK(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMemcpy(memory, bytes, data, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    return memory;
}

/* Whether device memory has these bytes once the stream has run. */
static inline bool holds(aclrtStream stream, const void *memory, const void *wanted, size_t bytes) {
    void *found = malloc(bytes);
    OK(aclrtSynchronizeStream(stream));
    OK(aclrtMemcpy(found, bytes, memory, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    bool same = memcmp(found, wanted, bytes) == 0;
    free(found);
    return same;
}

typedef struct {
    Rank rank;
    const HcclRootInfo *root;
    const HcclCommConfig *config;
    void (*body)(Rank);
} Start;

static inline void *run_rank(void *argument) {
    Start *start = (Start *)argument;
    Rank me = start->rank;
    OK(aclrtSetDevice((int32_t)me.rank));
    if (start->config) OK(HcclCommInitRootInfoConfig(me.ranks, start->root, me.rank, start->config, &me.comm));
    else OK(HcclCommInitRootInfo(me.ranks, start->root, me.rank, &me.comm));
    OK(aclrtCreateStream(&me.stream));
    start->body(me);
    OK(aclrtDestroyStream(me.stream));
    OK(HcclCommDestroy(me.comm));
    OK(aclrtResetDevice((int32_t)me.rank));
    return NULL;
}

/* Runs `body` on a thread for each rank of a new communicator. `config` may be null. */
static inline void run_ranks(uint32_t ranks, const HcclCommConfig *config, void (*body)(Rank)) {
    HcclRootInfo root;
    Start starts[MAX_RANKS];
    pthread_t threads[MAX_RANKS];
    OK(HcclGetRootInfo(&root));
    for (uint32_t rank = 0; rank < ranks; rank++) {
        Start start = {{rank, ranks, NULL, NULL}, &root, config, body};
        starts[rank] = start;
        OK(pthread_create(&threads[rank], NULL, run_rank, &starts[rank]));
    }
    for (uint32_t rank = 0; rank < ranks; rank++) OK(pthread_join(threads[rank], NULL));
}
