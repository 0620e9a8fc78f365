/* A client that speaks to the MC2 server as Ascend C's Hccl class does, from a compute task. */
#include <setjmp.h>

typedef struct {
    aicpuCore *handle;
    jmp_buf discarded;
} Core;

/* The client has no timeouts, so a task that the library has given up on leaves by a jump from any depth. */
static void go_on(Core *core, aclError error) {
    if (error) longjmp(core->discarded, 1);
}

static void get(Core *core, void *host, uint64_t from, size_t bytes) {
    go_on(core, aicpuCoreRead(core->handle, host, (void *)from, bytes));
}

static void put(Core *core, uint64_t to, const void *host, size_t bytes) {
    go_on(core, aicpuCoreWrite(core->handle, (void *)to, host, bytes));
}

static uint64_t load(Core *core, uint64_t from, size_t bytes) {
    uint64_t value;
    go_on(core, aicpuCoreLoad(core->handle, (void *)from, bytes, &value));
    return value;
}

static void store(Core *core, uint64_t to, size_t bytes, uint64_t value) {
    go_on(core, aicpuCoreStore(core->handle, (void *)to, bytes, value));
}

static void spend(Core *core, double microseconds) { go_on(core, aicpuCoreSpend(core->handle, microseconds)); }

/* Blocks until a condition on `word` holds. */
#define AWAIT(core, address, bytes, condition)                       \
    for (uint64_t word = load(core, address, bytes); !(condition);) \
    go_on(core, aicpuCoreAwaitChange((core)->handle, (void *)(address), bytes, &word))

/* The arguments of a Prepare. Only AlltoAllV has an extension. */
typedef struct {
    uint32_t type, data_type, reduction;
    uint64_t count, stride;
    uint8_t repeats;
    uint64_t send, receive;
    Extension *extension;
} Request;

typedef struct {
    uint32_t slot, repeats, step, turns, committed, awaited, iterated;
} Handle;

typedef struct {
    Core *core;
    Chip chip;
    uint64_t context, area, tilings[BATCH_WRITE + 1];
    uint32_t rank, ranks, step, queues, core_index, slots[2], handle_count;
    /* Older clients leave unused fields uninitialised, which a nonzero `filler` imitates. */
    uint8_t version, filler, *sequence;
    Handle handles[SLOTS];
    /* If set, the next message or extension becomes valid with one wrong word, whose place and value are kept. */
    enum { WHOLE, TORN_MESSAGE, TORN_EXTENSION } tear;
    uint64_t torn_address, torn_value;
} Client;

static void init(Client *c) {
    bool a5 = c->chip == A5;
    c->area = (load(c->core, c->context + (a5 ? A5_WORKSPACE : WORKSPACE), 8) + 511) / 512 * 512;
    c->rank = a5 ? load(c->core, c->context + A5_RANK, 8) : load(c->core, c->context + RANK, 4);
    c->ranks = a5 ? load(c->core, c->context + A5_RANKS, 8) : load(c->core, c->context + RANKS, 4);
}

/* Each version has its own way of naming an operation's block. Version 1 uses the tiling's device `copy`. */
static void set_tiling(Client *c, const Block *block, uint64_t offset, uint64_t copy) {
    if (block->type == ALL_TO_ALL_V) c->step = block->step;
    if (c->version < 3) c->tilings[block->type] = (c->version == 1 ? copy : 0) + offset;
    for (uint64_t i = 0, entry = c->context + A5_OPERATIONS; c->version == 3 && i < 2; i++, entry += 16)
        if (load(c->core, entry, 8) == offset) c->tilings[block->type] = load(c->core, entry + 8, 8);
}

typedef enum { INPUT, OUTPUT, EXTRA } Window;

static uint64_t window(Client *c, Window kind, uint32_t rank) {
    static const uint64_t a2[] = {A2_INPUTS, A2_OUTPUTS, A2_EXTRAS}, a3[] = {A3_INPUT, A3_OUTPUT, A3_EXTRA};
    uint64_t field = c->context + (c->chip == A2 ? a2[kind] + 8 * rank : a3[kind]);
    if (c->chip == A3 && rank != c->rank)
        field = load(c->core, c->context + A3_TABLE + 16 * rank + 8, 8) + 8 + 8 * kind;
    if (c->chip == A2 && kind != EXTRA && load(c->core, c->context + A2_SEVERAL_MACHINES, 1))
        field = load(c->core, c->context + A2_TABLE, 8) + 120 * rank + (rank == c->rank ? 56 : 8) + 24 * kind;
    return load(c->core, field, 8);
}

static uint64_t commit_cell(const Client *c, uint32_t slot) { return c->area + COMMITS + LINE * slot; }
static uint64_t finish_cell(const Client *c, uint32_t slot) { return c->area + FINISHES + LINE * slot; }

static void tear_word(Client *c, uint64_t address, uint64_t *word) {
    c->tear = WHOLE, c->torn_address = address, c->torn_value = *word;
    *word += 1;
}

static Message blank(const Client *c, uint32_t type) {
    Message message;
    memset(&message, c->filler, sizeof message);
    message.type = type;
    return message;
}

/* Returns the slot that the message took. */
static uint32_t post(Client *c, uint32_t queue, Message message) {
    uint64_t at = c->area + RING * (queue + c->core_index * c->queues) + LINE * c->slots[queue];
    size_t flag = offsetof(Message, plain.valid);
    uint32_t words[16];
    message.plain.valid = VALID, message.plain.check = 0;
    memcpy(words, &message, sizeof words);
    for (int i = 0; i < 15; i++) message.plain.check ^= words[i];
    if (c->tear == TORN_MESSAGE) tear_word(c, at + offsetof(Message, count), &message.count);
    AWAIT(c->core, at + flag, 4, word != VALID);
    put(c->core, at, &message, flag);
    put(c->core, at + flag + 4, (char *)&message + flag + 4, sizeof message - flag - 4);
    store(c->core, at + flag, 4, VALID);
    return c->slots[queue]++;
}

static void post_extension(Client *c, Extension e) {
    uint64_t at = c->area + EXTENSIONS + sizeof e * c->slots[0], flag = offsetof(Extension, valid);
    e.check = VALID;
    for (uint32_t i = 0; i < c->ranks; i++)
        e.check ^= e.send_counts[i] ^ e.send_offsets[i] ^ e.receive_counts[i] ^ e.receive_offsets[i];
    if (c->tear == TORN_EXTENSION) tear_word(c, at + offsetof(Extension, send_offsets), e.send_offsets);
    AWAIT(c->core, at + flag, 8, word != VALID);
    put(c->core, at, &e, flag);
    put(c->core, at + flag + 8, &e.check, 8);
    store(c->core, at + flag, 8, VALID);
}

static Handle *prepare(Client *c, Request r) {
    Message m = blank(c, r.type);
    m.reduction = r.reduction, m.send = r.send, m.receive = r.receive, m.count = r.count, m.stride = r.stride;
    m.plain.handle = c->handle_count, m.plain.sequence = (*c->sequence)++, m.plain.version = c->version;
    if (c->version == 0) m.plain.data_type = r.data_type, m.plain.repeats = r.repeats;
    else m.tiled.data_type = r.data_type, m.tiled.repeats = r.repeats;
    if (c->version > 0 && r.type <= BATCH_WRITE) m.tiled.tiling = c->tilings[r.type];
    if (r.extension) post_extension(c, *r.extension);
    uint32_t slot = post(c, c->queues ? r.data_type : 0, m), step = r.type == ALL_TO_ALL_V ? c->step : 0;
    uint32_t turns = r.repeats * (step ? c->ranks : 1);
    c->handles[c->handle_count] = (Handle){.slot = slot, .repeats = r.repeats, .step = step ? step : 1, .turns = turns};
    return &c->handles[c->handle_count++];
}

static void commit_up_to(Client *c, Handle *h, uint32_t total) {
    h->committed = total;
    AWAIT(c->core, commit_cell(c, h->slot), 8, word < total);
    store(c->core, commit_cell(c, h->slot), 8, total);
    store(c->core, commit_cell(c, h->slot) - 8, 8, COMMIT_TAG);
}

static void commit(Client *c, Handle *h) {
    if (h->committed < h->turns) commit_up_to(c, h, h->committed + h->step);
}

static uint64_t query(Client *c, const Handle *h) { return load(c->core, finish_cell(c, h->slot), 8); }

static int wait_for(Client *c, Handle *h) {
    if (h->awaited >= h->committed) return -1;
    h->awaited += h->step;
    AWAIT(c->core, finish_cell(c, h->slot), 8, word >= h->awaited);
    return 0;
}

/* Gives the ranks whose blocks have arrived in the next `count` steps. */
static uint32_t iterate(Client *c, Handle *h, uint32_t *sources, uint32_t count) {
    if (h->iterated >= h->turns) return 0;
    for (uint32_t i = 0; i < count; i++) {
        sources[i] = (c->rank + c->ranks - h->iterated % c->ranks) % c->ranks;
        if (++h->iterated % h->step == 0) wait_for(c, h);
    }
    return count;
}

static Handle *batch_write(Client *c, uint64_t items, uint32_t count, uint32_t queue) {
    uint32_t global_queue = queue + c->core_index * c->queues;
    Handle *h = prepare(c, (Request){BATCH_WRITE, queue, global_queue, count, 0, 1, items, items, NULL});
    if (!c->queues) commit(c, h);
    return h;
}

static void group_sync(Client *c, uint8_t group, uint8_t handle) {
    Message message = blank(c, GROUP_SYNC);
    message.plain.source_group = group, message.plain.source_handle = handle;
    post(c, 0, message);
}

static void queue_barrier(Client *c, uint32_t queue) {
    ++*c->sequence;
    post(c, queue, blank(c, BARRIER));
}

static void finalize_without_blocking(Client *c) {
    *c->sequence = 0;
    for (uint32_t queue = 0; queue == 0 || queue < c->queues; queue++) post(c, queue, blank(c, FINALIZE));
}

static void finalize(Client *c) {
    if (c->handle_count) {
        Handle *last = &c->handles[c->handle_count - 1];
        AWAIT(c->core, finish_cell(c, last->slot), 8, word >= last->repeats);
    }
    finalize_without_blocking(c);
    AWAIT(c->core, finish_cell(c, c->slots[0] - 1), 8, word == DONE);
    for (uint32_t slot = 0; slot < c->slots[0]; slot++) {
        EXPECT(0, load(c->core, commit_cell(c, slot), 8));
        store(c->core, finish_cell(c, slot), 8, 0);
    }
}
