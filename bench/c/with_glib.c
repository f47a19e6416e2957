/* GLib's GThreadPool with threads of its own. It has no futures, so a burst shares one latch. */
#include "bench.h"

#include <glib.h>

struct latch {
    GMutex lock;
    GCond opened;
    gint left;
    gboolean open;
};

struct request {
    struct work work;
    uint32_t answer;
    struct latch *latch;
};

static GThreadPool *pool;

static void run(gpointer data, gpointer unused)
{
    (void)unused;
    struct request *request = data;
    struct latch *latch = request->latch;
    request->answer = do_work(request->work);
    if (g_atomic_int_dec_and_test(&latch->left)) {
        g_mutex_lock(&latch->lock);
        latch->open = TRUE;
        g_cond_signal(&latch->opened);
        g_mutex_unlock(&latch->lock);
    }
}

static void open_pool(int workers)
{
    CHECK((pool = g_thread_pool_new(run, NULL, workers, TRUE, NULL)) != NULL);
}

static uint64_t run_all(uint32_t first, uint32_t count, uint32_t steps)
{
    static _Thread_local struct latch latch;
    latch.left = (gint)count;
    latch.open = FALSE;
    struct request *requests = room_for(count * sizeof *requests);
    for (uint32_t i = 0; i < count; i++) {
        requests[i] = (struct request){.work = {first + i, steps}, .latch = &latch};
        g_thread_pool_push(pool, &requests[i], NULL);
    }
    g_mutex_lock(&latch.lock);
    while (!latch.open)
        g_cond_wait(&latch.opened, &latch.lock);
    g_mutex_unlock(&latch.lock);
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += requests[i].answer;
    return sum;
}

static uint64_t burst(uint32_t count, uint32_t steps)
{
    return run_all(0, count, steps);
}

static uint32_t call(struct work work)
{
    return (uint32_t)run_all(work.seed, 1, work.steps);
}

const struct contender glib = {.name = "GLib",
                               .open = open_pool,
                               .burst = burst,
                               .call = call,
                               .burst_from_any_thread = burst};
