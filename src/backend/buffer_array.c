/* An array that lies in a covey_buffer: see buffer_array.h. */
#include "backend/buffer_array.h"

struct covey__buffer_array covey__buffer_array_at(const struct covey__snapshot *snapshot,
                                                  const void *address)
{
    if (!snapshot)
        return (struct covey__buffer_array){0};
    return (struct covey__buffer_array){snapshot->locator,
                                        (uintptr_t)address - (uintptr_t)snapshot->data};
}

void *covey__buffer_array_map(const struct covey__buffer_array *array, covey_task *task,
                              struct covey__array_views *mapped)
{
    if (task->buffer && task->buffer_serial == array->buffer.serial)
        return (char *)task->buffer + array->offset;
    struct covey__snapshot_view **view = &mapped->views[0];
    if (*view && (*view)->locator.serial != array->buffer.serial)
        view = &mapped->views[1];
    int status = *view ? COVEY_OK : covey__view_open(view, &array->buffer, COVEY__VIEW_SHARED);
    if (status == COVEY_OK)
        return (char *)(*view)->data + array->offset;
    covey_fail(task, status, "%s", covey_last_error());
    return NULL;
}

void covey__array_views_close(struct covey__array_views *mapped)
{
    covey__view_recycle(mapped->views[0]);
    covey__view_recycle(mapped->views[1]);
}
