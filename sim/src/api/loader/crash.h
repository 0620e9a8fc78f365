/* Names the kernel that has crashed, before the process ends as it would have anyway. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/uio.h>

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

static void install_handlers(void) {
    const struct sigaction ours = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    pthread_key_create(&culprit, NULL);
    for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++) sigaction(crashes[i].number, &ours, &crashes[i].earlier);
}

static void blame(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    pthread_setspecific(culprit, name);
}
