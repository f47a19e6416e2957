/*
 * What the sanitizers and gcov need from a library that forks, exits early and has locks of its
 * own. The library need not be built with them: it finds those of the program through weak symbols.
 */
#ifndef COVEY_LINUX_TOOLS_H
#define COVEY_LINUX_TOOLS_H

/* Gives a forked child the fault handlers that a sanitizer had installed before main(). */
void covey__tools_restore_handlers(void);

/* Call it before a fork whose child goes on without an exec. */
void covey__tools_before_fork(void);

/* Does their work at exit(), for a process that skips its exit handlers. */
void covey__tools_finish(void);

// NOLINTBEGIN(bugprone-reserved-identifier): ThreadSanitizer chose the names
void __tsan_release(void *address) __attribute__((weak));
void __tsan_acquire(void *address) __attribute__((weak));
// NOLINTEND(bugprone-reserved-identifier)

/*
 * ThreadSanitizer sees no atomics in code that was built without it. These tell it that all before
 * a release happens before all that follows a later acquire of the same address.
 */
static inline void covey__note_release(const void *address)
{
    if (__builtin_expect(__tsan_release != 0, 0))
        __tsan_release((void *)address);
}

static inline void covey__note_acquire(const void *address)
{
    if (__builtin_expect(__tsan_acquire != 0, 0))
        __tsan_acquire((void *)address);
}

/* Drops a reference, and gives whether it was the last. */
#define covey__unreference(count)                                                                  \
    (covey__note_release(count), atomic_fetch_sub(count, 1) == 1 && (covey__note_acquire(count), 1))

#endif
