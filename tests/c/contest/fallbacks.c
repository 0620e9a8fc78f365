/* A second library on the device, which adapts to whatever libccl_kernel it finds. */
#include <dlfcn.h>

#include "broadcast.h"

static void *primitives;

__attribute__((constructor)) static void open_primitives(void) { primitives = dlopen("libccl_kernel.so", RTLD_NOW); }

int device_has(const char *function) {
    void *again = dlopen("libccl_kernel.so", RTLD_NOW);
    return primitives && again == primitives && !dlclose(again) && dlsym(primitives, function);
}

/* The device's own definition must win over this one. */
__attribute__((weak)) int32_t HcommSetNotifyWaitTimeOut(float seconds) { return (void)seconds, -1; }

int32_t set_timeout(float seconds) { return HcommSetNotifyWaitTimeOut(seconds); }

/* This is false if two devices share the library's variables. */
int is_only_rank(uint32_t rank) {
    if (first_rank == UINT32_MAX) first_rank = rank;
    return first_rank == rank;
}
