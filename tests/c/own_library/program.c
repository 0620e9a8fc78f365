/* An ordinary test of a ReduceScatter, whose ranks are threads, or processes if RANK is set.
 *
 * Its arguments are the ranks, the elements of an output, the calls, and then any of these words:
 *   memset, unfilled  fill the inputs in that way, and not with varied data
 *   blind             do not read the outputs
 *   lenient           print the outputs' checksums, and do not check them
 *   in-place, custom  reduce in place; call the operator by its other name
 *   timed             print the time of each call, and of all together
 *   queued            wait only after the last call
 *   slow-first, slow-last  make that rank sleep before each call
 */
#include <threads.h>

#include "../rig.h"

HcclResult SumsCustom(void *input, void *output, uint64_t count, HcclComm comm, aclrtStream stream);

static uint32_t ranks;
static uint64_t count;
static int calls;
static char **words;
static HcclRootInfo root;

static bool is(const char *word) {
    for (char **next = words; *next; next++) if (!strcmp(*next, word)) return true;
    return false;
}

static void pause_for(long millis) { OK(thrd_sleep(&(struct timespec){0, millis * 1000000}, NULL)); }

static uint32_t value(uint32_t rank, uint64_t index, int call) {
    return is("memset") ? 0x01010101u * (rank + call + 1) : (rank + 3) * (uint32_t)(index + 11) * 7919 + call;
}

static void fill(void *input, uint32_t rank, int call) {
    const uint64_t bytes = ranks * count * 4;
    if (is("memset")) OK(aclrtMemset(input, bytes, rank + call + 1, bytes));
    if (is("memset") || is("unfilled")) return;
    uint32_t *data = malloc(bytes);
    for (uint64_t index = 0; index < ranks * count; index++) data[index] = value(rank, index, call);
    OK(aclrtMemcpy(input, bytes, data, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    free(data);
}

static void check(const void *output, uint32_t rank, int call) {
    uint32_t *found = malloc(count * 4), checksum = 0;
    OK(aclrtMemcpy(found, count * 4, output, count * 4, ACL_MEMCPY_DEVICE_TO_HOST));
    const bool lenient = is("lenient");
    for (uint64_t index = 0; index < count; index += count > 1000000 ? 4099 : 1) {
        uint32_t sum = 0;
        for (uint32_t peer = 0; peer < ranks; peer++) sum += value(peer, rank * count + index, call);
        if (!lenient) EXPECT(sum, found[index]);
        checksum = checksum * 31 + found[index];
    }
    if (lenient) printf("rank %u call %d has checksum %u\n", rank, call, checksum);
    else printf("rank %u of %u is right\n", rank, ranks);
    free(found);
}

static void print_time(uint32_t rank, const char *what, aclrtEvent start, aclrtEvent end) {
    float millis;
    OK(aclrtEventElapsedTime(&millis, start, end));
    printf("rank %u: %s took %.3f\n", rank, what, millis * 1000);
}

static void run(uint32_t rank) {
    HcclComm comm;
    aclrtStream stream;
    aclrtEvent first = NULL, start = NULL, end = NULL;
    int32_t *input, *output;
    OK(HcclCommInitRootInfo(ranks, &root, rank, &comm));
    if (rank == 0) remove("root");
    OK(aclrtCreateStream(&stream));
    OK(aclrtMalloc((void **)&input, ranks * count * 4, ACL_MEM_MALLOC_HUGE_FIRST));
    if (is("in-place")) output = input + rank * count;
    else OK(aclrtMalloc((void **)&output, count * 4, ACL_MEM_MALLOC_HUGE_FIRST));
    if (is("timed")) OK(aclrtCreateEvent(&first) || aclrtCreateEvent(&start) || aclrtCreateEvent(&end));
    if (is("timed")) OK(aclrtRecordEvent(first, stream));
    for (int call = 0; call < calls; call++) {
        if (!is("queued")) fill(input, rank, call);
        if (is("timed")) OK(aclrtRecordEvent(start, stream));
        if (is(rank == 0 ? "slow-first" : rank == ranks - 1 ? "slow-last" : "")) pause_for(700);
        OK(is("custom") ? SumsCustom(input, output, count, comm, stream)
                        : HcclReduceScatter(input, output, count, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comm, stream));
        if (is("timed")) OK(aclrtRecordEvent(end, stream));
        if (is("queued") && call < calls - 1) continue;
        OK(aclrtSynchronizeStream(stream));
        if (is("timed")) print_time(rank, call ? "a later call" : "the first call", start, end);
        if (!is("blind")) check(output, rank, call);
    }
    if (is("timed")) print_time(rank, "everything", first, end);
    OK(aclrtFree(input));
    OK(aclrtDestroyStream(stream));
    OK(HcclCommDestroy(comm));
}

static void *run_as_thread(void *rank) {
    OK(aclrtSetDevice((int32_t)(uintptr_t)rank));
    run((uint32_t)(uintptr_t)rank);
    return NULL;
}

/* The root info goes through a file, which appears whole. */
static void run_as_process(uint32_t rank) {
    uint32_t devices;
    FILE *file;
    OK(aclrtGetDeviceCount(&devices));
    OK(aclrtSetDevice(rank % devices));
    if (rank == 0) {
        OK(HcclGetRootInfo(&root));
        file = fopen("root.new", "w");
        OK(fwrite(&root, sizeof root, 1, file) != 1 || fclose(file) || rename("root.new", "root"));
    } else {
        for (int tries = 0; !(file = fopen("root", "r")); tries++) OK(tries == 6000), pause_for(10);
        OK(fread(&root, sizeof root, 1, file) != 1 || fclose(file));
    }
    run(rank);
}

int main(int argc, char **arguments) {
    EXPECT(true, argc >= 4);
    ranks = atoi(arguments[1]), count = atoll(arguments[2]), calls = atoi(arguments[3]), words = arguments + 4;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (getenv("RANK")) {
        run_as_process(atoi(getenv("RANK")));
    } else {
        pthread_t threads[16];
        OK(HcclGetRootInfo(&root));
        for (uintptr_t rank = 0; rank < ranks; rank++) OK(pthread_create(&threads[rank], NULL, run_as_thread, (void *)rank));
        for (uint32_t rank = 0; rank < ranks; rank++) OK(pthread_join(threads[rank], NULL));
    }
    return aclFinalize();
}
