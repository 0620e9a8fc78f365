/* The driver calls and hooks that a kernel imports. Loaded globally, this library resolves them in
 * any executable. Each forwards to the virtual NPU whose worker thread is running the kernel. */
#include <stdint.h>

#include "crash.h"

typedef uint64_t (*Serve)(uint32_t call, uint64_t a, uint64_t b, uint64_t c);
static __thread Serve serve;

/* Runs a kernel on this thread. If it has a name, a crash is blamed on it. */
uint32_t aicpuShimRun(Serve server, uint32_t (*kernel)(const void *), const void *block, const char *name) {
    serve = server;
    return name ? run_named(kernel, block, name) : kernel(block);
}

#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))

/* The numbers are those in ../driver.rs. */
int32_t drvGetLocalDevIDByHostDevID(uint32_t physical, void *local) { return (int32_t)serve(0, physical, ADDRESS(local), 0); }
int32_t halResourceIdRestore(void *key) { return (int32_t)serve(1, ADDRESS(key), 0, 0); }
int32_t halResourceIdCheck(void *key) { return (int32_t)serve(2, ADDRESS(key), 0, 0); }
int32_t halResourceIdInfoGet(void *key, uint32_t what, void *value) { return (int32_t)serve(3, ADDRESS(key), what, ADDRESS(value)); }
int32_t halSqCqQuery(uint32_t device, void *info) { return (int32_t)serve(4, device, ADDRESS(info), 0); }
int32_t halSqCqConfig(uint32_t device, void *info) { return (int32_t)serve(5, device, ADDRESS(info), 0); }
int32_t halCqReportRecv(uint32_t device, void *request) { return (int32_t)serve(6, device, ADDRESS(request), 0); }
uint64_t aicpuHookClock(void) { return serve(7, 0, 0, 0); }
void aicpuHookRelax(uint64_t deadline) { serve(8, deadline, 0, 0); }
void aicpuHookSource(uint64_t slot, const void *line) { serve(10, slot, ADDRESS(line), 0); }
void aicpuHookLabel(const void *label) { serve(11, ADDRESS(label), 0, 0); }
int32_t halResAddrMap(uint32_t device, void *request, void *address, uint32_t *len) { *len = 4; return (int32_t)serve(12, device, ADDRESS(request), ADDRESS(address)); }
uint32_t aicpuHookMemory(const void *access) { return serve(9, ADDRESS(access), 0, 0) == 1; }
