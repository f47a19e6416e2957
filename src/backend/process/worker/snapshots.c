/* How workers come to let go of released snapshots: see snapshots.h. */
#include "backend/process/worker/snapshots.h"

#include "backend/task.h"
#include "base/clock.h"
#include "linux/descriptor.h"

/* A sweep, and the host's after it, look at every view. So one serves the releases of this long. */
#define SWEEP_EVERY_NS COVEY_MS(20)
#define PAUSE_PER_VIEW_NS 20000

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
    covey__view_recycle(views->buffer);
    views->shared = views->buffer = NULL;
    covey__views_sweep();
    views->sweep_at =
        covey__deadline(SWEEP_EVERY_NS + (int64_t)covey__view_count() * PAUSE_PER_VIEW_NS);
    views->has_swept = true;
}

/* Makes `*view` one of that snapshot, unless the last task has left it so. */
static int switch_view(struct covey__snapshot_view **view,
                       const struct covey__snapshot_locator *locator, enum covey__access access)
{
    if (*view && (*view)->locator.serial == locator->serial)
        return COVEY_OK;
    covey__view_recycle(*view);
    *view = NULL;
    return covey__view_open(view, locator, access);
}

int covey__worker_views_load(struct covey__worker_views *views, struct covey__arena_view *arena,
                             uint64_t block_id, enum covey__shared_form form, covey_task *task)
{
    const struct covey__block *block = NULL;
    int status = covey__arena_view_block(arena, block_id, &block);
    if (status == COVEY_OK && form == COVEY__SHARED_BUFFER) {
        const struct covey__buffer_option *option = (const void *)block->data;
        status = switch_view(&views->buffer, &option->buffer, COVEY__VIEW_SHARED);
        if (status == COVEY_OK)
            covey__task_set_buffer(task, views->buffer->data, &option->buffer);
        if (status != COVEY_OK || option->shared == 0)
            return status;
        form = (enum covey__shared_form)option->shared_form;
        status = covey__arena_view_block(arena, option->shared, &block);
    }
    if (status == COVEY_OK && form == COVEY__SHARED_LOCATOR)
        status = switch_view(&views->shared, (const void *)block->data, COVEY__VIEW_READ);
    if (status != COVEY_OK)
        return status;
    bool is_mapped = form == COVEY__SHARED_LOCATOR;
    task->shared = is_mapped ? views->shared->data : block->data;
    task->shared_size = (size_t)(is_mapped ? views->shared->locator.size : block->size);
    task->shared_serial = block->serial;
    return COVEY_OK;
}
