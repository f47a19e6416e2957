/* Real limits of the system: a call that meets one names it, and the work accepted goes on. */
#include "support/test.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* Sets a soft limit, and returns what it was. */
static rlim_t limit(unsigned resource, rlim_t most)
{
    struct rlimit old;
    assert_int_equal(getrlimit(resource, &old), 0);
    assert_int_equal(setrlimit(resource, &(struct rlimit){most, old.rlim_max}), 0);
    return old.rlim_cur;
}

POOL_TEST(a_lack_of_descriptors_spares_the_pool_that_exists, LOCAL)
{
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    covey_future *accepted = submit_number(pool, task_square, 8);
    covey_set *set;
    assert_ok(covey_set_new(&set));

    rlim_t old = limit(RLIMIT_NOFILE, 3);
    covey_pool *other;
    assert_refused(covey_pool_new(&other, NULL), COVEY_ESYSTEM, "descriptors");
    assert_refused(covey_set_fd(set), COVEY_ESYSTEM, "descriptors");
    gate_open(busy);
    assert_int_equal(take_number(accepted), 64);
    limit(RLIMIT_NOFILE, old);

    assert_true(covey_set_fd(set) >= 0);
    covey_set_free(set);
    covey_pool_free(pool);
}

/* The sanitizers' own threads and memory would meet these limits first. */
#ifndef SANITIZED

POOL_TEST(a_lack_of_memory_refuses_one_submit, LOCAL)
{
    const size_t size = (size_t)1 << 30;
    void *large = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    covey_pool *pool = new_pool(1);
    struct gate busy = occupy(pool);
    covey_future *accepted = submit_number(pool, task_square, 8);

    rlim_t old = limit(RLIMIT_AS, size);
    covey_shared *shared;
    assert_refused(covey_submit(pool, task_echo, large, size, NULL), COVEY_ENOMEM, "memory");
    assert_refused(covey_shared_new(&shared, pool, large, size), COVEY_ENOMEM, "memory");
    limit(RLIMIT_AS, old);

    gate_open(busy);
    assert_int_equal(take_number(accepted), 64);
    assert_gives(submit(pool, task_echo, large, 1 << 20), large, 1 << 20);
    covey_pool_free(pool);
    munmap(large, size);
}

static void lack_processes(void)
{
    /* The limit does not bind root. */
    if (geteuid() == 0)
        assert_int_equal(setuid(65534), 0);
    prctl(PR_SET_DUMPABLE, 1);
    covey_pool *pool = new_pool(1);

    rlim_t old = limit(RLIMIT_NPROC, 1);
    covey_pool *other;
    assert_refused(backend->pool_new(&other, &(covey_pool_options)COVEY_POOL_OPTIONS_INIT),
                   COVEY_ESYSTEM, "processes");
    assert_int_equal(take_number(submit_number(pool, task_square, 8)), 64);
    limit(RLIMIT_NPROC, old);
    covey_pool_free(pool);
}

POOL_TEST(a_lack_of_threads_refuses_a_new_pool, SHARES_MEMORY)
{
    lack_processes();
}

POOL_TEST(a_lack_of_processes_refuses_a_new_pool, FORKS)
{
    lack_processes();
}

#endif
