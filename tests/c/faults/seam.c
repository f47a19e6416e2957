/* Stand-ins for the library's allocations and system calls. CMakeLists.txt reads their names. */
#include "faults/seam.h"

#include "faults/common.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

const struct call *refusable_calls;

static struct {
    const struct call *_Atomic call;
    atomic_int passes;
    atomic_bool lasting;
    atomic_int process;
} plan;

static void *_Atomic held[1024];

static bool is_refusing(void)
{
    return plan.call && getpid() == plan.process;
}

static bool refuses(const struct call *call)
{
    if (call != plan.call || !is_refusing())
        return false;
    int left = plan.passes--;
    if (left > 0 || (left < 0 && !plan.lasting))
        return false;
    errno = call->error;
    return true;
}

void start_refusing(const struct call *call, int passes, bool lasting)
{
    plan.passes = passes;
    plan.lasting = lasting;
    plan.process = getpid();
    plan.call = call;
}

bool stop_refusing(void)
{
    plan.call = NULL;
    return plan.passes < 0;
}

static bool replace_held(void *old, void *new)
{
    for (size_t i = 0; i < COUNT(held); i++) {
        void *expected = old;
        if (atomic_load_explicit(&held[i], memory_order_relaxed) == old &&
            atomic_compare_exchange_strong(&held[i], &expected, new))
            return true;
    }
    return false;
}

static void *hold(void *memory)
{
    if (memory && memory != MAP_FAILED && is_refusing())
        require(replace_held(NULL, memory));
    return memory;
}

static void *let_go(void *memory)
{
    if (memory)
        replace_held(memory, NULL);
    return memory;
}

int count_leaks(void)
{
    int count = 0;
    for (size_t i = 0; i < COUNT(held); i++)
        count += held[i] != NULL;
    return count;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists of parameters

/* Starts the definition of what the linker puts in the place of `name`. */
#define STAND_IN(name, type, parameters)                                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters

#define REGISTER(name, error, can_last)                                                            \
    static struct call call_##name = {#name, error, can_last, NULL};                               \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        call_##name.next = refusable_calls;                                                        \
        refusable_calls = &call_##name;                                                            \
    }

/* A stand-in that gives `refusal` with errno set to `error`, or else the value of `otherwise`. */
#define REFUSABLE(name, error, can_last, refusal, type, parameters, otherwise)                     \
    REGISTER(name, error, can_last)                                                                \
    STAND_IN(name, type, parameters)                                                               \
    {                                                                                              \
        return refuses(&call_##name) ? refusal : otherwise;                                        \
    }

// NOLINTEND(bugprone-macro-parentheses)

/* One to a line, with one-letter parameters, since they are only passed on. */
// clang-format off
REFUSABLE(malloc, ENOMEM, true, NULL, void *, (size_t a), hold(__real_malloc(a)))
REFUSABLE(calloc, ENOMEM, true, NULL, void *, (size_t a, size_t b), hold(__real_calloc(a, b)))
REFUSABLE(realloc, ENOMEM, true, NULL, void *, (void *a, size_t b), hold(__real_realloc(let_go(a), b)))
REFUSABLE(aligned_alloc, ENOMEM, true, NULL, void *, (size_t a, size_t b), hold(__real_aligned_alloc(a, b)))
REFUSABLE(mmap64, ENOMEM, true, MAP_FAILED, void *, (void *a, size_t b, int c, int d, int e, off_t f), hold(__real_mmap64(a, b, c, d, e, f)))
REFUSABLE(madvise, ENOMEM, true, -1, int, (void *a, size_t b, int c), __real_madvise(a, b, c))
REFUSABLE(memfd_create, EMFILE, true, -1, int, (const char *a, unsigned b), __real_memfd_create(a, b))
REFUSABLE(ftruncate64, EIO, true, -1, int, (int a, off_t b), __real_ftruncate64(a, b))
REFUSABLE(fallocate64, ENOSPC, true, -1, int, (int a, int b, off_t c, off_t d), __real_fallocate64(a, b, c, d))
REFUSABLE(fstat64, ENOMEM, true, -1, int, (int a, void *b), __real_fstat64(a, b))
REFUSABLE(getrlimit64, EPERM, true, -1, int, (int a, void *b), __real_getrlimit64(a, b))
REFUSABLE(sched_getaffinity, EPERM, true, -1, int, (pid_t a, size_t b, void *c), __real_sched_getaffinity(a, b, c))
REFUSABLE(fopen64, EMFILE, true, NULL, FILE *, (const char *a, const char *b), __real_fopen64(a, b))
REFUSABLE(pwrite64, ENOSPC, true, -1, ssize_t, (int a, const void *b, size_t c, off_t d), __real_pwrite64(a, b, c, d))
REFUSABLE(read, EIO, true, -1, ssize_t, (int a, void *b, size_t c), __real_read(a, b, c))
REFUSABLE(eventfd, EMFILE, true, -1, int, (unsigned a, int b), __real_eventfd(a, b))
REFUSABLE(epoll_create1, EMFILE, true, -1, int, (int a), __real_epoll_create1(a))
REFUSABLE(epoll_ctl, ENOSPC, true, -1, int, (int a, int b, int c, void *d), __real_epoll_ctl(a, b, c, d))
REFUSABLE(epoll_wait, EINTR, false, -1, int, (int a, void *b, int c, int d), __real_epoll_wait(a, b, c, d))
REFUSABLE(poll, ENOMEM, false, -1, int, (void *a, unsigned long b, int c), __real_poll(a, b, c))
REFUSABLE(socketpair, EMFILE, true, -1, int, (int a, int b, int c, int *d), __real_socketpair(a, b, c, d))
REFUSABLE(send, ENOBUFS, false, -1, ssize_t, (int a, const void *b, size_t c, int d), __real_send(a, b, c, d))
REFUSABLE(recv, ENOMEM, false, -1, ssize_t, (int a, void *b, size_t c, int d), __real_recv(a, b, c, d))
REFUSABLE(waitid, EINVAL, false, -1, int, (int a, id_t b, void *c, int d), __real_waitid(a, b, c, d))
REFUSABLE(fork, EAGAIN, true, -1, pid_t, (void), __real_fork())
REFUSABLE(posix_spawn, EAGAIN, true, EAGAIN, int, (pid_t *a, const char *b, const void *c, const void *d, char *const *e, char *const *f), __real_posix_spawn(a, b, c, d, e, f))
REFUSABLE(posix_spawnattr_init, ENOMEM, true, ENOMEM, int, (void *a), __real_posix_spawnattr_init(a))
REFUSABLE(posix_spawn_file_actions_init, ENOMEM, true, ENOMEM, int, (void *a), __real_posix_spawn_file_actions_init(a))
REFUSABLE(posix_spawn_file_actions_adddup2, ENOMEM, true, ENOMEM, int, (void *a, int b, int c), __real_posix_spawn_file_actions_adddup2(a, b, c))
REFUSABLE(pthread_attr_init, ENOMEM, true, ENOMEM, int, (void *a), __real_pthread_attr_init(a))
REFUSABLE(pthread_create, EAGAIN, true, EAGAIN, int, (void *a, const void *b, void *(*c)(void *), void *d), __real_pthread_create(a, b, c, d))
REFUSABLE(pthread_setname_np, EIO, true, EIO, int, (pthread_t a, const char *b), __real_pthread_setname_np(a, b))
REFUSABLE(pthread_atfork, ENOMEM, true, ENOMEM, int, (void (*a)(void), void (*b)(void), void (*c)(void)), __real_pthread_atfork(a, b, c))
// clang-format on

STAND_IN(free, void, (void *memory))
{
    __real_free(let_go(memory));
}

STAND_IN(munmap, int, (void *memory, size_t size))
{
    return __real_munmap(let_go(memory), size);
}

/* The library creates no file, so there is no mode to pass on. */
REGISTER(open, EMFILE, true)
STAND_IN(open64, int, (const char *path, int flags, ...))
{
    return refuses(&call_open) ? -1 : __real_open64(path, flags);
}

/* As the C library's own versions do, these two pass on arguments that may not have been given. */
REGISTER(fcntl, EINVAL, true)
STAND_IN(fcntl64, int, (int fd, int command, ...))
{
    va_list list;
    va_start(list, command);
    long argument = va_arg(list, long);
    va_end(list);
    return refuses(&call_fcntl) ? -1 : __real_fcntl64(fd, command, argument);
}

REGISTER(pidfd_open, EMFILE, true)
REGISTER(getdents, EIO, true)
REGISTER(futex_wait, EINTR, false)
/* The sanitizer would object to reading the last of these from the stack. */
long __wrap_syscall(long number, ...) __attribute__((no_sanitize("address")));

STAND_IN(syscall, long, (long number, ...))
{
    long a[6];
    va_list list;
    va_start(list, number);
    for (size_t i = 0; i < COUNT(a); i++)
        a[i] = va_arg(list, long);
    va_end(list);
    bool waits = number == SYS_futex && (a[1] & FUTEX_CMD_MASK & 0xff) == FUTEX_WAIT_BITSET;
    if ((number == SYS_pidfd_open && refuses(&call_pidfd_open)) ||
        (number == SYS_getdents64 && refuses(&call_getdents)) ||
        (waits && refuses(&call_futex_wait)))
        return -1;
    return __real_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
