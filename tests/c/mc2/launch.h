/* The host's side of a fused operator: it fills the tiling, and launches a kernel beside the server. */
#include <stdatomic.h>
#include <threads.h>

enum { MAX_GROUPS = 3, JUNK = 0x55 };

static Chip chip;
static const char *scenario;
static atomic_bool a_stream_failed;

/* What is fixed before a launch. Each group gets a block for each of `types`, but A5 can use only two blocks. */
typedef struct {
    uint32_t types[2], variant;
    enum { CURRENT, VERSION_0, VERSION_1 } form;
    uint8_t step, filler;
    bool skip_own;
    uint16_t queues, cores;
    uint64_t window_bytes, memory_bytes;
    HcclComm more_groups[MAX_GROUPS - 1];
} Plan;

typedef struct Kernel {
    Plan plan;
    void (*body)(struct Kernel *, Client *);
    Core core;
    Client clients[MAX_GROUPS];
    Tiling tiling;
    uint64_t tiling_copy, free, end;
    uint32_t groups, salt;
    uint8_t sequences[MAX_GROUPS];
} Kernel;

static void fill(Core *core, uint64_t to, int byte, size_t bytes) {
    void *data = memset(malloc(bytes + 1), byte, bytes);
    put(core, to, data, bytes);
    free(data);
}

/* Gives device memory that messages may name, full of junk. */
static uint64_t take(Kernel *k, size_t bytes) {
    uint64_t start = k->free;
    k->free += (bytes + LINE - 1) / LINE * LINE;
    EXPECT(true, k->free <= k->end);
    fill(&k->core, start, JUNK, bytes);
    return start;
}

static const char *algorithm(uint32_t type) {
    if (type == ALL_REDUCE) return "AllReduce=level0:fullmesh";
    if (type == ALL_GATHER) return "AllGather=level0:fullmesh";
    if (type == REDUCE_SCATTER) return "ReduceScatter=level0:fullmesh";
    if (type == BATCH_WRITE) return chip == A2 ? "BatchWrite=level1:fullmesh" : "BatchWrite=level0:fullmesh";
    return "AlltoAll=level0:fullmesh;level1:pairwise";
}

static void add_blocks(Tiling *tiling, const Plan *plan, HcclComm comm) {
    for (int i = 0; i < 2 && plan->types[i]; i++) {
        Block *block = &tiling->blocks[tiling->count];
        tiling->offsets[tiling->count++] = (char *)block - (char *)tiling;
        *block = (Block){.skip_own = plan->skip_own, .step = i ? 0 : plan->step, .version = 1, .type = plan->types[i]};
        OK(HcclGetCommName(comm, block->group));
        strcpy(block->algorithm, algorithm(block->type));
    }
}

static int run_kernel(aicpuCore *core, void *argument) {
    Kernel *k = argument;
    k->core.handle = core;
    if (setjmp(k->core.discarded)) return 1;
    put(&k->core, k->tiling_copy, &k->tiling, sizeof k->tiling);
    for (uint32_t group = 0; group < k->groups; group++) init(&k->clients[group]);
    for (uint32_t i = 0; i < k->tiling.count; i++) {
        Client *c = &k->clients[i * k->groups / k->tiling.count];
        set_tiling(c, &k->tiling.blocks[i], k->tiling.offsets[i], k->tiling_copy);
    }
    k->body(k, k->clients);
    return 0;
}

static int queue_kernel(aclrtStream stream, void *kernel) {
    /* The watchdog finds the stream idle meanwhile, and must still fail it later. */
    if (!strcmp(scenario, "no-commit")) thrd_sleep(&(struct timespec){.tv_nsec = 400000000}, NULL);
    return aicpuLaunchCompute(scenario, run_kernel, kernel, stream);
}

/* Queues the server and `body`, which gets a client for each group. The result is for `finish`. */
static Kernel *start(Rank me, Plan plan, void (*body)(Kernel *, Client *)) {
    Kernel *k = calloc(1, sizeof *k);
    HcclComm comms[MAX_GROUPS] = {me.comm, plan.more_groups[0], plan.more_groups[1]};
    uint8_t version = chip == A5 ? 3 : plan.form == CURRENT ? 2 : plan.form == VERSION_1;
    void *memory, *context;
    size_t bytes = plan.memory_bytes ? plan.memory_bytes : 1 << 18;
    OK(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    k->plan = plan, k->body = body;
    k->tiling_copy = (uint64_t)memory, k->free = k->tiling_copy + sizeof k->tiling, k->end = k->tiling_copy + bytes;
    k->tiling = (Tiling){.version = 100, .queues = plan.queues, .cores = plan.cores, .chip = chip == A2 ? 1 : 255};
    for (uint32_t group = 0; group < MAX_GROUPS && comms[group]; group = ++k->groups) {
        OK(AicpuMc2GetContext(plan.window_bytes, &context, comms[group], me.stream));
        add_blocks(&k->tiling, &plan, comms[group]);
        k->clients[group] = (Client){.core = &k->core, .chip = chip, .context = (uint64_t)context, .version = version,
            .queues = plan.queues, .filler = plan.filler, .sequence = &k->sequences[chip == A5 ? group : 0]};
    }
    AicpuBuffer buffer = {memory, bytes};
    size_t tiling_bytes = version ? offsetof(Tiling, blocks) + k->tiling.count * sizeof(Block) : 0;
    OK(AicpuMc2Launch(comms, k->groups, &k->tiling, tiling_bytes, &buffer, 1, queue_kernel, k, me.stream));
    return k;
}

static void finish(Rank me, Kernel *k) {
    aclError error = aclrtSynchronizeStream(me.stream);
    if (error) printf("%s: rank %u: aclrtSynchronizeStream returned %d\n", scenario, me.rank, error);
    if (error) a_stream_failed = true;
    OK(aclrtFree((void *)k->tiling_copy));
    free(k);
}

static void launch(Rank me, Plan plan, void (*body)(Kernel *, Client *)) { finish(me, start(me, plan, body)); }
