/* What a process sees of the devices. */
#include "pair.h"

aclError aclrtGetPhyDevIdByUserDevId(int32_t device, int32_t *physical);

static char **words;

/* Prints the number on its server of each visible device. */
static void list(void) {
    uint32_t count = 0;
    int32_t physical;
    aclError status = aclrtGetDeviceCount(&count);
    if (status != 0) printf("error %d", status);
    for (int32_t device = 0; device < (int32_t)count; device++) {
        OK(aclrtSetDevice(device));
        OK(aclrtGetPhyDevIdByUserDevId(device, &physical));
        printf("%d ", physical % 1000);
    }
    EXPECT(true, aclrtSetDevice((int32_t)count) != 0);
}

static void one_each(uint32_t rank) {
    OK(setenv("ASCEND_RT_VISIBLE_DEVICES", words[2 + rank], 1));
    Rank me = join_pair(rank, 0);
    check_sum(me);
    OK(HcclCommDestroy(me.comm));
}

static void *from_table(void *rank) {
    Rank me = {(uint32_t)(uintptr_t)rank, 2, NULL, NULL};
    OK(aclrtSetDevice((int32_t)me.rank));
    if (HcclCommInitClusterInfo("table.json", me.rank, &me.comm) == HCCL_E_PARA) return puts("refused"), NULL;
    OK(aclrtCreateStream(&me.stream));
    check_sum(me);
    OK(HcclCommDestroy(me.comm));
    return puts("summed"), NULL;
}

int main(int count, char **arguments) {
    words = arguments;
    if (count == 1) {
        list();
    } else if (strcmp(words[1], "one-each") == 0) {
        fork_pair(one_each);
    } else {
        pthread_t other;
        OK(pthread_create(&other, NULL, from_table, (void *)1));
        from_table(NULL);
        OK(pthread_join(other, NULL));
    }
    return aclFinalize();
}
