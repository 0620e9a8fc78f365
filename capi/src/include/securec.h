/* The bounds-checked memory and string functions that CANN's programs use. A program links -lc_sec.
 * A kernel has them anyway, and so has a library that links -lhcomm. `room` is always the size of the destination in bytes. */
#ifndef AICPU_SECUREC_H
#define AICPU_SECUREC_H

#include <errno.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int errno_t;

/* A null destination is EINVAL, and a `room` of 0 or above the limit is ERANGE. The codes that end in _AND_RESET also
 * clear the destination. They stand for a null source, too little room, and an overlap. */
#define EOK 0
#define EINVAL_AND_RESET 150
#define ERANGE_AND_RESET 162
#define EOVERLAP_AND_RESET 182
#define SECUREC_MEM_MAX_LEN 0x7fffffffUL
#define SECUREC_STRING_MAX_LEN 0x7fffffffUL

errno_t memcpy_s(void *to, size_t room, const void *from, size_t count);
errno_t memmove_s(void *to, size_t room, const void *from, size_t count);
/* With too little room, this fills what there is. */
errno_t memset_s(void *to, size_t room, int value, size_t count);

errno_t strcpy_s(char *to, size_t room, const char *from);
errno_t strncpy_s(char *to, size_t room, const char *from, size_t count);
errno_t strcat_s(char *to, size_t room, const char *from);
errno_t strncat_s(char *to, size_t room, const char *from, size_t count);
char *strtok_s(char *text, const char *delimiters, char **rest);

/* These return the text's length. If it does not fit, they return -1 and leave an empty string. */
int sprintf_s(char *to, size_t room, const char *format, ...);
int vsprintf_s(char *to, size_t room, const char *format, va_list arguments);
/* These keep at most `count` characters, and return -1 if the text is longer. */
int snprintf_s(char *to, size_t room, size_t count, const char *format, ...);
int vsnprintf_s(char *to, size_t room, size_t count, const char *format, va_list arguments);
/* These keep what fits, and return its length. */
int snprintf_truncated_s(char *to, size_t room, const char *format, ...);
int vsnprintf_truncated_s(char *to, size_t room, const char *format, va_list arguments);

#ifdef __cplusplus
}
#endif
#endif
