/* The library's own threads, and telling a forked child from the process that made a handle. */
#include "linux/thread.h"

#include "base/this_thread.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

uint16_t covey__fork_depth;

void covey__block_signals(sigset_t *before)
{
    /* A fault must still reach the host's crash handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT};
    static _Thread_local sigset_t blocked;
    static _Thread_local bool is_made;
    if (!is_made) {
        sigfillset(&blocked);
        for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
            sigdelset(&blocked, faults[i]);
        is_made = true;
    }
    pthread_sigmask(SIG_SETMASK, &blocked, before);
}

int covey__thread_start(pthread_t *thread, void *(*run)(void *), void *context, size_t stack_size)
{
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error != 0)
        return covey__system_error(error, "start a thread");
    if (stack_size > 0 && pthread_attr_setstacksize(&attributes, stack_size) != 0) {
        pthread_attr_destroy(&attributes);
        return covey__error(COVEY_EINVAL, "a stack of %zu bytes is too small", stack_size);
    }

    sigset_t before;
    covey__block_signals(&before);
    error = pthread_create(thread, &attributes, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error == 0 ? COVEY_OK : covey__system_error(error, "start a thread");
}

void covey__thread_name(pthread_t thread, const char *prefix, const char *suffix)
{
    char name[COVEY__NAME_SIZE];
    int room = COVEY__NAME_SIZE - 2 - (int)strlen(suffix);
    if (snprintf(name, sizeof name, "%.*s-%s", room, prefix, suffix) > 0)
        pthread_setname_np(thread, name);
}

void covey__worker_name(const char *prefix, int index)
{
    char number[12];
    snprintf(number, sizeof number, "%d", index);
    covey__thread_name(pthread_self(), prefix, number);
}

pid_t covey__thread_id(void)
{
    return (pid_t)syscall(SYS_gettid); /* glibc has gettid() from 2.30 */
}

unsigned covey__thread_number(void)
{
    static atomic_uint threads;
    struct covey__this_thread *thread = covey__this_thread();
    if (thread->number == 0)
        thread->number = atomic_fetch_add(&threads, 1) + 1;
    return thread->number;
}

/* ThreadSanitizer would set this against reads by the parent's threads, which the child lacks. */
__attribute__((no_sanitize("thread"))) static void count_fork(void)
{
    covey__fork_depth++;
    /* If a task has forked, its time limit would otherwise end every later loop in the child. */
    covey__this_thread()->task = NULL;
}

/* Threads that race here register the handler twice, which only counts faster. */
int covey__count_forks(void)
{
    static atomic_bool counting;
    if (atomic_load(&counting))
        return COVEY_OK;
    int error = pthread_atfork(NULL, NULL, count_fork);
    if (error != 0)
        return covey__system_error(error, "register a fork handler");
    atomic_store(&counting, true);
    return COVEY_OK;
}
