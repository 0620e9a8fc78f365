/* Tests the MC2 server with a client of its own, on a thread for each device. The argument names a scenario.
 * The exit status is 1 after a wrong result, and 2 if a stream failed. */
#include <aicpu/compute.h>
#include <aicpu/operators.h>

#include "../rig.h"

/* Each of these builds on those before it. */
#include "layout.h"
#include "client.h"
#include "launch.h"
#include "operation.h"

#include "collectives.h"
#include "faults.h"
#include "groups.h"
#include "traces.h"
#include "windows.h"

static const struct {
    const char *name;
    void (*body)(Rank);
    Fault fault;
} SCENARIOS[] = {
    {"bytes", bytes, NO_FAULT},
    {"traces", traces, NO_FAULT},
    {"reductions", reductions, NO_FAULT},
    {"versions", versions, NO_FAULT},
    {"garbage", garbage, NO_FAULT},
    {"skip-own", skip_own, NO_FAULT},
    {"large", large, NO_FAULT},
    {"all-to-all-v", all_to_all_v, NO_FAULT},
    {"interleaved", interleaved, NO_FAULT},
    {"full-ring", full_ring, NO_FAULT},
    {"relaunch", relaunch, NO_FAULT},
    {"two-groups", two_groups, NO_FAULT},
    {"sync", sync_groups, NO_FAULT},
    {"sync-on-steps", sync_on_steps, NO_FAULT},
    {"sync-early", sync_early, NO_FAULT},
    {"source-first", source_first, NO_FAULT},
    {"windows", windows, NO_FAULT},
    {"batch-write", batches, NO_FAULT},
    {"mended-message", faulty, MENDED},
    {"mended-extension", faulty, MENDED_COUNTS},
    {"torn-message", faulty, TORN},
    {"torn-extension", faulty, TORN_COUNTS},
    {"unknown-type", faulty, UNKNOWN_TYPE},
    {"bad-data-type", faulty, BAD_DATA_TYPE},
    {"outside", faulty, OUTSIDE},
    {"no-commit", faulty, NO_COMMIT},
    {"no-finalize", faulty, NO_FINALIZE},
    {"own-group", faulty, OWN_GROUP},
    {"stepped-all-to-all", faulty, STEPPED_ALL_TO_ALL},
    {"strided-all-to-all-v", faulty, STRIDED_ALL_TO_ALL_V},
};

int main(int count, char **arguments) {
    size_t index = 0, known = sizeof SCENARIOS / sizeof *SCENARIOS;
    uint32_t devices;
    EXPECT(2, count);
    scenario = arguments[1];
    while (index < known && strcmp(SCENARIOS[index].name, scenario)) index++;
    EXPECT(true, index < known);
    fault = SCENARIOS[index].fault;

    OK(aclInit(NULL));
    OK(aclrtGetDeviceCount(&devices));
    EXPECT(true, devices <= MAX_RANKS);
    const char *soc = aclrtGetSocName();
    chip = strstr(soc, "910B") ? A2 : strstr(soc, "910_93") ? A3 : A5;
    run_ranks(devices, NULL, SCENARIOS[index].body);
    aclError findings = aclFinalize();
    if (a_stream_failed) return 2;
    OK(findings);
    printf("%s: ok\n", scenario);
    return 0;
}
