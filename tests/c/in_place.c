/* Reduces in place again and again, and prints the exact bits of the results, which depend on the order of the operands.
 * Before it reads a result, it overwrites or frees the inputs that the result was made from. */
#include "rig.h"

enum { COUNT = 40001, CALLS = 30 };

static void show(Rank me, const char *what, const char *memory, size_t bytes) {
    unsigned char *found = malloc(bytes);
    uint32_t checksum = 0;
    OK(aclrtMemcpy(found, bytes, memory, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    for (size_t index = 0; index < bytes; index++) checksum = checksum * 31 + found[index];
    printf("rank %u %s %u\n", me.rank, what, checksum);
    free(found);
}

static void run(Rank me) {
    const size_t bytes = COUNT * sizeof(float);
    float *values = malloc(bytes);
    for (int index = 0; index < COUNT; index++) values[index] = 1.0f / (float)(3 + index + 7 * me.rank);
    char *data = upload(values, bytes), *other = upload(values, bytes), *wide = upload(values, bytes);
    char *maxima = upload(values, bytes), *products = upload(values, bytes);
    for (int call = 0; call < CALLS; call++) {
        OK(HcclAllReduce(data, data, COUNT, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, me.comm, me.stream));
    }
    OK(HcclAllReduce(other, maxima, COUNT, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_MAX, me.comm, me.stream));
    OK(HcclAllReduce(wide, products, 1000, HCCL_DATA_TYPE_UINT64, HCCL_REDUCE_PROD, me.comm, me.stream));
    OK(HcclAllReduce(maxima, maxima, 2 * COUNT, HCCL_DATA_TYPE_INT16, HCCL_REDUCE_SUM, me.comm, me.stream));
    OK(aclrtSynchronizeStream(me.stream));
    OK(aclrtMemset(other + 70000, bytes, 9, 100));
    OK(aclrtFree(wide));

    /* No rank reads before all have overwritten. */
    OK(HcclBarrier(me.comm, me.stream));
    OK(aclrtSynchronizeStream(me.stream));
    show(me, "sums", data, bytes);
    show(me, "parts of elements", data + 1, 6);
    show(me, "maxima", maxima, bytes);
    show(me, "products", products, bytes);
    show(me, "an input", other, bytes);
    free(values);
}

int main(void) {
    run_ranks(3, NULL, run);
    return aclFinalize();
}
