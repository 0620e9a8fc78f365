/* The functions of libc_sec: securec.h, the log, and the error manager. The expected codes are those of the published
 * libboundscheck. */
#include <securec.h>

#include "rig.h"

void DlogRecord(int32_t module, int32_t level, const char *format, ...);
int32_t dlog_getlevel(int32_t module, int32_t *prints_events);
/* What a C++ caller passes for a std::vector<const char *>. */
typedef struct { const char **begin, **end, **capacity; } Strings;
int32_t ReportPredefinedErrMsg(const char *code, const Strings *keys, const Strings *values)
    __asm__("_ZN13error_message22ReportPredefinedErrMsgEPKcRKSt6vectorIS1_SaIS1_EES6_");

/* Runs `call` on six bytes that start as "abc\0##", and checks its result and the bytes. */
#define LEAVES(result, bytes, call) do { \
    char to[6] = "abc\0##"; \
    EXPECT(result, call); \
    OK(memcmp(to, bytes, 6)); \
} while (0)

int main(void) {
    LEAVES(0, "xyc\0##", memcpy_s(to, 5, "xyz", 2));
    LEAVES(162, "\0\0\0\0\0#", memcpy_s(to, 5, "uvwxyz", 6));
    LEAVES(150, "\0\0\0\0\0#", memcpy_s(to, 5, NULL, 1));
    LEAVES(182, "\0\0\0\0\0#", memcpy_s(to, 5, to + 1, 2));
    LEAVES(34, "abc\0##", memcpy_s(to, 0, "x", 1));
    LEAVES(34, "abc\0##", memcpy_s(to, 0x80000000u, "x", 1));
    LEAVES(22, "abc\0##", memcpy_s(NULL, 5, "x", 1));
    LEAVES(0, "bcc\0##", memmove_s(to, 5, to + 1, 2));
    LEAVES(0, "zzc\0##", memset_s(to, 5, 'z', 2));
    LEAVES(162, "zzzzz#", memset_s(to, 5, 'z', 6));

    LEAVES(0, "wxyz\0#", strcpy_s(to, 5, "wxyz"));
    LEAVES(162, "\0bc\0##", strcpy_s(to, 5, "vwxyz"));
    LEAVES(150, "\0bc\0##", strcpy_s(to, 5, NULL));
    LEAVES(0, "vw\0\0##", strncpy_s(to, 5, "vwxyz", 2));
    LEAVES(162, "\0bc\0##", strncpy_s(to, 5, "vwxyz", 5));
    LEAVES(0, "abcx\0#", strcat_s(to, 5, "x"));
    LEAVES(162, "\0bc\0##", strcat_s(to, 5, "xy"));
    LEAVES(150, "\0bc\0##", strcat_s(to, 2, "x"));
    LEAVES(0, "abcx\0#", strncat_s(to, 5, "xyz", 1));
    char *rest = NULL;
    LEAVES(1, "a\0c\0##", strtok_s(to, "b", &rest) == to && strtok_s(NULL, "b", &rest) == to + 2);

    LEAVES(4, "1234\0#", sprintf_s(to, 5, "%d", 1234));
    LEAVES(-1, "\0" "234\0#", sprintf_s(to, 5, "%d", 12345));
    LEAVES(2, "12\0\0##", snprintf_s(to, 5, 2, "%d", 12));
    LEAVES(-1, "12\0\0##", snprintf_s(to, 5, 2, "%d", 123));
    LEAVES(4, "1234\0#", snprintf_truncated_s(to, 5, "%d", 123456));

    for (int level = 0; level <= 4; level++) DlogRecord(3, level, "%s %d of %d", "level", level, dlog_getlevel(3, NULL));
    const char *words[] = {"parameter", "value", "count", "-1"};
    return ReportPredefinedErrMsg("EI0003", &(Strings){words, words + 2, NULL}, &(Strings){words + 2, words + 4, NULL});
}
