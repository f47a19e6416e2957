/* A process's private memory, measured in a child that has inherited many pages. */
#include "support/test.h"

#include "linux/process/private_memory.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE ((size_t)64 << 20)

static char *map(int flags)
{
    char *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    return pages;
}

/* Gives the number of the step that went wrong, or 0. */
static int measure(char *inherited, char *shared)
{
    struct covey__memory_gauge gauge = {0};
    uint64_t limit = covey__private_memory(getpid()) + SIZE / 2;
    if (limit > SIZE || covey__private_memory_exceeds(&gauge, getpid(), limit))
        return 1;
    memset(shared, 1, SIZE);
    if (covey__private_memory_exceeds(&gauge, getpid(), limit))
        return 2;
    memset(inherited, 2, SIZE);
    if (!covey__private_memory_exceeds(&gauge, getpid(), limit))
        return 3;
    return gauge.private_bytes >= SIZE ? 0 : 4;
}

TEST(inherited_pages_are_private_only_once_written)
{
#ifdef SANITIZED
    skip(); /* a sanitizer's record of the shared pages is private memory */
#endif
    char *inherited = map(MAP_PRIVATE);
    char *shared = map(MAP_SHARED);
    memset(inherited, 1, SIZE);
    pid_t child = fork();
    if (child == 0)
        _exit(measure(inherited, shared));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}
