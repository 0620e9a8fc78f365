/* Runs one collective of whichever libhccl.so is first on the library path, on every device, with a thread for each
 * rank. It checks the result, and prints the modelled time of each call.
 *
 *     collective_test OPERATOR SIZE [--root RANK] [--calls N] [--no-data]
 *
 * SIZE is the larger buffer of a rank in bytes, such as 512K or 400M+4. The elements are 32-bit floats. --no-data
 * neither fills nor checks the buffers, which is all that `aicpu launch --symbolic` needs. */
#define _GNU_SOURCE
#include <acl/acl.h>
#include <dlfcn.h>
#include <hccl/hccl_comm.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CHECK(call) check((int)(call), #call)

enum { ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, BROADCAST, REDUCE, REDUCE_SCATTER, SCATTER, OPERATORS };
static const char *const NAMES[OPERATORS] = {
    "AllGather", "AllReduce", "AlltoAll", "Broadcast", "Reduce", "ReduceScatter", "Scatter",
};

static int operator, calls = 2, has_data = 1;
static uint32_t ranks, root;
/* In elements. An operator that splits a buffer gives each rank one block of it. */
static uint64_t block, input_count, output_count;
static void *function;
static HcclRootInfo root_info;
static pthread_barrier_t barrier;
/* The milliseconds of each call on each rank. */
static float *times;

static void check(int status, const char *call) {
    if (!status) return;
    fprintf(stderr, "collective_test: %s returned %d\n", call, status);
    exit(1);
}

/* Small whole numbers, whose sum is exact in any order. The prime keeps misplaced blocks from matching. */
static float input(uint64_t rank, uint64_t index) { return (float)((index + rank * rank * 31 + rank) % 8191); }

static float sum(uint64_t index) {
    float total = 0;
    for (uint32_t rank = 0; rank < ranks; rank++) total += input(rank, index);
    return total;
}

static float expected(uint32_t rank, uint64_t index) {
    switch (operator) {
    case ALL_GATHER: return input(index / block, index % block);
    case ALL_TO_ALL: return input(index / block, rank * block + index % block);
    case BROADCAST: return input(root, index);
    case REDUCE_SCATTER: return sum(rank * block + index);
    case SCATTER: return input(root, rank * block + index);
    default: return sum(index);
    }
}

/* Calls `function` with these types and then a communicator and a stream. */
#define AS(...) (*(HcclResult(**)(__VA_ARGS__, HcclComm, aclrtStream))&function)

static HcclResult run_operator(void *in, void *out, HcclComm comm, aclrtStream stream) {
    typedef HcclDataType Type;
    const Type type = HCCL_DATA_TYPE_FP32;
    const HcclReduceOp op = HCCL_REDUCE_SUM;
    switch (operator) {
    case ALL_GATHER: return AS(void *, void *, uint64_t, Type)(in, out, block, type, comm, stream);
    case ALL_TO_ALL: return AS(void *, uint64_t, Type, void *, uint64_t, Type)(in, block, type, out, block, type, comm, stream);
    case BROADCAST: return AS(void *, uint64_t, Type, uint32_t)(in, block, type, root, comm, stream);
    case REDUCE: return AS(void *, void *, uint64_t, Type, HcclReduceOp, uint32_t)(in, out, block, type, op, root, comm, stream);
    case SCATTER: return AS(void *, void *, uint64_t, Type, uint32_t)(in, out, block, type, root, comm, stream);
    default: return AS(void *, void *, uint64_t, Type, HcclReduceOp)(in, out, block, type, op, comm, stream);
    }
}

/* The host handles a buffer in pieces of this many elements. */
#define PIECE 65536u
static uint64_t piece_at(uint64_t first, uint64_t count) { return count - first < PIECE ? count - first : PIECE; }

static void fill(uint32_t rank, float *in) {
    float values[PIECE];
    for (uint64_t first = 0; first < input_count; first += PIECE) {
        uint64_t count = piece_at(first, input_count);
        for (uint64_t i = 0; i < count; i++) values[i] = input(rank, first + i);
        CHECK(aclrtMemcpy(in + first, count * 4, values, count * 4, ACL_MEMCPY_HOST_TO_DEVICE));
    }
}

static void verify(uint32_t rank, const float *out) {
    float values[PIECE];
    for (uint64_t first = 0; first < output_count; first += PIECE) {
        uint64_t count = piece_at(first, output_count);
        CHECK(aclrtMemcpy(values, count * 4, out + first, count * 4, ACL_MEMCPY_DEVICE_TO_HOST));
        for (uint64_t i = 0; i < count; i++) {
            if (values[i] == expected(rank, first + i)) continue;
            fprintf(stderr, "collective_test: element %llu of rank %u is %g, and should be %g\n",
                    (unsigned long long)(first + i), rank, values[i], expected(rank, first + i));
            exit(1);
        }
    }
}

static void *run_rank(void *argument) {
    uint32_t rank = (uint32_t)(uintptr_t)argument;
    HcclComm comm;
    aclrtStream stream;
    aclrtEvent start, end;
    void *in, *out;
    CHECK(aclrtSetDevice((int32_t)rank));
    CHECK(HcclCommInitRootInfo(ranks, &root_info, rank, &comm));
    CHECK(aclrtCreateStream(&stream));
    CHECK(aclrtCreateEvent(&start));
    CHECK(aclrtCreateEvent(&end));
    CHECK(aclrtMalloc(&in, input_count * 4, ACL_MEM_MALLOC_HUGE_FIRST));
    if (operator == BROADCAST) out = in;
    else CHECK(aclrtMalloc(&out, output_count * 4, ACL_MEM_MALLOC_HUGE_FIRST));

    for (int call = 0; call < calls; call++) {
        if (has_data) {
            /* No call may pass on what the one before it left. */
            CHECK(aclrtMemset(out, output_count * 4, 0xFF, output_count * 4));
            fill(rank, in);
        }
        pthread_barrier_wait(&barrier);
        CHECK(aclrtRecordEvent(start, stream));
        CHECK(run_operator(in, out, comm, stream));
        CHECK(aclrtRecordEvent(end, stream));
        CHECK(aclrtSynchronizeStream(stream));
        CHECK(aclrtEventElapsedTime(&times[call * ranks + rank], start, end));
        if (has_data && (operator != REDUCE || rank == root)) verify(rank, out);
    }

    pthread_barrier_wait(&barrier);
    CHECK(HcclCommDestroy(comm));
    if (out != in) CHECK(aclrtFree(out));
    CHECK(aclrtFree(in));
    CHECK(aclrtDestroyEvent(start));
    CHECK(aclrtDestroyEvent(end));
    CHECK(aclrtDestroyStream(stream));
    return NULL;
}

static void usage(void) {
    fputs("usage: collective_test OPERATOR SIZE [--root RANK] [--calls N] [--no-data]\nOPERATOR is one of:", stderr);
    for (int i = 0; i < OPERATORS; i++) fprintf(stderr, " %s", NAMES[i]);
    fputs("\nSIZE is in bytes, such as 512K or 400M+4\n", stderr);
    exit(2);
}

/* Parses a sum of whole numbers, each of which may end in K, M or G. */
static uint64_t parse_number(const char *text) {
    char *rest;
    if (*text < '0' || *text > '9') usage();
    uint64_t value = strtoull(text, &rest, 10);
    const char *units = "KMG", *unit = *rest ? strchr(units, *rest) : NULL;
    if (unit) value <<= 10 * (unit - units + 1), rest++;
    if (*rest && *rest != '+') usage();
    return *rest ? value + parse_number(rest + 1) : value;
}

int main(int argc, char **argv) {
    if (argc < 3) usage();
    while (operator < OPERATORS && strcasecmp(argv[1], NAMES[operator])) operator++;
    uint64_t elements = (parse_number(argv[2]) + 3) / 4;
    for (int i = 3; i < argc; i++) {
        if (!strcmp(argv[i], "--no-data")) has_data = 0;
        else if (!strcmp(argv[i], "--root") && i + 1 < argc) root = (uint32_t)parse_number(argv[++i]);
        else if (!strcmp(argv[i], "--calls") && i + 1 < argc) calls = (int)parse_number(argv[++i]);
        else usage();
    }
    if (operator == OPERATORS || elements == 0 || calls < 1) usage();

    /* An author's library has only one operator, so this program links none of them. */
    char symbol[32];
    snprintf(symbol, sizeof symbol, "Hccl%s", NAMES[operator]);
    void *library = dlopen("libhccl.so", RTLD_NOW | RTLD_GLOBAL);
    void *own = library ? dlsym(library, symbol) : NULL;
    Dl_info from;
    if (!own || !dladdr(own, &from)) return fprintf(stderr, "collective_test: %s\n", dlerror()), 1;
    /* A preloaded library may wrap the operator. */
    function = dlsym(RTLD_DEFAULT, symbol);

    CHECK(aclInit(NULL));
    CHECK(aclrtGetDeviceCount(&ranks));
    CHECK(aclrtSetDevice(0));
    CHECK(HcclGetRootInfo(&root_info));
    int splits_input = operator == ALL_TO_ALL || operator == REDUCE_SCATTER || operator == SCATTER;
    int splits_output = operator == ALL_TO_ALL || operator == ALL_GATHER;
    block = splits_input || splits_output ? (elements + ranks - 1) / ranks : elements;
    input_count = splits_input ? block * ranks : block;
    output_count = splits_output ? block * ranks : block;

    pthread_t *threads = calloc(ranks, sizeof *threads);
    times = calloc((size_t)calls * ranks, sizeof *times);
    CHECK(!threads || !times || pthread_barrier_init(&barrier, NULL, ranks));
    for (uintptr_t rank = 0; rank < ranks; rank++) CHECK(pthread_create(&threads[rank], NULL, run_rank, (void *)rank));
    for (uint32_t rank = 0; rank < ranks; rank++) pthread_join(threads[rank], NULL);

    printf("%s of %s: %u ranks, %s\n", symbol, from.dli_fname, ranks, has_data ? "the result is right" : "no data");
    for (int call = 0; call < calls; call++) {
        float slowest = 0;
        for (uint32_t rank = 0; rank < ranks; rank++)
            if (times[call * ranks + rank] > slowest) slowest = times[call * ranks + rank];
        printf("call %d: %.1f us of modelled time\n", call + 1, slowest * 1000);
    }
    CHECK(aclFinalize());
    return 0;
}
