/* What becomes of the blocks that a thread has kept to itself, once it exits. */
#include "support/test.h"

#include "cache/job_cache.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <string.h>

static void run_in_a_thread(void *(*run)(void *))
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33 && !defined(SANITIZED) /* for mallinfo2() */

#define THREADS 100
#define BLOCKS 20

static void *use_blocks(void *unused)
{
    uint8_t size_class = covey__job_cache_class(COVEY__LARGEST_CACHED_JOB);
    void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        require((blocks[i] = covey__job_cache_get(size_class)));
    for (int i = 0; i < BLOCKS; i++)
        covey__job_cache_put(blocks[i], size_class);
    return unused;
}

TEST(a_thread_that_exits_frees_its_job_blocks)
{
    run_in_a_thread(use_blocks);
    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < THREADS; i++)
        run_in_a_thread(use_blocks);
    assert_true(mallinfo2().uordblks < before + (size_t)THREADS * COVEY__LARGEST_CACHED_JOB);
}

#endif

/* Declares `loaded_NAME`, the function of that name in a library. */
#define LOAD(library, name)                                                                        \
    __typeof__(name) *loaded_##name;                                                               \
    memcpy(&loaded_##name, &(void *){dlsym(library, #name)}, sizeof(void *))

/* The program's own copy of covey is a static one, so nothing else holds the shared one. */
static void *use_and_unload(void *unused)
{
    void *library = dlopen(SHARED_LIBRARY, RTLD_NOW);
    require(library);
    LOAD(library, covey_pool_new);
    LOAD(library, covey_submit);
    LOAD(library, covey_pool_free);
    covey_pool_options options = COVEY_POOL_OPTIONS_INIT;
    options.kind = COVEY_THREADS;
    covey_pool *pool;
    require(loaded_covey_pool_new(&pool, &options) == COVEY_OK);
    require(loaded_covey_submit(pool, task_nothing, NULL, 0, NULL) == COVEY_OK);
    loaded_covey_pool_free(pool);
    require(dlclose(library) == 0);
    return unused;
}

TEST(a_thread_may_exit_after_the_library_is_unloaded)
{
    run_in_a_thread(use_and_unload);
}
