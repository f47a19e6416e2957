/* What the sanitizers and gcov need from a library that forks and exits early. */
#include "linux/tools.h"

#include "linux/module_file.h"
#include "linux/proc.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the tools chose the names
void __sanitizer_set_report_path(const char *path) __attribute__((weak)); /* each one has it */
int __lsan_do_recoverable_leak_check(void) __attribute__((weak));
extern char __gcov_master[] __attribute__((weak)); /* gcc's */
void __gcov_dump(void) __attribute__((weak));      /* clang's */
// NOLINTEND(bugprone-reserved-identifier)

static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
#define FAULTS (sizeof faults / sizeof *faults)

static struct sigaction first_handlers[FAULTS];

/* Whether this process, or one that it is a fork of, has forked while it had other threads. */
static atomic_bool forked_with_threads;

/* A sanitizer starts before every constructor. What the host installs later is not for workers. */
__attribute__((constructor(101))) static void remember_handlers(void)
{
    for (size_t i = 0; __sanitizer_set_report_path && i < FAULTS; i++)
        sigaction(faults[i], NULL, &first_handlers[i]);
}

void covey__tools_restore_handlers(void)
{
    for (size_t i = 0; __sanitizer_set_report_path && i < FAULTS; i++)
        sigaction(faults[i], &first_handlers[i], NULL);
}

void covey__tools_before_fork(void)
{
    struct covey__proc_stat stat;
    if (__lsan_do_recoverable_leak_check && covey__proc_stat(getpid(), &stat) && stat.threads > 1)
        atomic_store(&forked_with_threads, true);
}

/* gcc's function for this is hidden, and each instrumented module has its own. */
static void write_gcc_counts(void)
{
    struct covey__module_file module = {0};
    while (covey__module_file_next(&module)) {
        uintptr_t address = covey__module_function_named(&module, "__gcov_exit");
        if (address != 0)
            ((void (*)(void))address)(); // NOLINT(performance-no-int-to-ptr): ELF speaks in numbers
    }
}

/* A fork has lost the other threads, and all that only their stacks point to would seem leaked. */
void covey__tools_finish(void)
{
    if (__gcov_master)
        write_gcc_counts();
    else if (__gcov_dump)
        __gcov_dump();
    if (__lsan_do_recoverable_leak_check && !atomic_load(&forked_with_threads))
        __lsan_do_recoverable_leak_check();
}
