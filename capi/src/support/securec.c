/* The functions of securec.h. */
#include "../include/securec.h"

#include <stdbool.h>
#include <stdint.h>

static errno_t check_destination(const void *to, size_t room) {
    if (room == 0 || room > SECUREC_MEM_MAX_LEN) return ERANGE;
    return to ? EOK : EINVAL;
}

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static errno_t move(void *to, size_t room, const void *from, size_t count, bool may_overlap) {
    errno_t error = check_destination(to, room);
    if (error) return error;
    if (!from) error = EINVAL_AND_RESET;
    else if (count > room) error = ERANGE_AND_RESET;
    else if (!may_overlap && to != from && overlap(to, count, from, count)) error = EOVERLAP_AND_RESET;
    if (error) memset(to, 0, room);
    else memmove(to, from, count);
    return error;
}

errno_t memcpy_s(void *to, size_t room, const void *from, size_t count) { return move(to, room, from, count, false); }
errno_t memmove_s(void *to, size_t room, const void *from, size_t count) { return move(to, room, from, count, true); }

errno_t memset_s(void *to, size_t room, int value, size_t count) {
    errno_t error = check_destination(to, room);
    if (error) return error;
    memset(to, value, count < room ? count : room);
    return count > room ? ERANGE_AND_RESET : EOK;
}

/* Writes at most `count` characters of `from`, and a NUL, at the start of `to` or after its text. */
static errno_t put_text(char *to, size_t room, const char *from, size_t count, bool append) {
    errno_t error = check_destination(to, room);
    if (error) return error;
    size_t kept = append ? strnlen(to, room) : 0, added = from ? strnlen(from, count) : 0;
    if (!from || kept == room) error = EINVAL_AND_RESET;
    else if (added >= room - kept) error = ERANGE_AND_RESET;
    else if (to + kept != from && overlap(to, kept + added + 1, from, added)) error = EOVERLAP_AND_RESET;
    if (error) kept = added = 0;
    else memmove(to + kept, from, added);
    to[kept + added] = 0;
    return error;
}

errno_t strcpy_s(char *to, size_t room, const char *from) { return put_text(to, room, from, room, false); }
errno_t strncpy_s(char *to, size_t room, const char *from, size_t count) { return put_text(to, room, from, count, false); }
errno_t strcat_s(char *to, size_t room, const char *from) { return put_text(to, room, from, room, true); }
errno_t strncat_s(char *to, size_t room, const char *from, size_t count) { return put_text(to, room, from, count, true); }

char *strtok_s(char *text, const char *delimiters, char **rest) {
    return delimiters && rest && (text || *rest) ? strtok_r(text, delimiters, rest) : NULL;
}

int vsnprintf_s(char *to, size_t room, size_t count, const char *format, va_list arguments) {
    if (check_destination(to, room)) return -1;
    size_t usable = count < room ? count + 1 : room;
    int length = format ? vsnprintf(to, usable, format, arguments) : -1;
    if (length < 0) to[0] = 0;
    return (size_t)length < usable ? length : -1;
}

int vsprintf_s(char *to, size_t room, const char *format, va_list arguments) {
    int length = vsnprintf_s(to, room, room, format, arguments);
    if (length < 0 && !check_destination(to, room)) to[0] = 0;
    return length;
}

int vsnprintf_truncated_s(char *to, size_t room, const char *format, va_list arguments) {
    if (check_destination(to, room)) return -1;
    int length = vsnprintf_s(to, room, room, format, arguments);
    return length < 0 && format ? (int)strlen(to) : length;
}

#define RETURN_WITH_ARGUMENTS(call) \
    va_list arguments;              \
    va_start(arguments, format);    \
    int length = call;              \
    va_end(arguments);              \
    return length

int sprintf_s(char *to, size_t room, const char *format, ...) {
    RETURN_WITH_ARGUMENTS(vsprintf_s(to, room, format, arguments));
}

int snprintf_s(char *to, size_t room, size_t count, const char *format, ...) {
    RETURN_WITH_ARGUMENTS(vsnprintf_s(to, room, count, format, arguments));
}

int snprintf_truncated_s(char *to, size_t room, const char *format, ...) {
    RETURN_WITH_ARGUMENTS(vsnprintf_truncated_s(to, room, format, arguments));
}
