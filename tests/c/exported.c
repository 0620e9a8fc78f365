/* Calls the library of docs/real-jobs.md. The argument is a scenario. */
#include "rig.h"

#include <shift.h>

enum { MANY = 2000 };

static void *floats(float value) {
    float values[MANY];
    for (int i = 0; i < MANY; i++) values[i] = value;
    return upload(values, sizeof values);
}

static HcclResult add(Rank me, void *data, uint64_t count, HcclDataType type) {
    return HcclAllReduce(data, data, count, type, HCCL_REDUCE_SUM, me.comm, me.stream);
}

static void bad_arguments(Rank me) {
    char *input = floats((float)me.rank), *output = floats(-1);
    EXPECT(HCCL_E_PTR, Shift(NULL, output, 1, me.comm, me.stream));
    EXPECT(HCCL_E_PTR, Shift(input, output, 1, NULL, me.stream));
    EXPECT(HCCL_E_PTR, Shift(input, output, 1, me.comm, NULL));
    EXPECT(HCCL_E_PARA, Shift(input, output + 1, 1, me.comm, me.stream));
    EXPECT(HCCL_E_PARA, Shift(input, output, UINT64_MAX, me.comm, me.stream));
    EXPECT(HCCL_E_INTERNAL, Panic(7, me.comm, me.stream));
    EXPECT(HCCL_E_NOT_SUPPORT, Panic(0, me.comm, me.stream));

    /* The communicator still works, and destroying a stream lets its work finish. */
    aclrtStream brief;
    OK(aclrtCreateStream(&brief));
    OK(Shift(input, output, 1, me.comm, brief));
    OK(aclrtDestroyStream(brief));
    EXPECT(true, holds(me.stream, output, &(float){(float)!me.rank}, 4));
}

/* Our library cannot load its kernel, so only the calls that it passes on succeed. */
static void declined(Rank me) {
    void *data = floats(1);
    EXPECT(HCCL_E_PARA, add(me, data, 1024, HCCL_DATA_TYPE_FP32));
    OK(add(me, data, 1025, HCCL_DATA_TYPE_FP32));
    EXPECT(true, holds(me.stream, data, &(float){2}, 4));
    data = upload(&(int32_t){21}, 4);
    OK(add(me, data, 1, HCCL_DATA_TYPE_INT32));
    EXPECT(true, holds(me.stream, data, &(int32_t){42}, 4));
    EXPECT(HCCL_E_NOT_SUPPORT, add(me, data, 1, HCCL_DATA_TYPE_INT128));
}

int main(int count, char **arguments) {
    OK(aclInit(NULL));
    /* The second communicator is adopted after the first has been released. */
    for (int i = 0; i < 2; i++) run_ranks(2, NULL, strcmp(arguments[count - 1], "declined") ? bad_arguments : declined);
    return aclFinalize();
}
