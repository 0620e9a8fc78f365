/* Two ranks add their numbers, with the settings of the environment, a rank table or a config. */
#include "rig.h"

#include <hccl/hccl_res.h>

static void add(Rank me) {
    int32_t own = (int32_t)me.rank + 1, sum = 3;
    void *data = upload(&own, sizeof own);
    OK(HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, me.comm, me.stream));
    EXPECT(true, holds(me.stream, data, &sum, sizeof sum));
    OK(aclrtFree(data));
}

static void *add_by_table(void *number) {
    Rank me = {(uint32_t)(uintptr_t)number, 2, NULL, NULL};
    OK(aclrtSetDevice((int32_t)me.rank));
    OK(HcclCommInitClusterInfo("table.json", me.rank, &me.comm));
    OK(aclrtCreateStream(&me.stream));
    add(me);
    OK(HcclCommDestroy(me.comm));
    return NULL;
}

static HcclComm split(Rank me, uint64_t id, HcclCommConfig *config, uint64_t megabytes) {
    HcclComm sub;
    uint32_t members[] = {0, 1};
    void *buffer;
    uint64_t bytes;
    OK(HcclCreateSubCommConfig(&me.comm, 2, members, id, me.rank, config, &sub));
    OK(HcclGetHcclBuffer(sub, &buffer, &bytes));
    EXPECT(2 * (megabytes << 20), bytes);
    return sub;
}

/* HCCL_BUFFSIZE is 5, and the parent's config may say otherwise. Only rank 0 uses `own`. */
static void configure_subs(Rank me) {
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    HcclComm plain = split(me, 1, &config, 5);
    config.hcclBufferSize = 8, config.hcclExecTimeOut = 1;
    HcclComm own = split(me, 2, &config, 8);
    if (me.rank == 0) {
        void *data = upload("abc", 4);
        OK(HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, own, me.stream));
        EXPECT(true, aclrtSynchronizeStream(me.stream) != 0);
    }
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
    static int arrived;
    pthread_mutex_lock(&lock);
    for (arrived++, pthread_cond_broadcast(&changed); arrived < 2;) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    OK(HcclCommDestroy(own));
    OK(HcclCommDestroy(plain));
}

static HcclComm together[2];

static void *configure_subs_of_init_all(void *number) {
    Rank me = {(uint32_t)(uintptr_t)number, 2, together[(uintptr_t)number], NULL};
    OK(aclrtSetDevice((int32_t)me.rank));
    OK(aclrtCreateStream(&me.stream));
    configure_subs(me);
    OK(HcclCommDestroy(me.comm));
    return NULL;
}

static void in_threads(void *(*body)(void *)) {
    pthread_t threads[2];
    for (uintptr_t rank = 0; rank < 2; rank++) OK(pthread_create(&threads[rank], NULL, body, (void *)rank));
    for (int rank = 0; rank < 2; rank++) OK(pthread_join(threads[rank], NULL));
}

int main(int count, char **arguments) {
    const char *way = arguments[count - 1];
    if (!strcmp(way, "table")) {
        in_threads(add_by_table);
    } else if (!strcmp(way, "sub")) {
        HcclCommConfig config;
        HcclCommConfigInit(&config);
        config.hcclBufferSize = 3;
        run_ranks(2, &config, configure_subs);
    } else if (!strcmp(way, "sub-of-all")) {
        OK(HcclCommInitAll(2, (int32_t[]){0, 1}, together));
        in_threads(configure_subs_of_init_all);
    } else {
        run_ranks(2, NULL, add);
    }
    return 0;
}
