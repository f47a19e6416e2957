/* How workers come to let go of released snapshots: see snapshots.h. */
#include "backend/process/worker/snapshots.h"

#include "base/clock.h"
#include "linux/descriptor.h"

/* A sweep looks at every view that is kept, so one serves all the releases of this long. */
#define SWEEP_EVERY_NS COVEY_MS(20)

static void report_unmapped(void *context)
{
    struct covey__worker_views *views = context;
    atomic_store(&views->board->unmapped, 1);
    covey__flag_raise(views->supervisor_fd);
}

void covey__worker_views_open(struct covey__worker_views *views, int store_fd)
{
    views->releases = atomic_load(&views->header->releases);
    covey__views_attach(store_fd, report_unmapped, views);
}

bool covey__worker_views_sweep_is_due(const struct covey__worker_views *views)
{
    return atomic_load(&views->header->releases) != views->releases &&
           covey__passed(views->sweep_at);
}

void covey__worker_views_sweep(struct covey__worker_views *views)
{
    views->releases = atomic_load(&views->header->releases);
    covey__view_recycle(views->shared);
    views->shared = NULL;
    covey__views_sweep();
    views->sweep_at = covey__deadline(SWEEP_EVERY_NS);
    views->has_swept = true;
}

int covey__worker_views_load(struct covey__worker_views *views, const struct covey__block *block,
                             covey_task *task)
{
    const struct covey__snapshot_locator *locator = (const void *)block->data;
    if (!views->shared || views->shared->locator.serial != locator->serial) {
        covey__view_recycle(views->shared);
        views->shared = NULL;
        int status = covey__view_open(&views->shared, locator, COVEY__VIEW_READ);
        if (status != COVEY_OK)
            return status;
    }
    task->shared = views->shared->data;
    task->shared_size = (size_t)locator->size;
    return COVEY_OK;
}
