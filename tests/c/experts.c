/* Dispatch and combine, with a routing that the host never sees. Token t of every rank goes to expert t. */
#include <aicpu/compute.h>
#include <aicpu/operators.h>

#include "rig.h"

enum { RANKS = 3, TOKENS = 4 };

static int route(aicpuCore *core, void *routing) {
    const int32_t ids[TOKENS] = {0, 1, 2, -1};
    return aicpuCoreSpend(core, 50) || aicpuCoreWrite(core, routing, ids, sizeof ids);
}

static void body(Rank me) {
    int16_t own[TOKENS], wanted[RANKS], junk[2 * TOKENS];
    for (int token = 0; token < TOKENS; token++) own[token] = (int16_t)(100 * me.rank + token + 1);
    for (int source = 0; source < RANKS; source++) wanted[source] = (int16_t)(100 * source + me.rank + 1);
    memset(junk, 0x77, sizeof junk);
    void *tokens = upload(own, sizeof own), *rows = upload(junk, sizeof wanted), *output = upload(junk, sizeof own);
    int32_t *routing = upload(junk, sizeof junk), *count = upload(junk, sizeof *count), wanted_count = RANKS;

    HcclDataType type = HCCL_DATA_TYPE_INT16;
    EXPECT(HCCL_E_PTR, AicpuDispatch(tokens, NULL, TOKENS, rows, RANKS, count, 1, type, RANKS, 1, me.comm, me.stream));
    OK(aicpuLaunchCompute("route", route, routing, me.stream));
    OK(AicpuDispatch(tokens, routing, TOKENS, rows, RANKS, count, 1, type, RANKS, 1, me.comm, me.stream));
    OK(AicpuCombine(rows, RANKS, routing, TOKENS, output, 1, type, RANKS, 1, me.comm, me.stream));

    own[TOKENS - 1] = 0;
    EXPECT(true, holds(me.stream, rows, wanted, sizeof wanted));
    EXPECT(true, holds(me.stream, count, &wanted_count, sizeof wanted_count));
    EXPECT(true, holds(me.stream, output, own, sizeof own));
    printf("rank %u of %u is right\n", me.rank, me.ranks);
}

int main(void) {
    OK(aclInit(NULL));
    run_ranks(RANKS, NULL, body);
    return aclFinalize();
}
