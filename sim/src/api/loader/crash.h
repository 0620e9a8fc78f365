/* Names the kernel that has crashed, before the process ends as it would have anyway. */
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static struct { int number; const char *text; struct sigaction earlier; } crashes[] = {
    {.number = SIGABRT, .text = ", with SIGABRT\n"},
    {.number = SIGBUS, .text = ", with SIGBUS\n"},
    {.number = SIGFPE, .text = ", with SIGFPE\n"},
    {.number = SIGILL, .text = ", with SIGILL\n"},
    {.number = SIGSEGV, .text = ", with SIGSEGV\n"},
    {.number = SIGTRAP, .text = ", with SIGTRAP\n"},
};

/* Each thread's kernel. A thread-local variable of a loaded library would allocate in the handler. */
static pthread_key_t culprit;

static void on_crash(int number, siginfo_t *info, void *context) {
    (void)context;
    size_t i = 0;
    while (crashes[i].number != number) i++;
    char *name = pthread_getspecific(culprit), *text = (char *)crashes[i].text;
    if (name) (void)!writev(2, (struct iovec[]){{name, strlen(name)}, {text, strlen(text)}}, 2);
    /* The earlier handler gets the signal too. A fault repeats by itself, but a signal that was sent does not. */
    sigaction(number, &crashes[i].earlier, NULL);
    if (info->si_code <= 0 || number == SIGTRAP) raise(number);
}

/* Otherwise a kernel's exit(0) would pass for the success of the whole process. */
static void on_exit_call(void) {
    const char *name = pthread_getspecific(culprit);
    if (!name) return;
    fprintf(stderr, "%s, by calling exit\n", name);
    fflush(NULL);
    _exit(1);
}

static void install_handlers(void) {
    const struct sigaction ours = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    pthread_key_create(&culprit, NULL);
    atexit(on_exit_call);
    for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++) sigaction(crashes[i].number, &ours, &crashes[i].earlier);
}

__attribute__((noinline)) static uint32_t run_named(uint32_t (*kernel)(const void *), const void *block, const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    /* The handler needs a stack of its own if the kernel has overflowed this one. */
    char spare[64 << 10];
    stack_t earlier;
    const int has_spare = sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, &earlier) == 0;
    pthread_setspecific(culprit, name);
    const uint32_t status = kernel(block);
    pthread_setspecific(culprit, NULL);
    if (has_spare) sigaltstack(&earlier, NULL);
    return status;
}
