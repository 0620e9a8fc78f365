/* CANN's log and its error manager. Both write to standard error here. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEBUG, INFO, WARNING, ERROR, SILENT };

/* The least serious level that is printed. */
int32_t dlog_getlevel(int32_t module, int32_t *prints_events) {
    (void)module;
    const char *level = getenv("ASCEND_GLOBAL_LOG_LEVEL");
    if (prints_events) *prints_events = 0;
    return level && level[0] >= '0' && level[0] <= '0' + SILENT && !level[1] ? level[0] - '0' : ERROR;
}

int32_t CheckLogLevel(int32_t module, int32_t level) {
    return level >= dlog_getlevel(module, NULL) && level < SILENT;
}

void DlogRecord(int32_t module, int32_t level, const char *format, ...) {
    static const char *const names[] = {"DEBUG", "INFO", "WARNING", "ERROR"};
    if (!format || !CheckLogLevel(module, level)) return;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* A single write keeps the ranks' lines from mixing. */
    fprintf(stderr, "[%s] %s\n", names[level], text);
}

/* The start of a std::vector<const char *>. */
struct strings { const char **begin, **end; };

/* The two overloads of error_message::ReportPredefinedErrMsg. CANN fills the values into a text that it keeps for each
 * code. We have no such texts, so the code and the values are printed as they are. */
int32_t report_values(const char *code, const struct strings *keys, const struct strings *values)
    __asm__("_ZN13error_message22ReportPredefinedErrMsgEPKcRKSt6vectorIS1_SaIS1_EES6_");
int32_t report_code(const char *code) __asm__("_ZN13error_message22ReportPredefinedErrMsgEPKc");

int32_t report_values(const char *code, const struct strings *keys, const struct strings *values) {
    if (!code || keys->end - keys->begin != values->end - values->begin) return -1;
    flockfile(stderr);
    fprintf(stderr, "[ERROR] %s", code);
    for (const char **key = keys->begin, **value = values->begin; key != keys->end; key++, value++)
        fprintf(stderr, ", %s: %s", *key, *value);
    fputc('\n', stderr);
    funlockfile(stderr);
    return 0;
}

int32_t report_code(const char *code) {
    const struct strings none = {NULL, NULL};
    return report_values(code, &none, &none);
}
