/* Takes the place of dlopen for one kernel library, so that it finds its own device's copy of a library. */
#include <dlfcn.h>
#include <string.h>

/* Each library's name and then the path that it was loaded from, as strings. An empty name ends the list. */
const char *aicpuDeviceLibraries;

void *aicpuDlopen(const char *name, int flags) {
    for (const char *next = aicpuDeviceLibraries; name && *next;) {
        const char *path = next + strlen(next) + 1;
        if (strcmp(next, name) == 0) return dlopen(path, flags & ~RTLD_GLOBAL);
        next = path + strlen(path) + 1;
    }
    return dlopen(name, flags);
}
